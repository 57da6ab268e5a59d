"""The histograms, and their buckets. No bucket depends on a model's data, so workers and versions can be summed."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Histogram(NamedTuple):
    description: str
    bounds: tuple[float, ...]
    """The inclusive upper bound of each bucket but the last."""


class RowHistogram(NamedTuple):
    histogram: Histogram
    get_observations: Callable[[Any], NDArray[Any]]
    """Takes the task's `Predictions`, and returns (row_count,)."""


_DURATION_BOUNDS = (
    *(1e-4, 2e-4, 3e-4, 4e-4, 5e-4, 7.5e-4, 0.001, 0.0015, 0.0025, 0.005),
    *(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
)
_UNCERTAINTY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
_MAGNITUDE_BOUNDS = tuple(float(f"{digit}e{exponent}") for exponent in range(-4, 10) for digit in (1, 2, 5))
"""For a quantity in the target's units, whose scale is arbitrary: 1, 2 and 5 times each power of ten."""
_SIGNED_BOUNDS = (*(-bound for bound in reversed(_MAGNITUDE_BOUNDS)), 0, *_MAGNITUDE_BOUNDS)
_DIFFERENTIAL_ENTROPY_BOUNDS = tuple(range(-8, 25))
"""A Normal distribution's entropy is ln(std) + 1.42, so these span the same scales as `_MAGNITUDE_BOUNDS`."""

SERVICE_HISTOGRAMS = {
    "request_duration_seconds": Histogram(
        "Time from a prediction request's headers to its response.", _DURATION_BOUNDS
    ),
    "queue_wait_seconds": Histogram("Time from queueing to the start of the request's first batch.", _DURATION_BOUNDS),
    "inference_duration_seconds": Histogram("Inference time of one batch.", _DURATION_BOUNDS),
    "batch_rows": Histogram("Rows in one batch.", tuple(2**exponent for exponent in range(14))),
}


def _define_common_histograms(
    entropy_bounds: tuple[float, ...], spread_bounds: tuple[float, ...]
) -> dict[str, RowHistogram]:
    return {
        "predictive_entropy": RowHistogram(
            Histogram("Each row's entropy, or differential entropy, in nats.", entropy_bounds), attrgetter("entropy")
        ),
        "mutual_information": RowHistogram(
            Histogram("Each row's mutual information, in nats.", (*_UNCERTAINTY_BOUNDS, 1, 2)),
            attrgetter("mutual_information"),
        ),
        "sample_spread": RowHistogram(
            Histogram("Standard deviation of each row's label probability, or mean, over the samples.", spread_bounds),
            attrgetter("sample_spread"),
        ),
        "novelty": RowHistogram(
            Histogram("Each row's novelty.", (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)),
            attrgetter("novelty"),
        ),
    }


ROW_HISTOGRAMS = {
    "classification": _define_common_histograms((*_UNCERTAINTY_BOUNDS, 0.6, 0.7, 1, 1.5, 2, 3, 5), _UNCERTAINTY_BOUNDS),
    "regression": {
        **_define_common_histograms(_DIFFERENTIAL_ENTROPY_BOUNDS, _MAGNITUDE_BOUNDS),
        "predicted_mean": RowHistogram(
            Histogram("Each row's predictive mean, in the target's units.", _SIGNED_BOUNDS), attrgetter("mean")
        ),
        "prediction_interval_width": RowHistogram(
            Histogram("The width of each row's prediction interval, in the target's units.", _MAGNITUDE_BOUNDS),
            lambda predictions: np.diff(predictions.prediction_interval)[:, 0],
        ),
    },
}
"""By task, the histograms that have one observation per predicted row."""


def get_histograms(task: str) -> dict[str, Histogram]:
    """Return every histogram of a model of `task`, by name."""
    return SERVICE_HISTOGRAMS | {name: histogram for name, (histogram, _) in ROW_HISTOGRAMS[task].items()}
