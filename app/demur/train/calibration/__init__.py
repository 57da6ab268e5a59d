"""Fitting of the decision thresholds and the novelty detector on held-out rows."""
