"""Loading of a user's Pyro module and saved parameters."""
