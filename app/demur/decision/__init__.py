"""Prediction sets, novelty detection, the accept-or-refer decision, and metrics of their quality."""
