"""Rows to predictions: the one path behind HTTP, the command line and Python."""

import os
from collections.abc import Collection
from functools import partial
from os import PathLike
from pathlib import Path
from timeit import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur.artifact.model import Model
from demur.config import MAX_SAMPLES
from demur.decision.novelty import NoveltyDetector
from demur.errors import ModelError, OptionError, TooLargeError
from demur.output_fields import validate_include
from demur.posterior.device import resolve_device
from demur.posterior.sampler import Sampler
from demur.predictions import Predictions
from demur.table.input_conversion import read_rows
from demur.table.parsing.row_parser import RowParser, decode_value
from demur.table.profile import generate_synthetic_rows
from demur.tasks import create_task

CHUNK_FEATURE_COUNT = {"cpu": 2**18, "cuda": 2**23}
"""Rows times features encoded at a time, so that they stay in cache and memory use is bounded."""
MIN_CHUNK_ROW_COUNT = 256
MAX_NOISE_SIZE = 2**25
"""Samples times noise dimensions in one request. Only an imported guide with per-sample weights approaches it."""
WARM_UP_SECONDS = 0.002
"""Warm-up grows its batch until one takes this long, at which point the fixed cost is negligible."""
DEVICE_PROBE_TOLERANCE = 0.03
"""The stored probe predictions are float32 on a CPU. This allows for bfloat16, but not for a device fault."""


class Predictor:
    """A model placed on a device. Threads may share it."""

    def __init__(self, model: Model, name: str = "model", device: str = "auto") -> None:
        manifest, posterior = model.manifest, model.manifest.posterior
        self.model, self.manifest, self.name, self.version = model, manifest, name, model.version
        self.schema, self.parser = manifest.table, RowParser(manifest.table)
        self.task = create_task(manifest.table, manifest.policy)
        self.device = resolve_device(device)
        self.sampler = Sampler(posterior, model.tensors, self.device)
        self._novelty_detector = NoveltyDetector(manifest.novelty, model.tensors)
        self._default_sample_count = posterior.resolve_sample_count(None)
        sample_limit = MAX_NOISE_SIZE // max(1, posterior.network.get_noise_size(model.tensors))
        sample_limit -= sample_limit % posterior.layout.block_size
        self._max_sample_count = max(self._default_sample_count, sample_limit)
        chunk_row_count = CHUNK_FEATURE_COUNT[self.device.type] // max(1, len(manifest.encoder.feature_means))
        self._chunk_row_count = max(MIN_CHUNK_ROW_COUNT, chunk_row_count)

    @classmethod
    def load(cls, path: str | PathLike[str], device: str = "auto") -> Self:
        # Not resolve(): a symbolic link such as `current` keeps its own name.
        return cls(Model.load(path), Path(os.path.abspath(path)).name, device)  # noqa: PTH100

    def predict(self, rows: object, *, samples: int | None = None, include: Collection[str] = ()) -> Predictions:
        """Predict every row.

        Args:
            rows: A pandas or polars frame, a list of dicts or lists, or an array (row_count, column_count).
            samples: The minimum number of posterior samples. The model's default is the lower limit.
            include: Optional outputs: `interval`, `draws`.

        Raises:
            InputError: If any row is invalid. Its `details` name the rows and columns.
        """
        validate_include(include)
        sample_count = self.resolve_sample_count(samples)
        return self.predict_parsed(read_rows(rows, self.schema, self.parser), sample_count, include)

    def resolve_sample_count(self, samples: object) -> int:
        """Validate a requested `samples`, and return the sample count that it is rounded up to."""
        if samples is None:
            return self._default_sample_count
        if isinstance(samples, float | np.integer) and float(samples).is_integer():
            samples = int(samples)
        if type(samples) is not int or not 1 <= samples <= MAX_SAMPLES:
            raise OptionError(f"samples must be an integer from 1 to {MAX_SAMPLES}.")
        if (sample_count := self.manifest.posterior.resolve_sample_count(samples)) > self._max_sample_count:
            raise TooLargeError(f"samples={samples} exceeds this model's memory limit of {self._max_sample_count}.")
        return sample_count

    def predict_parsed(
        self, values: NDArray[np.float64], sample_count: int | None = None, include: Collection[str] = ()
    ) -> Predictions:
        """Predict parsed `values` (row_count, column_count). `sample_count` is from `resolve_sample_count`."""
        chunks, step = [], self._chunk_row_count
        for start in range(0, max(1, len(values)), step):
            features, novelty_features = self.manifest.encoder(chunk_values := values[start : start + step])
            chunks.append(chunk := self.sampler(features, sample_count, keep_draws=bool(include)))
            chunk.novelty, chunk.input_reasons = self._novelty_detector.check_inputs(chunk_values, novelty_features)
            chunk.attach_optional_outputs(include)
        predictions = Predictions.concatenate_batches(chunks)
        self.task.apply_policy(predictions)
        return predictions

    def warm_up(self) -> float:
        """Run the one-time initialization of every batch shape, and return the seconds per row and sample."""
        self.sampler.warm_up()
        row_count = 1
        while True:
            values = generate_synthetic_rows(self.manifest.profiles, row_count)
            seconds = min(repeat(partial(self.predict_parsed, values), number=1, repeat=3))
            if seconds > WARM_UP_SECONDS or row_count >= self._chunk_row_count:
                return seconds / (row_count * self._default_sample_count)
            row_count *= 4

    def verify_probes(self) -> None:
        """Raise ModelError unless the device reproduces the stored predictions of the probe rows."""
        if not self.model.measure_probe_error(self.sampler) <= DEVICE_PROBE_TOLERANCE:
            raise ModelError(f"Probe check failed for {self.name} on {self.device}.", code="probe_mismatch")

    def describe_model(self) -> dict[str, Any]:
        """Return the body of `GET /model`."""
        manifest, record, provenance = self.manifest, self.manifest.record, self.model.provenance
        profiled_columns = list(zip(self.schema.columns, manifest.profiles, strict=True))
        return {
            "name": self.name,
            "version": self.version,
            "provenance": provenance and provenance.model_dump(mode="json"),
            "device": str(self.device),
            "precision": str(self.sampler.dtype).removeprefix("torch."),
            "network": manifest.posterior.network.family,
            "origin": record.origin,
            "samples": self._default_sample_count,
            "calibrated": manifest.policy.calibrated,
            "task": self.schema.task,
            "target": self.schema.target,
            "classes": list(self.schema.classes),
            "columns": [
                {"name": column.name, "kind": column.kind, "nullable": not column.required}
                | (
                    {"categories": list(column.categories)}
                    if column.categories
                    else {"min": decode_value(column, profile.low), "max": decode_value(column, profile.high)}
                )
                for column, profile in profiled_columns
            ],
            "thresholds": self.task.describe_policy(),
            "guarantees": self.task.describe_guarantees(),
            "held_out": record.held_out and record.held_out.model_dump(mode="json"),
            "held_out_source": record.held_out_source,
            "example": {column.name: decode_value(column, p.typical_value) for column, p in profiled_columns},
        }
