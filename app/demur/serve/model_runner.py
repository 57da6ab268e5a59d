"""One served model: its predictor, batcher and metrics, and its reloading under `--watch`."""

import asyncio
import logging
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError, ModelError
from demur.predictions import Predictions
from demur.predictor import Predictor
from demur.serve.batcher import Batcher
from demur.serve.executor import InferenceExecutor
from demur.serve.observability.metric_store import MetricStore
from demur.serve.observability.shared_memory import SharedRegion
from demur.serve.protocols.base import BatchKey
from demur.serve.settings import Settings

WATCH_INTERVAL_SECONDS = 0.25

logger = logging.getLogger(__name__)


class ModelRunner:
    """Loads the model in `directory`, and runs its batches on `executor`.

    Args:
        metrics_region: Where the workers share this model's metrics, or None if there is only one worker.
    """

    def __init__(
        self, directory: Path, settings: Settings, executor: InferenceExecutor, metrics_region: SharedRegion | None
    ) -> None:
        self._directory, self._device, self._executor = directory, settings.device, executor
        self._signature = _get_directory_signature(directory)
        self.predictor = Predictor.load(directory, settings.device)
        self.metrics = MetricStore(self.predictor, metrics_region)
        self.batcher: Batcher[BatchKey, Predictions] = Batcher(
            self._predict_batch,
            self.predictor.warm_up(),
            settings.queue_seconds,
            settings.max_queue,
            self.metrics.pending_queue_waits,
        )
        self._reload_error: str | None = None
        self._last_body_size, self._last_cost = 1, 0

    def record_request_size(self, body_size: int, row_count: int) -> None:
        self._last_body_size, self._last_cost = body_size, row_count * self.predictor.manifest.posterior.sample_count

    def estimate_cost(self, body_size: int) -> int:
        """Return an unparsed body's rows times samples, scaled from the latest request.

        A larger body is not assumed to cost more, because it may consist of ignored columns.
        """
        return self._last_cost * min(body_size, self._last_body_size) // self._last_body_size

    def describe_model(self) -> dict[str, Any]:
        """Return the body of `GET /model`."""
        return self.predictor.describe_model() | {"reload_error": self._reload_error}

    async def reload_if_changed(self) -> None:
        """Reload the model if its files have changed. A parsed request completes on the model that parsed it."""
        if (signature := _get_directory_signature(self._directory)) == self._signature:
            return
        try:
            predictor = await asyncio.to_thread(self._load_replacement)
        except Exception as error:
            # If the files change again, a copy was in progress, and the next call retries the load.
            await asyncio.sleep(WATCH_INTERVAL_SECONDS)
            if _get_directory_signature(self._directory) == signature:
                self._reload_error = str(error) if isinstance(error, DemurError) else repr(error)
                self.metrics.record_reload("rejected")
                arguments = self.predictor.name, self.predictor.version, self._reload_error
                logger.error("Reload rejected; still serving %s version %s. %s", *arguments)
        else:
            if predictor.version != self.predictor.version:
                self.metrics.record_reload("swapped")
                logger.info("Now serving %s version %s.", predictor.name, predictor.version)
            self.predictor, self._reload_error = predictor, None
        self._signature = signature

    def _load_replacement(self) -> Predictor:
        replacement = Predictor.load(self._directory, self._device)
        new_interface, old_interface = _describe_interface(replacement), _describe_interface(self.predictor)
        for difference, value in new_interface.items():
            if value != old_interface[difference]:
                raise ModelError(
                    f"The replacement model has {difference}, which would break clients. "
                    "Restart the server to serve it."
                )
        replacement.warm_up()
        return replacement

    async def _predict_batch(self, key: BatchKey, values: NDArray[np.float64], expected_seconds: float) -> Predictions:
        started_at = perf_counter()
        predictions = await self._executor.run_inference(
            lambda: key.predictor.predict_parsed(values, key.sample_count, key.include), expected_seconds
        )
        self.metrics.pending_batches.append((len(values), perf_counter() - started_at))
        if key.is_monitored:
            self.metrics.record_predictions(key.predictor, values, predictions)
        return predictions


def _describe_interface(predictor: Predictor) -> dict[str, object]:
    """Return what clients depend on, keyed by the description of a change in it."""
    schema = predictor.schema
    return {
        "a different task": schema.task,
        "different columns": [(column.name, column.kind) for column in schema.columns],
        "different classes": schema.classes,
    }


def _get_directory_signature(directory: Path) -> list[tuple[int, int, int]]:
    """Return a value that changes when a file in `directory` changes, or when a symbolic link to it is retargeted."""
    try:
        file_stats = [path.stat() for path in sorted(directory.iterdir()) if path.is_file()]
    except OSError:
        return []
    return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in file_stats]
