"""The held-out predictions that a policy is fitted on. A model stores them, so that `refit` needs no table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.predictions import Scores
from demur.table.schema import Labels

MAX_STORED_SCORE_COUNT = 2**23
"""Rows times scores per row: 32 MiB of probabilities."""
_ARRAY_NAMES = ("scores", "labels", "input_flagged_mask", "weights", "groups")


@dataclass(frozen=True)
class CalibrationData:
    """Predictions for rows that the guide was not fitted on. It holds no feature values."""

    scores: Scores
    labels: Labels
    input_flagged_mask: NDArray[np.bool_]
    """The rows that are referred for their input, whatever the thresholds."""
    weights: NDArray[np.float64]
    groups: NDArray[np.intp]
    """Non-negative codes. Rows with different codes are independent."""
    approximation_reasons: tuple[str, ...] = ()
    """Why these rows are not an independent sample of the served model's predictions."""

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], approximation_reasons: tuple[str, ...]) -> Self | None:
        """Return the data that `to_tensors` stored, or None if the model has none."""
        if "calibration.scores" not in tensors:
            return None
        arrays = {name: tensors[f"calibration.{name}"].numpy() for name in _ARRAY_NAMES}
        return cls(**arrays, approximation_reasons=approximation_reasons)

    def to_tensors(self) -> dict[str, Tensor]:
        return {f"calibration.{name}": torch.from_numpy(getattr(self, name).copy()) for name in _ARRAY_NAMES}

    def select_rows(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAY_NAMES})

    def shuffle_rows(self) -> Self:
        """Return a bounded sample whose order and group codes do not identify rows of the source table."""
        order = np.random.default_rng(0).permutation(len(self.labels))
        shuffled = self.select_rows(order[: MAX_STORED_SCORE_COUNT // self.scores.shape[1]])
        _, first_rows, inverse = np.unique(shuffled.groups, return_index=True, return_inverse=True)
        return replace(shuffled, groups=first_rows[inverse])
