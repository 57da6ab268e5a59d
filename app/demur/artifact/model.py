"""A trained model in memory."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor

from demur.artifact.manifest import Manifest, Provenance
from demur.artifact.migrations import CURRENT_FORMAT, migrate_manifest
from demur.artifact.storage import SerializedModel, read_model, write_model
from demur.errors import ModelError
from demur.posterior.sampler import Sampler
from demur.predictions import Predictions
from demur.table.profile import generate_synthetic_rows
from demur.version import __version__

PROBE_VALUES_KEY = "probe.values"
PROBE_SCORES_KEYS = {"classification": "probe.probabilities", "regression": "probe.scores"}
PROBE_ROW_COUNT = 4
PROBE_TOLERANCE = 1e-3
"""Far above float32 differences between machines, and below the Monte Carlo error of other noise."""


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    tensors: dict[str, Tensor]
    """The guide's parameters by site name, and the novelty and probe tensors, all on the CPU."""
    provenance: Provenance | None = None
    """None for a format 1 model."""

    @classmethod
    def create_with_probes(cls, manifest: Manifest, tensors: dict[str, Tensor]) -> Self:
        """Return a model that includes synthetic probe rows and its predictions for them."""
        tensors = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
        tensors[PROBE_VALUES_KEY] = torch.from_numpy(generate_synthetic_rows(manifest.profiles, PROBE_ROW_COUNT))
        tensors[PROBE_SCORES_KEYS[manifest.table.task]] = torch.from_numpy(
            cls(manifest, tensors)._predict_probes().scores.copy()
        )
        return cls(manifest, tensors)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read the model directory `path`, migrate it in memory, and verify its checksum and probes."""
        serialized = read_model(Path(path))
        try:
            model = cls(
                Manifest.model_validate(migrate_manifest(serialized.sections, serialized.format_version)),
                safetensors.torch.load(serialized.tensor_bytes),
                None if serialized.provenance is None else Provenance.model_validate(serialized.provenance),
            )
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(map(str, first_error["loc"]))
            raise ModelError(
                f"The manifest in {path} is invalid: {location}: {first_error['msg']}.", code="corrupt_model"
            ) from error
        # Fills the cached property, so `version` is the stored checksum and `save` writes the stored format.
        vars(model)["_serialized"] = serialized
        probe_error = model.measure_probe_error()
        if not probe_error <= PROBE_TOLERANCE:
            raise ModelError(
                f"Probe check failed for {path}: the maximum error {probe_error:.2g} exceeds "
                f"{PROBE_TOLERANCE} (torch {torch.__version__}). Check the torch installation, or train again.",
                code="probe_mismatch",
            )
        return model

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model directory `path` atomically. An existing model is replaced only with `overwrite`."""
        write_model(Path(path), self._serialized, overwrite)

    def measure_probe_error(self, sampler: Sampler | None = None) -> float:
        """Return the largest difference from the stored probe predictions, by default in float32 on the CPU."""
        predictions = self._predict_probes(sampler)
        expected = self.tensors[PROBE_SCORES_KEYS[predictions.task]].numpy()
        return float(np.abs((predictions.scores - expected).T * predictions.deviation_scale).max())

    def attach_provenance(self, started_at: datetime, parent: Model | None = None) -> Self:
        """Return a copy that records a run from `started_at`, which must be timezone-aware, until now."""
        provenance = Provenance(
            trained_at=started_at,
            training_seconds=round((datetime.now(UTC) - started_at).total_seconds(), 3),
            demur_version=__version__,
            parent_version=parent and parent.version,
        )
        return replace(self, provenance=provenance)

    @property
    def version(self) -> str:
        """The first 12 hexadecimal digits of the checksum."""
        return self._serialized.version

    @cached_property
    def _serialized(self) -> SerializedModel:
        return SerializedModel(
            CURRENT_FORMAT,
            self.manifest.model_dump(mode="json"),
            safetensors.torch.save(self.tensors),
            None if self.provenance is None else self.provenance.model_dump(mode="json"),
        )

    def _predict_probes(self, sampler: Sampler | None = None) -> Predictions:
        features, _ = self.manifest.encoder(self.tensors[PROBE_VALUES_KEY].numpy())
        return (sampler or Sampler(self.manifest.posterior, self.tensors, dtype=torch.float32))(features)
