"""What differs between importing a classifier and a regression model, once the likelihood has given the outputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from demur.errors import ModelError, OptionError, format_option
from demur.posterior.target_decoding import TargetDecoder
from demur.predictions import Scores
from demur.table.dataset import LabeledDataset
from demur.table.parsing.normalization import format_cell
from demur.table.schema import Labels, Schema
from demur.train.importer.class_order import order_classes
from demur.train.importer.compiler.ir import Value
from demur.train.importer.compiler.simplification import strip_normalization
from demur.train.importer.pyro_program import PyroProgram

MIN_RELATIVE_UNIT = 0.01
"""A regression's comparison unit includes this fraction of the mean target, so that float32 rounding is negligible."""
PROBE_LABEL = 3
"""A value that no common transformation of a target leaves unchanged."""


class ImportTask(ABC):
    """The meaning of a program's outputs, which have shape (row_count, output_count, ...) in every method."""

    schema: Schema
    training_set: LabeledDataset
    """Its labels are those that the program was trained on."""
    output_count: int
    target_decoder: TargetDecoder | None = None

    @abstractmethod
    def normalize_outputs(self, outputs: Tensor) -> Tensor:
        """Return values of the same shape and of order 1, which are equal if the distributions are equal."""

    @abstractmethod
    def select_estimates(self, outputs: Tensor) -> Tensor:
        """Return the normalized outputs whose spread over the samples is served as `std`."""

    def simplify_outputs(self, outputs: Value) -> Value:
        """Return the earliest traced value that determines the same distribution."""
        return outputs

    @abstractmethod
    def list_label_encodings(self) -> list[Tensor]:
        """Return the training labels in each form that a model may take, the most common first."""

    @abstractmethod
    def check_fit(self, scores: Scores, labels: Labels) -> list[str]:
        """Return a note if the `scores` of training rows are worse than a constant prediction of their `labels`."""


class ClassificationImport(ImportTask):
    """The outputs are logits."""

    def __init__(
        self,
        schema: Schema,
        training_set: LabeledDataset,
        program: PyroProgram,
        rows: Tensor,
        classes: Sequence[object] | None,
    ) -> None:
        self.output_count = program.compute_outputs(rows).shape[1]
        class_names, output_indices = order_classes(schema, self.output_count, classes)
        self.schema = schema.model_copy(update={"classes": class_names})
        self.training_set = replace(training_set, labels=output_indices[training_set.labels])

    def normalize_outputs(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def select_estimates(self, outputs: Tensor) -> Tensor:
        return self.normalize_outputs(outputs)

    def simplify_outputs(self, outputs: Value) -> Value:
        return strip_normalization(outputs)

    def list_label_encodings(self) -> list[Tensor]:
        indices = torch.tensor(self.training_set.labels)
        encodings = [indices, indices[:, None], torch.eye(self.output_count, dtype=torch.int64)[indices]]
        return [*encodings, *(labels.double() for labels in encodings)]

    def check_fit(self, scores: Scores, labels: Labels) -> list[str]:
        accuracy, all_labels = np.mean(scores.argmax(1) == labels), self.training_set.labels
        note = (
            f"The model's accuracy on the training table is {accuracy:.0%}, below that of always predicting the "
            "majority class: check the class order, the column order and the column scaling."
        )
        return [note] if accuracy < np.bincount(all_labels).max() / len(all_labels) else []


class RegressionImport(ImportTask):
    """The outputs are the mean, and the logarithms of the noise std, the lower scale and the upper scale."""

    target_decoder = TargetDecoder()

    def __init__(
        self,
        schema: Schema,
        training_set: LabeledDataset,
        program: PyroProgram,
        rows: Tensor,
        classes: Sequence[object] | None,
    ) -> None:
        if classes is not None:
            raise OptionError(
                f"{format_option('classes')} does not apply to regression, the task of the model's likelihood."
            )
        self.schema, self.training_set = schema, training_set
        self.output_count = program.compute_outputs(rows).shape[1]
        self._center = float(training_set.labels.mean())
        self._unit = float(training_set.labels.std()) + MIN_RELATIVE_UNIT * abs(self._center)
        for site in program.record_likelihood_sites(rows, program.sample_latents(rows), PROBE_LABEL):
            if not (torch.as_tensor(site.observed_value) == PROBE_LABEL).all():
                raise ModelError(
                    f"The model transforms the target before it observes it at {format_cell(site.name)}, so its "
                    f"predictions are not in the units of {format_cell(schema.target)}: pass y unchanged as obs=, and "
                    "either rescale the likelihood's loc and scale or put the transformed target in the table.",
                    code="unsupported_model",
                )

    def normalize_outputs(self, outputs: Tensor) -> Tensor:
        return torch.cat([self.select_estimates(outputs), outputs[:, 1:]], 1)

    def select_estimates(self, outputs: Tensor) -> Tensor:
        # asinh makes a tolerance relative for a mean far outside the targets, as a heavy-tailed guide can sample.
        return ((outputs[:, :1] - self._center) / self._unit).asinh()

    def list_label_encodings(self) -> list[Tensor]:
        targets = torch.tensor(self.training_set.labels)
        return [targets, targets[:, None]]

    def check_fit(self, scores: Scores, labels: Labels) -> list[str]:
        rmse = np.sqrt(np.square(scores[:, 0] - labels).mean())
        note = (
            f"The model's RMSE on the training table is {rmse:.4g}, above the {labels.std():.4g} of always predicting "
            "the mean: check the target's units, the column order and the column scaling."
        )
        return [note] if rmse > labels.std() else []


IMPORT_TASKS: dict[str, type[ClassificationImport | RegressionImport]] = {
    "classification": ClassificationImport,
    "regression": RegressionImport,
}
