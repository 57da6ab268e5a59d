"""Pyro models and guides, and stochastic variational inference."""
