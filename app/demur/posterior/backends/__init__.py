"""Device-specific execution of the Monte Carlo pass."""
