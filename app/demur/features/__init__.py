"""Encoding of parsed values as network features."""
