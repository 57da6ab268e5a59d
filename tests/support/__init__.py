"""Data generators and process fixtures that several test directories use."""
