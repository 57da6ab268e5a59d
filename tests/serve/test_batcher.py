"""The batching policy in isolation, without a server or torch."""

import asyncio
import math
import subprocess
import sys

import numpy as np
import pytest

from demur.errors import UnavailableError
from demur.serve import batcher as batcher_module
from demur.serve.batcher import MIN_LARGE_QUEUE_LENGTH, TARGET_BATCH_SECONDS, Batcher

BATCH_ROW_COUNT = 10
SECONDS_PER_ROW = TARGET_BATCH_SECONDS / (BATCH_ROW_COUNT + 0.5)


class BatcherHarness:
    """A batcher whose batch function doubles its rows, with a fake clock that only that function advances."""

    def __init__(self):
        self.now, self.seconds_per_row, self.max_row_count, self.batches = 0.0, SECONDS_PER_ROW, math.inf, []
        self.unblocked = asyncio.Event()
        self.unblocked.set()
        self.batcher = Batcher(self.run_batch, SECONDS_PER_ROW, queue_seconds=30.5 * SECONDS_PER_ROW)

    async def run_batch(self, key, rows, expected_seconds):
        self.batches.append(rows.tolist())
        await self.unblocked.wait()
        if len(rows) > self.max_row_count:
            raise MemoryError
        if key == "failing":
            raise RuntimeError(key)
        self.now += len(rows) * self.seconds_per_row
        return rows * 2

    def submit_request(self, rows, key="a", row_cost=1, deadline=math.inf):
        return self.batcher.submit_request(key, np.array(rows), row_cost, deadline)

    def run_scenario(self, submit_requests):
        asyncio.run(asyncio.wait_for(submit_requests(), 30))
        assert (self.batcher.queued_row_count, self.batcher.backlog_seconds) == (0, 0)


def expect_unavailable(code):
    return pytest.raises(UnavailableError, check=lambda error: error.code == code)


async def collect_results(future):
    return [value for result, start, stop in await future for value in result[start:stop].tolist()]


@pytest.fixture(name="harness")
def create_harness(monkeypatch):
    harness = BatcherHarness()
    monkeypatch.setattr(batcher_module, "perf_counter", lambda: harness.now)
    return harness


@pytest.mark.integration
def test_batcher_imports_neither_torch_nor_web_framework():
    script = "import sys, demur.serve.batcher; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "starlette", "httptools"} & set(module_names)


def test_concurrent_requests_share_batch_and_get_own_rows(harness):
    async def submit_requests():
        futures = [harness.submit_request(rows) for rows in ([1], [2, 3], [4])]
        assert [await collect_results(future) for future in futures] == [[2], [4, 6], [8]]

    harness.run_scenario(submit_requests)
    assert harness.batches == [[1, 2, 3, 4]]


def test_only_equal_keys_share_batch_and_its_failure(harness):
    async def submit_requests():
        first, failing, last = (
            harness.submit_request([1]),
            harness.submit_request([2], "failing"),
            harness.submit_request([3]),
        )
        assert await collect_results(first) + await collect_results(last) == [2, 6]
        with pytest.raises(RuntimeError):
            await failing

    harness.run_scenario(submit_requests)
    assert harness.batches == [[1, 3], [2]]


def test_batch_does_not_exceed_budget(harness):
    async def submit_requests():
        await asyncio.wait([harness.submit_request([index]) for index in range(25)])

    harness.run_scenario(submit_requests)
    assert list(map(len, harness.batches)) == [BATCH_ROW_COUNT, BATCH_ROW_COUNT, 5]


@pytest.mark.parametrize("max_row_count", [math.inf, 3])
def test_small_requests_complete_in_arrival_order(harness, max_row_count):
    async def submit_requests():
        harness.max_row_count = max_row_count
        futures = [harness.submit_request([index] * 4) for index in range(7)]
        for index, future in enumerate(futures):
            future.add_done_callback(lambda _, index=index: completion_order.append(index))
        await asyncio.wait(futures)

    completion_order = []
    harness.run_scenario(submit_requests)
    assert completion_order == list(range(7))


def test_small_request_runs_between_slices_of_large_request(harness):
    async def submit_requests():
        large, small = harness.submit_request(range(100)), harness.submit_request([-1])
        assert await collect_results(small) == [-2]
        assert await collect_results(large) == list(range(0, 200, 2))

    harness.run_scenario(submit_requests)
    assert [-1] in harness.batches[:2]


def test_large_request_is_not_starved_by_other_requests(harness):
    async def submit_requests():
        huge, large = harness.submit_request(range(1000)), harness.submit_request([-1] * 2 * BATCH_ROW_COUNT)
        await asyncio.wait([huge, large, *(harness.submit_request([-2]) for _ in range(3 * BATCH_ROW_COUNT))])

    harness.run_scenario(submit_requests)
    assert [batch[0] for batch in harness.batches[:7]] == [-2, 0, -2, -1, -2, -1, BATCH_ROW_COUNT]


def test_sequential_small_requests_do_not_starve_large_request(harness):
    async def submit_requests():
        large = harness.submit_request(range(3 * BATCH_ROW_COUNT))
        for _ in range(4):
            await harness.submit_request([-1])
        assert large.done()

    harness.run_scenario(submit_requests)


def test_queue_limit_counts_rows_times_row_cost(harness):
    async def submit_requests():
        futures = [harness.submit_request([1, 2], row_cost=5) for _ in range(3)]
        with expect_unavailable("queue_full"):
            harness.submit_request([1])
        await asyncio.wait(futures)
        assert await collect_results(harness.submit_request([1])) == [2]

    harness.run_scenario(submit_requests)


def test_default_queue_admits_work_up_to_half_of_deadline(harness):
    async def submit_requests():
        harness.batcher, deadline = Batcher(harness.run_batch, SECONDS_PER_ROW), 2 * 1050 * SECONDS_PER_ROW
        futures = [harness.submit_request(range(100), deadline=deadline) for _ in range(10)]
        with expect_unavailable("queue_full"):
            harness.submit_request(range(100), deadline=deadline)
        futures.append(harness.submit_request(range(100), deadline=2 * deadline))
        futures.append(harness.submit_request([1], deadline=deadline / 100))
        await asyncio.gather(*futures)

    harness.run_scenario(submit_requests)


def test_admission_accounts_for_time_spent_outside_batches(harness):
    async def advance_clock():
        while True:
            await asyncio.sleep(0)
            harness.now += 10 * TARGET_BATCH_SECONDS

    async def submit_requests():
        harness.batcher, timeout = Batcher(harness.run_batch, SECONDS_PER_ROW), 2 * 1050 * SECONDS_PER_ROW
        other_work, backlog = asyncio.create_task(advance_clock()), harness.submit_request(range(900))
        while len(harness.batches) < 30:
            await asyncio.sleep(0)
        with expect_unavailable("queue_full"):
            harness.submit_request(range(100), deadline=harness.now + timeout)
        await backlog
        other_work.cancel()

    harness.run_scenario(submit_requests)


def test_full_large_queue_does_not_reject_small_request(harness):
    async def submit_requests():
        futures = [harness.submit_request(range(100)) for _ in range(MIN_LARGE_QUEUE_LENGTH)]
        with expect_unavailable("queue_full"):
            harness.submit_request(range(100))
        assert await collect_results(harness.submit_request([1])) == [2]
        await asyncio.wait(futures)

    harness.run_scenario(submit_requests)


def test_canceled_and_expired_requests_are_not_run(harness):
    async def submit_requests():
        harness.submit_request([1]).cancel()
        expired, valid = harness.submit_request([2], deadline=1), harness.submit_request([3])
        harness.now = 2
        with expect_unavailable("deadline_exceeded"):
            await expired
        await valid

    harness.run_scenario(submit_requests)
    assert harness.batches == [[3]]


def test_requests_expire_while_batch_is_blocked(harness):
    async def submit_requests():
        harness.unblocked.clear()
        running = harness.submit_request([1], deadline=1)
        await asyncio.sleep(0)
        queued, no_deadline = harness.submit_request([2], deadline=1), harness.submit_request([3])
        harness.now = 2
        harness.batcher.expire_requests()
        assert [future.exception().code for future in (running, queued)] == ["deadline_exceeded"] * 2
        harness.unblocked.set()
        assert await collect_results(no_deadline) == [6]

    harness.run_scenario(submit_requests)


@pytest.mark.parametrize("row_cost", [1, 3, 5])
@pytest.mark.parametrize("max_row_count", [1, 2, 3])
def test_out_of_memory_splits_batch_until_it_succeeds(harness, max_row_count, row_cost):
    async def submit_requests():
        harness.max_row_count, harness.seconds_per_row = max_row_count, SECONDS_PER_ROW * row_cost
        futures = [harness.submit_request([index], row_cost=row_cost) for index in range(6)]
        assert [await collect_results(future) for future in futures] == [[2 * index] for index in range(6)]

    harness.run_scenario(submit_requests)


def test_out_of_memory_on_single_row_fails_request(harness):
    async def submit_requests():
        harness.max_row_count = 0
        with expect_unavailable("out_of_memory"):
            await harness.submit_request([1, 2, 3])

    harness.run_scenario(submit_requests)


def test_slow_small_batches_reduce_batch_size(harness):
    async def submit_requests():
        harness.seconds_per_row = 100 * SECONDS_PER_ROW
        for _ in range(20):
            await harness.submit_request([1])
        await harness.submit_request([1, 2, 3])

    harness.run_scenario(submit_requests)
    assert harness.batches[-3:] == [[1], [2], [3]]
