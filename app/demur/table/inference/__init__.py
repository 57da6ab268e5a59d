"""Inference of a schema from a training table."""
