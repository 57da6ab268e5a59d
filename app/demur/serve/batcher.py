"""Dynamic batching without a timer: when the previous batch ends, the next takes what is queued, up to a budget.

This module is independent of HTTP and of models. A request's cost is its row count times its `row_cost`.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.errors import UnavailableError

TARGET_BATCH_SECONDS = 0.012
"""Long enough to amortize a batch's fixed cost, and short enough to bound the wait of a small request behind it."""
MIN_LARGE_QUEUE_LENGTH = 3
"""`queue_seconds` admits this many large requests at any cost, because one alone may exceed it."""
MAX_DEADLINE_FRACTION = 0.5
"""A request is admitted if it is expected to complete within this fraction of its remaining time.

The rest covers errors in the estimate, encoding the response, and later requests that share the queue's time.
"""
INFERENCE_TIME_RATIO, MAX_TIME_SLICE_SECONDS = 4, 0.04
"""With a backlog, batches run for this multiple of the time that the last yield to the event loop took, up to the cap.

Otherwise an overloaded event loop would spend all its time rejecting requests, and complete none.
"""
COST_SMOOTHING_FACTOR = 0.1
"""The weight of the latest batch in the exponential moving average of seconds per unit of cost."""
BUDGET_RECOVERY_FACTOR = 1.02
"""After an out-of-memory error, each successful batch multiplies the reduced budget by this."""
DEADLINE_EXCEEDED_MESSAGE = "The request's deadline expired before inference completed. Retry after 1 s."


class ResultSlice[Result](NamedTuple):
    """Rows `start:stop` of one batch's result, which hold all or part of one request's rows."""

    result: Result
    start: int
    stop: int


@dataclass(slots=True)
class _Job[Key, Result]:
    key: Key
    remaining_rows: NDArray[Any]
    row_cost: int
    is_large: bool
    queued_at: float
    deadline: float
    future: asyncio.Future[list[ResultSlice[Result]]]
    slices: list[ResultSlice[Result]] = field(default_factory=list)


type _Batch[Key, Result] = list[tuple[_Job[Key, Result], int]]
"""Each job in a batch, with the number of its rows that the batch holds."""


class Batcher[Key: Hashable, Result]:
    """Merges requests that have equal keys into batches, and splits large requests across batches.

    Args:
        run_batch: Called with the key, the batch's rows and the expected duration in seconds.
        seconds_per_cost: The initial estimate of the seconds per unit of cost.
        queue_seconds: The limit on each queue's expected processing time, in addition to the deadlines.
        max_queue_cost: The limit on each queue's cost. It overrides `queue_seconds`.
        queue_waits: A list to which each request's queue wait is appended, in seconds.
    """

    def __init__(
        self,
        run_batch: Callable[[Key, NDArray[Any], float], Awaitable[Result]],
        seconds_per_cost: float,
        queue_seconds: float | None = None,
        max_queue_cost: int | None = None,
        queue_waits: list[float] | None = None,
    ) -> None:
        self._run_batch, self._seconds_per_cost = run_batch, seconds_per_cost
        self._queue_seconds, self._max_queue_cost = queue_seconds or math.inf, max_queue_cost
        self._queue_waits = [] if queue_waits is None else queue_waits
        # Both are indexed by `is_large`. The queues alternate and have separate limits, so neither starves the other.
        self._queues: tuple[deque[_Job[Key, Result]], ...] = deque(), deque()
        self._queued_costs = [0, 0]
        self._current_batch: _Batch[Key, Result] = []
        self._drain_task: asyncio.Task[None] | None = None
        self._budget_fraction, self._last_batch_was_shared = 1.0, False
        self._large_job_count = self.queued_row_count = 0
        # Decaying sums of the time with a backlog, and of the part that this batcher's batches took. The other
        # part is spent on parsing, encoding and other models.
        self._elapsed_seconds = self._batch_seconds = TARGET_BATCH_SECONDS

    @property
    def backlog_seconds(self) -> float:
        return (self._queued_costs[0] + self._queued_costs[1]) * self._seconds_per_cost

    def submit_request(
        self, key: Key, rows: NDArray[Any], row_cost: int, deadline: float
    ) -> asyncio.Future[list[ResultSlice[Result]]]:
        """Queue `rows` until `deadline`, a `perf_counter` time. Canceling the returned future dequeues them.

        Raises:
            UnavailableError: If the queue is full.
        """
        cost = len(rows) * row_cost
        self.check_capacity(cost, deadline)
        is_large, loop = self._is_large(cost), asyncio.get_running_loop()
        job: _Job[Key, Result] = _Job(key, rows, row_cost, is_large, perf_counter(), deadline, loop.create_future())
        self._queues[is_large].append(job)
        self._queued_costs[is_large] += cost
        self._large_job_count += is_large
        self.queued_row_count += len(rows)
        if self._drain_task is None:
            # The task starts after the handlers that are already scheduled, so their requests join the first batch.
            self._drain_task = loop.create_task(self._drain_queues())
        return job.future

    def check_capacity(self, cost: int, deadline: float) -> None:
        """Raise UnavailableError if the queue cannot admit a request of this `cost` and `deadline` now."""
        is_large = self._is_large(cost)
        if not (queued_cost := self._queued_costs[is_large]):
            return
        total_cost = queued_cost + cost
        # The queues alternate, so the other one delays this request by at most this queue's own processing time.
        preceding_cost = total_cost + min(total_cost, self._queued_costs[not is_large])
        expected_seconds = preceding_cost * self._seconds_per_cost * self._elapsed_seconds / self._batch_seconds
        if expected_seconds > MAX_DEADLINE_FRACTION * (remaining_seconds := deadline - perf_counter()):
            raise UnavailableError(
                f"Queue is full: the request would complete in {expected_seconds:.3f} s, and its deadline is in "
                f"{remaining_seconds:.3f} s. Retry after 1 s.",
                code="queue_full",
            )
        is_exempt = is_large and self._max_queue_cost is None and self._large_job_count < MIN_LARGE_QUEUE_LENGTH
        limit = self._max_queue_cost or self._queue_seconds / self._seconds_per_cost
        if total_cost > limit and not is_exempt:
            raise UnavailableError(
                f"Queue is full: queued cost {queued_cost} + request cost {cost} exceeds {int(limit)} "
                "(rows x samples). Retry after 1 s.",
                code="queue_full",
            )

    def expire_requests(self) -> None:
        """Fail every request whose deadline has passed, without waiting for the current batch."""
        now = perf_counter()
        for job in (*self._queues[0], *self._queues[1], *(job for job, _ in self._current_batch)):
            if now > job.deadline and not job.future.done():
                job.future.set_exception(UnavailableError(DEADLINE_EXCEEDED_MESSAGE, code="deadline_exceeded"))

    def _is_large(self, cost: int) -> bool:
        return cost * self._seconds_per_cost > TARGET_BATCH_SECONDS

    async def _drain_queues(self) -> None:
        time_slice_end, (other_queue, queue) = 0.0, self._queues
        try:
            await self._accumulate_requests()
            while queue or other_queue:
                if other_queue:
                    queue, other_queue = other_queue, queue
                started_at, self._current_batch = perf_counter(), self._dequeue_batch(queue)
                if self._current_batch:
                    await self._process_batch(self._current_batch)
                self._last_batch_was_shared = len(self._current_batch) > 1
                now = finished_at = perf_counter()
                if (queue or other_queue) and finished_at >= time_slice_end:
                    await _yield_to_event_loop()
                    now = perf_counter()
                    time_slice_end = now + min(INFERENCE_TIME_RATIO * (now - finished_at), MAX_TIME_SLICE_SECONDS)
                if finished_at > started_at:
                    self._elapsed_seconds += COST_SMOOTHING_FACTOR * (now - started_at - self._elapsed_seconds)
                    self._batch_seconds += COST_SMOOTHING_FACTOR * (finished_at - started_at - self._batch_seconds)
        finally:
            self._drain_task, self._current_batch = None, []

    async def _accumulate_requests(self) -> None:
        """After a batch of several requests, yield to the event loop for as long as each yield queues more rows.

        Otherwise concurrent clients synchronize into small groups, each of which pays a batch's fixed cost.
        """
        previous_row_count = 0
        while (
            self._last_batch_was_shared
            and previous_row_count < self.queued_row_count
            and self.backlog_seconds < TARGET_BATCH_SECONDS / 2
        ):
            previous_row_count = self.queued_row_count
            await _yield_to_event_loop()

    def _dequeue_batch(self, queue: deque[_Job[Key, Result]]) -> _Batch[Key, Result]:
        """Remove the next batch from the front of `queue`, and drop the expired and canceled jobs that it meets."""
        budget, now = self._budget_fraction * TARGET_BATCH_SECONDS / self._seconds_per_cost, perf_counter()
        batch: _Batch[Key, Result] = []
        skipped_jobs = []
        while queue and (budget > 0 or not batch):
            job = queue.popleft()
            if job.future.done() or now > job.deadline:
                self._fail_job(job, UnavailableError(DEADLINE_EXCEEDED_MESSAGE, code="deadline_exceeded"))
            elif batch and job.key != batch[0][0].key:
                skipped_jobs.append(job)
            elif batch and len(job.remaining_rows) * job.row_cost > budget:
                skipped_jobs.append(job)
                break
            else:
                row_count = min(len(job.remaining_rows), max(1, int(budget // job.row_cost)))
                budget -= row_count * job.row_cost if row_count == len(job.remaining_rows) else budget
                batch.append((job, row_count))
        queue.extendleft(reversed(skipped_jobs))
        return batch

    async def _process_batch(self, batch: _Batch[Key, Result]) -> None:
        first_job, row_blocks = batch[0][0], [job.remaining_rows[:row_count] for job, row_count in batch]
        rows = row_blocks[0] if len(batch) == 1 else np.concatenate(row_blocks)
        cost, started_at = len(rows) * first_job.row_cost, perf_counter()
        try:
            result = await self._run_batch(first_job.key, rows, cost * self._seconds_per_cost)
        except Exception as error:
            if isinstance(error, MemoryError):
                if len(rows) > 1:
                    halved_cost = len(rows) // 2 * first_job.row_cost
                    self._budget_fraction = halved_cost * self._seconds_per_cost / TARGET_BATCH_SECONDS
                    self._queues[first_job.is_large].extendleft(job for job, _ in reversed(batch))
                    return
                error = UnavailableError("The server is out of memory. Retry after 1 s.", code="out_of_memory")
            for job, _ in batch:
                self._fail_job(job, error)
        else:
            self._update_estimates(cost, perf_counter() - started_at)
            self._distribute_result(batch, result, started_at)

    def _update_estimates(self, cost: int, seconds: float) -> None:
        self._budget_fraction = min(1.0, self._budget_fraction * BUDGET_RECOVERY_FACTOR)
        estimate, measurement = self._seconds_per_cost, seconds / cost
        # Fixed cost dominates a batch that was expected to be short and was short, so it must not raise the estimate.
        if measurement < estimate or cost * estimate > TARGET_BATCH_SECONDS / 2 or seconds > 2 * TARGET_BATCH_SECONDS:
            self._seconds_per_cost += COST_SMOOTHING_FACTOR * (min(measurement, 4 * estimate) - estimate)

    def _distribute_result(self, batch: _Batch[Key, Result], result: Result, started_at: float) -> None:
        start = 0
        for job, row_count in batch:
            if not job.slices:
                self._queue_waits.append(started_at - job.queued_at)
            job.slices.append(ResultSlice(result, start, start + row_count))
            start += row_count
            if self._release_rows(job, row_count):
                # Requeuing at the back adds a second wait, so it applies only to a remainder that would block others.
                queue, remaining_cost = self._queues[job.is_large], len(job.remaining_rows) * job.row_cost
                would_block = remaining_cost * self._seconds_per_cost > MAX_TIME_SLICE_SECONDS
                (queue.append if would_block else queue.appendleft)(job)
            elif not job.future.done():
                job.future.set_result(job.slices)

    def _fail_job(self, job: _Job[Key, Result], error: Exception) -> None:
        self._release_rows(job, len(job.remaining_rows))
        if not job.future.done():
            job.future.set_exception(error)

    def _release_rows(self, job: _Job[Key, Result], row_count: int) -> bool:
        """Subtract `row_count` rows from the queue totals. Return True if `job` has unprocessed rows."""
        self._queued_costs[job.is_large] -= row_count * job.row_cost
        self.queued_row_count -= row_count
        if row_count == len(job.remaining_rows):
            self._large_job_count -= job.is_large
            return False
        job.remaining_rows = job.remaining_rows[row_count:]
        return True


async def _yield_to_event_loop() -> None:
    # Two iterations: the first reads new requests from their sockets, and the second runs their handlers.
    await asyncio.sleep(0)
    await asyncio.sleep(0)
