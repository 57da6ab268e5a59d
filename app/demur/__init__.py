"""A prediction service for tables that says how sure it is, and declines when it should."""

# This package is also imported on GPU hosts with Python 3.12, which evaluates annotations eagerly.
from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

from demur.errors import DemurError
from demur.version import __version__

if TYPE_CHECKING:
    from demur.artifact.model import Model
    from demur.config import ReadOptions
    from demur.predictor import Predictor

__all__ = ["DemurError", "__version__", "check", "load"]


def load(path: str | PathLike[str], *, device: str = "auto") -> Predictor:
    """Load and verify the model directory `path`, and place it on `device`: auto, cpu, cuda or cuda:N."""
    # Imported here so that the command line starts without torch.
    from demur.predictor import Predictor

    return Predictor.load(path, device)


def check(
    model: str | PathLike[str] | Model | Predictor,
    table: object,
    *,
    by: str | Sequence[str] = (),
    weight: str | None = None,
    group: str | None = None,
    report: str | PathLike[str] | None = None,
    device: str = "auto",
    **read_options: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Evaluate `model` on `table`, and return the object that `demur check --json` prints.

    Args:
        model: A model directory, or the result of `load` or `fit`.
        table: A path, a pandas or polars frame, or a list of dicts. The target column is optional.
        by: The columns whose groups are evaluated separately. They need not be features.
        weight: A column of sample weights. The default is the one that training used, if the table has it.
        group: A column whose equal values mark dependent rows. The default is as for `weight`.
        report: The path of an HTML report to write.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. A loaded model stays on its own device.
        read_options: `decimal`, `date_order`, `sheet` and `encoding`.
    """
    from demur.report.evaluation import check_model

    evaluation = check_model(
        model, table, by=by, weight=weight, group=group, report=report, device=device, **read_options
    )
    return evaluation.model_dump(mode="json")
