"""Evaluation of a model on a table: metrics, drift, a verdict and an HTML report."""
