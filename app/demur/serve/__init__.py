"""The HTTP service. Each request is parsed, validated, queued, predicted in a batch and encoded, in that order."""
