"""One model's metrics in one worker, stored in a flat array that other workers can read.

The request path only appends to lists. `flush_pending` aggregates them, vectorized, several times a second.
"""

import copy
import math
import zlib
from collections import Counter
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demur.predictions import Predictions, ReasonCode
from demur.predictor import Predictor
from demur.serve.observability.histograms import ROW_HISTOGRAMS, get_histograms
from demur.serve.observability.shared_memory import SharedRegion
from demur.table.profile import BIN_COUNT

ROUTES = ("predict", "what_if", "v2_infer")
STATUSES = (200, 400, 401, 404, 405, 408, 413, 422, 431, 499, 500, 503)
REASON_CODES: tuple[ReasonCode, ...] = get_args(ReasonCode)
DECISIONS = ("accept", "refer")
RELOAD_OUTCOMES = ("swapped", "rejected")
UNATTRIBUTED_STATUSES = (401, 404)
"""The statuses of requests that are rejected before their model is known."""

type MetricArrays = dict[str, NDArray[np.float64]]


def get_counter_labels(predictor: Predictor) -> dict[str, dict[str, tuple[object, ...]]]:
    """Return each counter's label names and values. A counter's array has one axis per label, in this order."""
    return {
        "requests": {"route": ROUTES, "status": STATUSES},
        "predictions": {"label": predictor.schema.classes or ("",), "decision": DECISIONS},
        "referrals": {"reason": REASON_CODES},
        "expected_errors": {"decision": DECISIONS},
        "reloads": {"outcome": RELOAD_OUTCOMES},
    }


class SharedArrays:
    """Named arrays in one flat buffer: this worker's slot of `region`, or private memory if `region` is None."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], region: SharedRegion | None) -> None:
        # Element 0 identifies the layout. A restarted worker may have loaded a model with other columns or classes.
        self._shapes, self._layout_id = shapes, zlib.crc32(repr(shapes).encode()) + 1
        size = 1 + sum(map(math.prod, shapes.values()))
        self._buffers = [np.frombuffer(slot, count=size) for slot in region.slots] if region else [np.zeros(size)]
        own_buffer = self._buffers[region.worker_index if region else 0]
        if own_buffer[0] != self._layout_id:
            own_buffer[1:], own_buffer[0] = 0, self._layout_id
        self.arrays = self._create_views(own_buffer)

    def sum_workers(self) -> MetricArrays:
        return self._create_views(np.sum([buffer for buffer in self._buffers if buffer[0] == self._layout_id], axis=0))

    def _create_views(self, buffer: NDArray[np.float64]) -> MetricArrays:
        views = np.split(buffer[1:], np.cumsum([math.prod(shape) for shape in self._shapes.values()])[:-1])
        return {name: view.reshape(shape) for (name, shape), view in zip(self._shapes.items(), views, strict=True)}


class ServerMetricStore(SharedArrays):
    """Counts the requests that are attributed to no model."""

    def __init__(self, region: SharedRegion | None) -> None:
        super().__init__({"requests": (len(ROUTES), len(STATUSES))}, region)

    def record_request(self, route: str, status: int) -> None:
        self.arrays["requests"][ROUTES.index(route), STATUSES.index(status)] += 1


class MetricStore(SharedArrays):
    """One model's counters and histograms. They stay monotonic when a worker is replaced."""

    def __init__(self, predictor: Predictor, region: SharedRegion | None) -> None:
        self._predictor, self._histograms = predictor, get_histograms(predictor.schema.task)
        shapes = {
            **{name: tuple(map(len, labels.values())) for name, labels in get_counter_labels(predictor).items()},
            "column_values": (len(predictor.schema.columns), BIN_COUNT + 1),
            "queue_rows": (1,),
            # One count per bucket, the overflow count, and the sum.
            **{name: (len(bounds) + 2,) for name, (_, bounds) in self._histograms.items()},
        }
        super().__init__(shapes, region)
        self.pending_requests: list[tuple[str, int, float]] = []
        """Each request's route, status and duration in seconds."""
        self.pending_queue_waits: list[float] = []
        self.pending_batches: list[tuple[int, float]] = []
        """Each batch's row count and duration in seconds."""
        self._pending_predictions: list[tuple[NDArray[np.float64], Predictions]] = []

    def record_predictions(self, predictor: Predictor, values: NDArray[np.float64], predictions: Predictions) -> None:
        """Record a batch's parsed `values` (row_count, column_count) and its `predictions`."""
        if predictor is not self._predictor:
            # Parsed values, such as category indices, are valid only for the model that parsed them.
            self._flush_predictions()
            self._predictor = predictor
        if predictions.draws is not None or predictions.interval is not None:
            # Batches are concatenated, so they must have the same outputs.
            predictions = copy.copy(predictions)
            predictions.draws = predictions.interval = None
        self._pending_predictions.append((values, predictions))

    def record_reload(self, outcome: str) -> None:
        self.arrays["reloads"][RELOAD_OUTCOMES.index(outcome)] += 1

    def flush_pending(self, queued_row_count: int) -> None:
        """Add the pending observations to the arrays, and set the queue gauge to `queued_row_count`."""
        self.arrays["queue_rows"][0] = queued_row_count
        # The lists are emptied first, so an observation that raises an exception cannot fail every later flush.
        requests, batches = _take_items(self.pending_requests), _take_items(self.pending_batches)
        queue_waits = _take_items(self.pending_queue_waits)
        if requests:
            routes, statuses, durations = zip(*requests, strict=True)
            for (route, status), count in Counter(zip(routes, statuses, strict=True)).items():
                self.arrays["requests"][ROUTES.index(route), STATUSES.index(status)] += count
            self._update_histogram("request_duration_seconds", durations)
        if batches:
            row_counts, durations = zip(*batches, strict=True)
            self._update_histogram("batch_rows", row_counts)
            self._update_histogram("inference_duration_seconds", durations)
        self._update_histogram("queue_wait_seconds", queue_waits)
        self._flush_predictions()

    def _flush_predictions(self) -> None:
        if not self._pending_predictions:
            return
        value_blocks, batches = zip(*self._pending_predictions, strict=True)
        arrays, self._pending_predictions = self.arrays, []

        predictions, task = Predictions.concatenate_batches(batches), self._predictor.task
        # A regression has no classes, and one value of the `label` label.
        label_indices, decision_indices = getattr(predictions, "label_indices", 0), predictions.referred.astype(np.intp)
        np.add.at(arrays["predictions"], (label_indices, decision_indices), 1)
        if task.defines_errors:
            error_probabilities = (1 - predictions.confidence).clip(0)
            arrays["expected_errors"] += np.bincount(decision_indices, error_probabilities, len(DECISIONS))
        arrays["referrals"][REASON_CODES.index("uncertain")] += predictions.uncertain_mask.sum()
        for reasons in predictions.input_reasons.values():
            for code in {reason.code for reason in reasons}:
                arrays["referrals"][REASON_CODES.index(code)] += 1
        for name, (_, get_observations) in ROW_HISTOGRAMS[predictions.task].items():
            self._update_histogram(name, get_observations(predictions))
        columns, profiles = np.concatenate(value_blocks).T.copy(), self._predictor.manifest.profiles
        for bin_counts, profile, column in zip(arrays["column_values"], profiles, columns, strict=True):
            bin_counts[: profile.bin_count] += profile.compute_histogram(column)

    def _update_histogram(self, name: str, observations: ArrayLike) -> None:
        histogram, values = self.arrays[name], np.asarray(observations)
        histogram[:-1] += np.bincount(
            np.searchsorted(self._histograms[name].bounds, values), minlength=len(histogram) - 1
        )
        # One non-finite observation would make the sum useless until the server restarts.
        histogram[-1] += values.sum(dtype=np.float64, where=np.isfinite(values))


def _take_items[Item](pending: list[Item]) -> list[Item]:
    items, pending[:] = pending.copy(), []
    return items
