"""The labeled rows of a table, weighted to represent all of its rows.

In production, people label every referred row and few accepted ones. Such labels are a stratified sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.stats import fisher_exact, ks_2samp

from demur.frozen_model import FrozenModel
from demur.report.confidence_intervals import RowSample

SELECTION_SIGNIFICANCE_LEVEL = 0.001
MIN_DISTRIBUTION_DISTANCE = 0.1
"""Enough rows make any difference significant. This is a Kolmogorov-Smirnov distance."""
NEGLIGIBLE_UNLABELED_FRACTION = 0.05
"""Removing this fraction of correct rows raises an error rate of 5% only to 5.3%."""


class LabelSelection(FrozenModel):
    """How the labeled rows differ from the others."""

    kind: Literal["random", "by_decision", "biased"]
    """`by_decision` is corrected by weights. `biased` cannot be corrected."""
    accepted: float | None
    """The fraction of the accepted rows that have a label."""
    referred: float | None


@dataclass(frozen=True)
class LabeledRows:
    mask: NDArray[np.bool_]
    """The readable rows that have a label and a positive weight."""
    sample: RowSample
    """One entry per row in `mask`."""
    selection: LabelSelection


def select_labeled_rows(
    sample: RowSample, has_label: NDArray[np.bool_], referred: NDArray[np.bool_], covariates: Sequence[NDArray[Any]]
) -> LabeledRows:
    """Detect selective labels, and correct the weights if the decision explains the selection.

    Every array is (row_count,). `covariates` are the model's outputs that a selection could depend on.
    """
    has_weight = sample.weights > 0
    mask, strata = has_label & has_weight, (~referred & has_weight, referred & has_weight)
    accepted_fraction, referred_fraction = (float(mask[rows].mean()) if rows.any() else None for rows in strata)
    selection, weights = LabelSelection(kind="random", accepted=accepted_fraction, referred=referred_fraction), None
    counts = [[int((rows & mask).sum()), int((rows & ~mask).sum())] for rows in strata]
    if fisher_exact(counts).pvalue < SELECTION_SIGNIFICANCE_LEVEL:
        is_correctable = bool(accepted_fraction and referred_fraction)
        selection = selection.model_copy(update={"kind": "by_decision" if is_correctable else "biased"})
        if is_correctable:
            accepted_factor, referred_factor = (
                sample.weights[rows].sum() / sample.weights[rows & mask].sum() for rows in strata
            )
            weights = sample.weights * np.where(referred, referred_factor, accepted_factor)
    if any(_is_selected_by(values[rows], mask[rows]) for rows in strata for values in covariates):
        selection = selection.model_copy(update={"kind": "biased"})
    return LabeledRows(
        mask, (sample if weights is None else replace(sample, weights=weights)).select_rows(mask), selection
    )


def _is_selected_by(values: NDArray[Any], has_label: NDArray[np.bool_]) -> bool:
    if has_label.sum() < 2 or (~has_label).sum() < max(2, NEGLIGIBLE_UNLABELED_FRACTION * len(has_label)):
        return False
    result = ks_2samp(values[has_label], values[~has_label], method="asymp")
    return bool(result.statistic > MIN_DISTRIBUTION_DISTANCE and result.pvalue < SELECTION_SIGNIFICANCE_LEVEL)
