"""The fields of a prediction. JSON, frames, the v2 protocol, OpenAPI and the size limit all derive from this table."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from demur.errors import OptionError
from demur.predictions import Reason

type Axis = Literal["class", "bound", "sample"]

NonNegative = Annotated[float, Field(ge=0)]


@dataclass(frozen=True, eq=False)
class OutputField:
    name: str
    attribute: str
    """The attribute of `Predictions` that holds it: an array if `is_float`, otherwise a list."""
    json_type: object
    description: str
    datatype: Literal["FP32", "FP64", "BYTES", "BOOL"] = "FP32"
    """The v2 tensor's datatype. BYTES holds a string, or the JSON text of any other value."""
    axes: tuple[Axis, ...] = ()
    """The tensor's axes after the row axis. In JSON, `class` is an object's keys and any other axis a list."""
    column_prefixes: tuple[str, ...] = ()
    """In a frame, a float field with axes has a column for each prefix, or `PREFIX_CLASS` for each class."""
    mask_attribute: str = ""
    """If `datatype` is BOOL, the attribute that holds the tensor."""
    is_optional: bool = False
    """Whether it is computed only when `include` names it."""

    @property
    def is_float(self) -> bool:
        return self.datatype.startswith("FP")

    def get_shape(self, class_count: int, sample_count: int) -> list[int]:
        """Return the tensor's shape for one row."""
        return [{"class": class_count, "bound": 2, "sample": sample_count}[axis] for axis in self.axes]


_MUTUAL_INFORMATION = OutputField(
    "mutual_information", "mutual_information", NonNegative, "The part of the entropy that more data would remove."
)
_DECISION_FIELDS = (
    OutputField(
        "novelty",
        "novelty",
        Annotated[float, Field(ge=0, le=1)],
        "The fraction of held-out rows that are closer to the training data.",
    ),
    OutputField("decision", "decisions", Literal["accept", "refer"], "Whether a person should decide.", "BYTES"),
    OutputField("reasons", "reasons", list[Reason], "Why the row is referred; empty if it is accepted.", "BYTES"),
)
_CLASSIFICATION_FIELDS = (
    OutputField("label", "labels", str, "The most probable class, or the one with the least expected cost.", "BYTES"),
    OutputField(
        "probabilities",
        "probabilities",
        dict[str, float],
        "Each class's mean probability over the posterior samples.",
        axes=("class",),
        column_prefixes=("probability",),
    ),
    OutputField(
        "std",
        "std",
        dict[str, float],
        "Each probability's standard deviation over the posterior samples.",
        axes=("class",),
        column_prefixes=("std",),
    ),
    OutputField("entropy", "entropy", NonNegative, "The entropy of `probabilities`, in nats."),
    _MUTUAL_INFORMATION,
    OutputField("mc_error", "mc_error", NonNegative, "The Monte Carlo standard error of the label's probability."),
    OutputField(
        "prediction_set",
        "prediction_sets",
        Annotated[list[str], Field(min_length=1)],
        "Contains the true class at the model's coverage.",
        "BOOL",
        axes=("class",),
        mask_attribute="prediction_set_mask",
    ),
    *_DECISION_FIELDS,
    OutputField(
        "interval",
        "interval",
        dict[str, list[float]],
        "Each probability's central 90% interval over the posterior samples.",
        axes=("class", "bound"),
        column_prefixes=("low", "high"),
        is_optional=True,
    ),
    OutputField(
        "draws",
        "draws",
        dict[str, list[float]],
        "Each class's probability in every posterior sample.",
        axes=("class", "sample"),
        is_optional=True,
    ),
)
_REGRESSION_FIELDS = (
    OutputField("mean", "mean", float, "The predictive mean, in the target's units.", "FP64"),
    OutputField("std", "std", NonNegative, "The standard deviation of the posterior samples' means."),
    OutputField("predictive_std", "predictive_std", NonNegative, "The standard deviation of a new target, with noise."),
    OutputField(
        "prediction_interval",
        "prediction_interval",
        tuple[float, float],
        "Contains the true value at the model's coverage.",
        "FP64",
        axes=("bound",),
        column_prefixes=("prediction_interval_low", "prediction_interval_high"),
    ),
    OutputField("entropy", "entropy", float, "The differential entropy of the predictive distribution, in nats."),
    _MUTUAL_INFORMATION,
    OutputField("mc_error", "mc_error", NonNegative, "The Monte Carlo standard error of `mean`."),
    *_DECISION_FIELDS,
    OutputField(
        "interval",
        "interval",
        tuple[float, float],
        "The central 90% interval of the posterior samples' means.",
        "FP64",
        axes=("bound",),
        column_prefixes=("low", "high"),
        is_optional=True,
    ),
    OutputField("draws", "draws", list[float], "Every posterior sample's mean.", "FP64", ("sample",), is_optional=True),
)
OUTPUT_FIELDS: dict[str, tuple[OutputField, ...]] = {
    "classification": _CLASSIFICATION_FIELDS,
    "regression": _REGRESSION_FIELDS,
}
OPTIONAL_OUTPUTS = tuple(field.name for field in _CLASSIFICATION_FIELDS if field.is_optional)


def select_fields(task: str, include: Collection[str] = ()) -> tuple[OutputField, ...]:
    """Return the task's default fields, and the optional ones that `include` names."""
    return tuple(field for field in OUTPUT_FIELDS[task] if not field.is_optional or field.name in include)


def validate_include(include: object) -> None:
    """Raise OptionError unless `include` is a list, tuple or set of optional output names."""
    if not isinstance(include, list | tuple | set | frozenset) or any(name not in OPTIONAL_OUTPUTS for name in include):
        raise OptionError(f"include must be a list of names from {', '.join(OPTIONAL_OUTPUTS)}.")


def count_output_numbers(task: str, include: Collection[str], class_count: int, sample_count: int) -> int:
    """Return the number of floats in one row's prediction."""
    float_fields = [field for field in select_fields(task, include) if field.is_float]
    return sum(math.prod(field.get_shape(class_count, sample_count)) for field in float_fields)
