"""Compilation of a Pyro model and guide to a graph of tensor operations."""
