"""The network families, as functions from features and noise to logits."""
