import asyncio
import itertools
import time
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from labelcache import WorkQueue
from labelcache._clock import now
from tests.support.waiting import eventually


@pytest.fixture
def queue(registry):
    return WorkQueue("jobs", registry=registry, first_retry=0.02)


@asynccontextmanager
async def running(queue, reconcile, workers=1):
    task = asyncio.create_task(queue.run(reconcile, workers=workers))
    try:
        yield task
    finally:
        queue.close()
        await task


def recorder():
    seen = []

    async def reconcile(key):
        seen.append(key)

    return seen, reconcile


async def test_deduplicates_and_keeps_order(queue, metric):
    seen, reconcile = recorder()
    for key in "abacb":
        queue.add(key)
    assert len(queue) == metric("workqueue_depth", queue="jobs") == 3
    async with running(queue, reconcile):
        await queue.join()
    assert seen == list("abc")
    assert metric("workqueue_wait_seconds_count") == metric("workqueue_work_seconds_count") == 3


async def test_one_worker_per_key_and_no_key_lost(queue):
    active, runs, busiest = set(), Counter(), 0

    async def reconcile(key):
        nonlocal busiest
        runs[key] += 1 if key not in active else 1000
        active.add(key)
        busiest = max(busiest, len(active))
        if runs[key] < 3:
            queue.add(key)
            queue.add(key)
        await asyncio.sleep(0.002 * (key + 1))
        active.remove(key)

    for key in range(6):
        queue.add(key)
    async with running(queue, reconcile, workers=4):
        await queue.join()
    assert (runs, busiest) == (dict.fromkeys(range(6), 3), 4)


async def test_failures_back_off_per_key(queue, metric, caplog):
    attempts, others, body = [], [], "hunter" + "2"

    async def reconcile(key):
        (attempts if key == "bad" else others).append(time.monotonic())
        if key == "bad" and len(attempts) < 5:
            raise ValueError(body)

    async with running(queue, reconcile):
        queue.add("bad")
        queue.add("good")
        await eventually(lambda: len(attempts) == 5)
        await queue.join()
    waits = [later - earlier for earlier, later in itertools.pairwise(attempts)]
    assert all(wait >= 0.01 * 2**number for number, wait in enumerate(waits))
    assert others[0] < attempts[1] and not queue._backoffs
    assert metric("workqueue_retries_total") == 4
    assert "'bad' failed" in caplog.text and "raise ValueError" in caplog.text and f"ValueError: {body}" in caplog.text
    assert isinstance(caplog.records[0].exc_info[1], ValueError)


async def test_a_reconcile_that_is_cancelled_from_inside_is_retried(queue):
    calls = []

    async def reconcile(key):
        calls.append(key)
        if len(calls) == 1:
            raise asyncio.CancelledError

    async with running(queue, reconcile):
        queue.add("a")
        await eventually(lambda: len(calls) == 2)


async def test_delays(queue, metric, monkeypatch):
    seen, reconcile = recorder()
    async with running(queue, reconcile):
        for key, delay in (("late", 2000), ("soon", 9000), ("soon", 1000), ("soon", 9000), ("late", 0)):
            queue.add(key, delay=delay)
        await queue.join()
        monkeypatch.setattr("labelcache._workqueue.now", lambda: now() + 3000)
        queue.add("now")
        await queue.join()
        assert metric("workqueue_delayed") == 0
    assert seen == ["late", "now", "soon", "late"]


async def test_add_from_other_threads(queue):
    seen, reconcile = recorder()
    async with running(queue, reconcile, workers=2):
        await asyncio.gather(*(asyncio.to_thread(queue.add, key) for key in range(200)))
        await queue.join()
    assert sorted(seen) == list(range(200))


@pytest.mark.parametrize("how", ["close", "cancel"])
async def test_shutdown(queue, registry, how):
    started, finished, before = [], [], asyncio.all_tasks()
    may_finish = asyncio.Event()

    async def reconcile(key):
        started.append(key)
        await may_finish.wait()
        finished.append(key)

    queue.add("a")
    queue.add("b")
    task = asyncio.create_task(queue.run(reconcile))
    await eventually(lambda: started)
    queue.close() if how == "close" else task.cancel()
    if how == "close":
        await asyncio.sleep(0.01)
        may_finish.set()
    await asyncio.wait([task])
    assert (started, finished) == (["a"], ["a"] if how == "close" else [])
    assert asyncio.all_tasks() == before
    assert not [family for family in registry.collect() if family.type == "gauge" and family.samples]


async def test_misuse(queue):
    _, reconcile = recorder()
    with pytest.raises(ValueError, match="workers"):
        await queue.run(reconcile, workers=0)
    with pytest.raises(ValueError, match="delay"):
        queue.add("a", delay=float("nan"))
    with pytest.raises(TypeError, match="unhashable"):
        queue.add({})
    async with running(queue, reconcile):
        await asyncio.sleep(0)
        with pytest.raises(RuntimeError, match="already running"):
            await queue.run(reconcile)


async def test_the_log_names_the_key_and_what_failed_inside_a_task_group(queue, caplog):
    async def fail():
        raise LookupError

    async def reconcile(key):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fail())

    async with running(queue, reconcile):
        queue.add(("prod", "web"))
        await eventually(lambda: caplog.text)
    assert "('prod', 'web') failed" in caplog.text and "| LookupError" in caplog.text


async def test_an_exception_that_is_falsy_is_a_failure():
    class NoErrors(Exception):
        def __len__(self):
            return 0

    queue, tries = WorkQueue(registry=None, first_retry=0.001), []

    async def reconcile(key):
        tries.append(key)
        if len(tries) == 1:
            raise NoErrors
        queue.close()

    queue.add("a")
    await asyncio.wait_for(queue.run(reconcile), 30)
    assert tries == ["a", "a"]
