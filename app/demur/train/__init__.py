"""Training, importing and recalibrating models, and loading a saved model as Pyro objects."""

from demur.train.calibration.operating_points import list_operating_points
from demur.train.guide_loader import load_guide
from demur.train.importer import from_pyro
from demur.train.pipeline import fit
from demur.train.recalibration import refit

__all__ = ["fit", "from_pyro", "list_operating_points", "load_guide", "refit"]
