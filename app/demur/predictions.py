"""The result type, from the sampler to the response. It imports only NumPy, because `posterior` depends on it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, overload

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

ReasonCode = Literal["uncertain", "novel", "out_of_range", "unknown_category", "missing_value"]
INTERVAL_QUANTILES = (0.05, 0.95)
MEAN_DEVIATION_WEIGHT = 0.1
"""An error of 0.05 predictive std in a mean, which adds 0.1% to the RMSE, counts as 0.005 in a probability."""

type Scores = NDArray[Any]
"""(row_count, score_count): float32 class probabilities, or float64 parameters of a numeric target's distribution."""


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a row is referred, and the column responsible if there is one."""

    code: ReasonCode
    column: str | None = None


_UNCERTAIN_REASONS = ((), (Reason("uncertain"),))


@dataclass(eq=False, repr=False, kw_only=True)
class Predictions(Sequence[dict[str, Any]]):
    """Predictions for a batch: arrays with the rows on axis 0, and a sequence of one JSON object per row.

    The sampler creates it. The novelty detector then sets `novelty` and `input_reasons`, and the task sets
    `uncertain_mask` and whatever else depends on the policy.
    """

    task: ClassVar[str]
    sample_count: int
    std: NDArray[np.float32]
    """The standard deviation, over the posterior samples, of each probability or of the mean."""
    entropy: NDArray[np.float32]
    mutual_information: NDArray[np.float32]
    draws: NDArray[Any] | None = None
    """If requested, each posterior sample's probabilities or mean, with the samples on the last axis."""
    interval: NDArray[Any] | None = None
    """If requested, the 5% and 95% quantiles of `draws`, on the last axis."""
    classes: tuple[str, ...] = ()
    input_reasons: dict[int, list[Reason]] = field(default_factory=dict)
    """The reasons other than `uncertain`, by row index, for the rows that have any."""
    mc_error: NDArray[np.float32] = field(init=False)
    confidence: NDArray[np.float32] = field(init=False)
    """The probability that the prediction is not an error."""
    novelty: NDArray[np.float32] = field(init=False)
    uncertain_mask: NDArray[np.bool_] = field(init=False)

    @property
    @abstractmethod
    def scores(self) -> Scores:
        """All that a policy needs to decide each row."""

    @property
    @abstractmethod
    def sample_spread(self) -> NDArray[np.float32]:
        """(row_count,): the `std` of the label's probability, or of the mean."""

    @property
    @abstractmethod
    def deviation_scale(self) -> float | NDArray[np.float32]:
        """The factor, for each row, that makes a difference in `scores` comparable to one in a probability."""

    @abstractmethod
    def compute_deviations(self, reference: Self) -> NDArray[Any]:
        """Return each row's scaled difference from the label's probability, or the mean, of `reference`."""

    @property
    def input_flagged_mask(self) -> NDArray[np.bool_]:
        """The rows that are referred for their input, whatever the thresholds."""
        mask = np.zeros(len(self), bool)
        mask[list(self.input_reasons)] = True
        return mask

    @property
    def referred(self) -> NDArray[np.bool_]:
        return self.uncertain_mask | self.input_flagged_mask if self.input_reasons else self.uncertain_mask

    @property
    def decisions(self) -> list[str]:
        return list(map(("accept", "refer").__getitem__, self.referred.tolist()))

    @property
    def reasons(self) -> list[tuple[Reason, ...]]:
        reasons: list[tuple[Reason, ...]] = list(map(_UNCERTAIN_REASONS.__getitem__, self.uncertain_mask.tolist()))
        for row_index, input_reasons in self.input_reasons.items():
            reasons[row_index] += tuple(input_reasons)
        return reasons

    def attach_optional_outputs(self, include: Collection[str]) -> None:
        """Derive the outputs named in `include` from `draws`, and drop `draws` unless it is named."""
        if "interval" in include and self.draws is not None:
            self.interval = np.moveaxis(np.quantile(self.draws, INTERVAL_QUANTILES, axis=-1), 0, -1).astype(
                self.draws.dtype
            )
        if "draws" not in include:
            self.draws = None

    def select_rows(self, mask: NDArray[np.bool_]) -> Self:
        """Return the rows where `mask` (row_count,) is True."""
        selected, new_indices = self._copy_fields(), np.cumsum(mask) - 1
        vars(selected).update({name: array[mask] for name, array in self._get_arrays().items()})
        selected.input_reasons = {int(new_indices[i]): reasons for i, reasons in self.input_reasons.items() if mask[i]}
        return selected

    @staticmethod
    def concatenate_batches[T: Predictions](batches: Sequence[T]) -> T:
        """Join one or more batches that have the same classes and outputs."""
        if len(batches) == 1:
            return batches[0]
        joined, offsets = batches[0]._copy_fields(), np.cumsum([0, *map(len, batches)]).tolist()
        vars(joined).update({name: np.concatenate([vars(b)[name] for b in batches]) for name in joined._get_arrays()})
        joined.input_reasons = {
            offset + row_index: reasons
            for offset, batch in zip(offsets, batches, strict=False)
            for row_index, reasons in batch.input_reasons.items()
        }
        return joined

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one object per row, as `POST /predict` does."""
        from demur.output_formats import convert_to_dicts

        return convert_to_dicts(self)

    def to_frame(self) -> pl.DataFrame:
        """Return flat columns, as `demur predict` writes them. Sets and reasons are joined with `|`."""
        from demur.output_formats import convert_to_frame

        return convert_to_frame(self)

    def __len__(self) -> int:
        return len(self.entropy)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._dicts)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> dict[str, Any] | list[dict[str, Any]]:
        return self._dicts[index]

    def __repr__(self) -> str:
        return f"Predictions({len(self)} rows)"

    @cached_property
    def _dicts(self) -> list[dict[str, Any]]:
        return self.to_dicts()

    def _get_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def _copy_fields(self) -> Self:
        """Return a shallow copy without the cached objects."""
        copy = object.__new__(type(self))
        vars(copy).update({name: value for name, value in vars(self).items() if name != "_dicts"})
        return copy


@dataclass(eq=False, repr=False, kw_only=True)
class ClassificationPredictions(Predictions):
    """`probabilities`, `std`, `class_mc_errors` and `prediction_set_mask` are (row_count, class_count)."""

    task = "classification"
    probabilities: NDArray[np.float32]
    class_mc_errors: NDArray[np.float32]
    label_indices: NDArray[np.intp] = field(init=False)
    prediction_set_mask: NDArray[np.bool_] = field(init=False)

    @property
    def scores(self) -> Scores:
        return self.probabilities

    @property
    def sample_spread(self) -> NDArray[np.float32]:
        return self.std[np.arange(len(self)), self.label_indices]

    @property
    def deviation_scale(self) -> float:
        return 1.0

    @property
    def labels(self) -> list[str]:
        return list(map(self.classes.__getitem__, self.label_indices.tolist()))

    @property
    def prediction_sets(self) -> list[tuple[str, ...]]:
        """Each row's prediction set, the most probable class first."""
        sets: list[tuple[str, ...]] = list(zip(self.labels))
        if np.count_nonzero(mask := self.prediction_set_mask) > len(sets):
            (row_indices,) = (mask.sum(1) > 1).nonzero()
            rankings = np.where(mask, -self.probabilities, np.inf)[row_indices].argsort(kind="stable")
            sizes = mask[row_indices].sum(1).tolist()
            for row_index, ranking, size in zip(row_indices.tolist(), rankings.tolist(), sizes, strict=True):
                sets[row_index] = tuple(map(self.classes.__getitem__, ranking[:size]))
        return sets

    def assign_labels(self, label_indices: NDArray[np.intp]) -> None:
        """Set each row's label, and the `confidence` and `mc_error` that refer to it."""
        self.label_indices, entries = label_indices, (np.arange(len(label_indices)), label_indices)
        self.confidence, self.mc_error = self.probabilities[entries], self.class_mc_errors[entries]

    def compute_deviations(self, reference: Self) -> NDArray[Any]:
        return (self.probabilities - reference.probabilities)[np.arange(len(self)), reference.label_indices]


@dataclass(eq=False, repr=False, kw_only=True)
class RegressionPredictions(Predictions):
    """Locations are float64, so that a target with a large offset loses no precision."""

    task = "regression"
    mean: NDArray[np.float64]
    predictive_std: NDArray[np.float32]
    interval_scales: NDArray[np.float32]
    """(row_count, 2): the scales below and above the mean. Both equal `predictive_std` for Normal noise."""
    prediction_interval: NDArray[np.float64] = field(init=False)
    """(row_count, 2)."""

    @property
    def scores(self) -> Scores:
        return np.column_stack([self.mean, self.interval_scales, self.predictive_std])

    @property
    def sample_spread(self) -> NDArray[np.float32]:
        return self.std

    @property
    def deviation_scale(self) -> NDArray[np.float32]:
        return np.float32(MEAN_DEVIATION_WEIGHT) / self.predictive_std

    def compute_deviations(self, reference: Self) -> NDArray[Any]:
        return (self.mean - reference.mean) * reference.deviation_scale
