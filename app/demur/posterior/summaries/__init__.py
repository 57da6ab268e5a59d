"""Reduction of the posterior samples' outputs to predictive statistics, for each task."""
