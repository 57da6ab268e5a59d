"""Monte Carlo inference over a saved guide, without Pyro. Logits are (class_count, sample_count, row_count).

This package depends only on torch and NumPy and runs on Python 3.12, so that it can be tested on a bare GPU host.
"""
