import asyncio
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from labelcache import StaleError, SyncError, WaitTimeout, blocking
from tests.support.objects import names, pod
from tests.support.waiting import eventually


async def test_reads_views_events_and_waits(real, api, ns):
    loop = asyncio.get_running_loop()

    def write(request):
        return asyncio.run_coroutine_threadsafe(request, loop).result()

    async def wait_from_the_background(cache):
        cache.informer("nodes")

    def program():
        with blocking.Cache(kubeconfig=real.kubeconfig(), registry=None) as cache:
            pods = cache.informer("pods", namespace=ns)
            with pods.view("app=web") as view, pods.events("app=web") as events:
                pods.wait_for_write(write(api.create(pod("p", ns, {"app": "web"}))))
                assert names(pods.list("app=web")) == ["p"] and len(view) == 1 and cache.healthy
                assert next(events).type == "added"
                write(api.delete(pod("p", ns)))
                assert pods.wait_for(lambda found: not found) == []
                assert next(events).type == "deleted"
            with pytest.raises(WaitTimeout):
                pods.wait_for(bool, timeout=0.01)
            with pytest.raises(RuntimeError, match="cannot wait"):
                cache._background.run(wait_from_the_background, cache)
            assert pods.wait_for(lambda _: threading.current_thread().name != "labelcache", timeout=0) == []
            with pytest.raises(SyncError, match="did you mean"):
                cache.informer("podz")
        for call in (pods.list, lambda: pods.wait_for(bool), lambda: cache.informer("pods")):
            with pytest.raises(StaleError, match="closed"):
                call()
        pods.close()
        cache.close()

    await asyncio.to_thread(program)
    assert "labelcache" not in [thread.name for thread in threading.enumerate()]


async def test_closing_frees_blocked_threads_and_settle_sees_the_cache(fake):
    cache = blocking.Cache(fake.api_client(), registry=None)
    pods = await asyncio.to_thread(cache.informer, "pods")
    with ThreadPoolExecutor() as threads, pods.events() as events:
        seen = []
        reading, waiting = (
            threads.submit(seen.extend, events),
            threads.submit(pods.wait_for, lambda found: len(found) > 1),
        )
        fake.apply(pod("p"))
        await fake.settle()
        assert len(pods) == 1
        await eventually(lambda: seen)
        await asyncio.to_thread(cache.close)
        assert reading.result(60) is None and [event.object.name for event in seen] == ["p"]
        assert isinstance(waiting.exception(60), StaleError)


def test_a_failure_to_start_leaves_no_thread():
    with pytest.raises(SyncError, match="KUBECONFIG"), blocking.Cache():
        pass
    assert "labelcache" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "blocked", ["next(pods.events().__enter__())", "pods.wait_for(bool)", "cache.informer('late.example.com')"]
)
async def test_ctrl_c_works_and_no_handler_is_installed(fake, blocked):
    code = f"""
import signal, sys
from labelcache.blocking import Cache
signal.signal(signal.SIGINT, signal.default_int_handler)
handlers = [signal.getsignal(each) for each in signal.valid_signals()]
try:
    with Cache(kubeconfig=sys.argv[1]) as cache:
        pods = cache.informer("pods")
        print(handlers == [signal.getsignal(each) for each in signal.valid_signals()], flush=True)
        {blocked}
except KeyboardInterrupt:
    print("interrupted")
"""

    def run():
        command = [sys.executable, "-c", code, fake.kubeconfig]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            first = process.stdout.readline()
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            return first, *process.communicate(timeout=60)

    first, rest, errors = await asyncio.to_thread(run)
    assert (first, rest) == ("True\n", "interrupted\n")
    assert [line for line in errors.splitlines() if not line.startswith("waiting for")] == []


async def test_a_stream_is_read_with_a_timeout(fake):
    with blocking.Cache(kubeconfig=fake.kubeconfig, registry=None) as cache:
        pods = await asyncio.to_thread(cache.informer, "pods")
        with pods.events() as events:
            started = time.monotonic()
            assert (events.take(), await asyncio.to_thread(events.take, 0.05)) == (None, None)
            assert time.monotonic() - started >= 0.05
            waiting = asyncio.create_task(asyncio.to_thread(events.take, timeout=60))
            fake.apply(pod("a"))
            assert (await waiting).object.name == "a"
            waiting = asyncio.create_task(asyncio.to_thread(events.take, timeout=None))
        assert await waiting is None
