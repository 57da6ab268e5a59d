"""Conversion of an externally trained Pyro model and guide to a model that serves without Pyro."""

from demur.train.importer.converter import from_pyro, import_from_files

__all__ = ["from_pyro", "import_from_files"]
