import asyncio

import pytest

from demur.serve.background_tasks import log_loop_exception, run_periodically


def test_periodic_task_logs_exception_and_continues(caplog):
    errors = [asyncio.CancelledError(), KeyError(), ValueError()]

    async def raise_next_error():
        raise errors.pop()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run_periodically(raise_next_error, 0))
    assert [record.exc_info[0] for record in caplog.records] == [ValueError, KeyError]


def test_callback_exception_is_logged_without_its_arguments(caplog):
    async def schedule_failing_callback():
        asyncio.get_running_loop().set_exception_handler(log_loop_exception)
        asyncio.get_running_loop().call_soon(int, "confidential")
        await asyncio.sleep(0)

    asyncio.run(schedule_failing_callback())
    (record,) = caplog.records
    assert record.exc_info[0] is ValueError
    assert "confidential" not in record.getMessage()
