"""Conversion of files, data frames and JSON rows to typed columns, with one schema and one cell parser."""
