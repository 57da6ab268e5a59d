"""Selection of a numeric target's center, scale and link from robust statistics of the training rows."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from demur.errors import InputError
from demur.posterior.target_decoding import INTERVAL_Z_SCORE, TargetDecoder

RANGE_QUANTILES = (0.05, 0.95)
FENCE_DISTANCE = 10
"""In widths of the central range. It costs a log-normal target with a sigma of 1.5 under 2% of its mean."""
MAX_SOFTPLUS_MEDIAN = 1.5
"""In scales. A non-negative target with a median under this is concentrated near zero, and gets the softplus link."""
TAIL_QUANTILE, LINK_SCALE_PER_TAIL_WIDTH, LINK_SCALE_RANGE = 0.99, 2.0, (1.0, 16.0)
"""A long upper tail suggests multiplicative effects, so it extends the link's exponential part."""
MAX_NOISE = 50.0
"""In scales."""
POINT_MASS_OUTLIER_LIMIT = 10.0
"""In scales: `min_outlier_limit` is this times the squared frequency of the most frequent target."""


@dataclass(frozen=True)
class TargetScaling:
    """The defaults leave the targets unchanged."""

    decoder: TargetDecoder = field(default_factory=TargetDecoder)
    """Before noise calibration. It maps zero outputs to the mean target and its standard deviation."""
    fences: tuple[float, float] = (-math.inf, math.inf)
    """In the target's units. The initial mean is that of the targets clipped to these."""
    min_outlier_limit: float = 0.0
    """In scales: no smaller residual is an outlier. It is large if most targets are equal, since the rest are rare."""


def fit_target_scaling(targets: NDArray[np.float64], weights: NDArray[np.float64]) -> TargetScaling:
    """Fit to finite `targets` with positive sample `weights`, both (row_count,)."""
    distinct, counts = np.unique(targets, return_counts=True)
    if len(distinct) < 2:
        raise InputError(f"Every target is {targets[0]}, so there is nothing to predict.", code="insufficient_data")
    # A frequent value, such as zero, would hide the spread of the other values.
    mode = distinct[counts.argmax()]
    quantiles = [np.quantile(values, RANGE_QUANTILES) for values in (targets, targets[targets != mode])]
    low, high = float(np.min(quantiles)), float(np.max(quantiles))
    fences = low - FENCE_DISTANCE * (high - low), high + FENCE_DISTANCE * (high - low)
    scale, median = (high - low) / (2 * INTERVAL_Z_SCORE), float(np.median(targets))
    mean = float(np.average(targets.clip(*fences), weights=weights))
    if distinct[0] >= 0 and median < MAX_SOFTPLUS_MEDIAN * scale:
        tail_width = float(np.quantile(targets, TAIL_QUANTILE) - high) / scale
        link_scale = float(np.clip(LINK_SCALE_PER_TAIL_WIDTH * tail_width, *LINK_SCALE_RANGE))
        mean_offset = math.log(math.expm1(mean / scale / link_scale))
        decoder = TargetDecoder(0.0, scale, "softplus", link_scale, mean_offset, max_noise=MAX_NOISE)
    else:
        decoder = TargetDecoder(mean, scale, max_noise=MAX_NOISE)
    return TargetScaling(decoder, fences, POINT_MASS_OUTLIER_LIMIT * float(counts.max() / len(targets)) ** 2)
