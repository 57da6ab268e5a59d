"""Conversion of cells, rows and columns to parsed values."""
