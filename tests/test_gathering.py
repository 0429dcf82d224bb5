"""A busy watch wakes its reader less often, and nothing else waits for that. On the real server, so through TLS."""

import asyncio

import pytest
import uvloop

from labelcache._kube import gathering
from labelcache.testing import FakeCluster
from tests.support.objects import config_map
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(not gathering.CAN_GATHER, reason="this system has no low-water mark to rely on")


@pytest.fixture
async def maps(cache, ns):
    return await cache.informer("configmaps", namespace=ns)


@pytest.fixture
def keep_busy(api, maps, ns, monkeypatch):
    """Makes any stream of more than a few events count as busy, however slow this machine is."""
    monkeypatch.setattr(gathering, "_BUSY_RATE", 0)

    async def write():
        for number in range(gathering._BACKLOG + 1):
            await api.create(config_map(f"busy-{number}", ns))
            await eventually(lambda count=number + 1: len(maps) == count, timeout=10)

    return write


async def test_a_held_event_arrives_when_the_hold_ends(api, maps, ns, keep_busy, monkeypatch):
    monkeypatch.setattr(gathering, "HOLD", 3)
    await keep_busy()
    await api.create(config_map("last", ns))
    await asyncio.sleep(0.3)
    assert maps.get("last") is None
    await eventually(lambda: maps.get("last"), timeout=10)  # long before the watch ends


async def test_a_wait_for_a_write_ends_the_hold(api, maps, ns, keep_busy, monkeypatch):
    monkeypatch.setattr(gathering, "HOLD", 600)
    monkeypatch.setattr(gathering, "_PAUSE_FOR_A_WRITE", 600)
    await keep_busy()
    await maps.wait_for_write(await api.create(config_map("mine", ns)), timeout=10)
    await api.create(config_map("next", ns))
    await eventually(lambda: maps.get("next"), timeout=10)


async def test_a_burst_is_not_held(api, maps, ns, keep_busy, monkeypatch):
    monkeypatch.setattr(gathering, "HOLD", 600)
    await keep_busy()
    await api.create(config_map("first", ns))
    await api.create(config_map("large", ns, data={"text": "x" * 2 * gathering._ENOUGH_BYTES}))
    await eventually(lambda: maps.get("first"), timeout=10)


class Socket:
    def __init__(self):
        self.marks = []

    def setsockopt(self, level, option, size):
        self.marks.append(size)


@pytest.mark.parametrize(("rate", "is_held"), [(10, False), (140, False), (200, True), (5000, True)])
async def test_only_a_busy_watch_is_held(rate, is_held, monkeypatch):
    moment, watched = 0, Socket()
    monkeypatch.setattr(gathering, "now", lambda: moment)
    gatherer = gathering.Gathering()
    for _ in range(1000):
        moment += 1 / rate
        gatherer.note(1, watched)
    gatherer.release()
    moment += 0.3  # a short lull makes it a quiet watch again
    gatherer.note(1, watched)
    assert watched.marks == ([gathering._ENOUGH_BYTES, 1] if is_held else [])


async def test_an_interrupted_release_is_repeated():
    class Interrupted(Socket):
        def setsockopt(self, level, option, size):
            super().setsockopt(level, option, size)
            if len(self.marks) == 2:
                raise Deadline

    class Deadline(Exception):
        """As a signal's handler raises."""

    watched = Interrupted()
    gathering.Gathering().note(1000, watched)
    await eventually(lambda: watched.marks == [gathering._ENOUGH_BYTES, 1, 1], timeout=10)


@pytest.mark.slow
def test_a_connection_that_is_lost_during_a_hold_on_uvloop(monkeypatch, registry, metric):
    monkeypatch.setattr(gathering, "HOLD", 600)
    monkeypatch.setattr(gathering, "_BACKLOG", 0.5)

    async def program():
        async with FakeCluster() as fake:
            maps = await fake.cache(registry=registry).informer("configmaps")
            fake.apply(config_map("first"))
            await eventually(lambda: len(maps) == 1)
            fake.apply(config_map("held"))
            fake.disconnect()
            await eventually(lambda: len(maps) == 2)

    uvloop.run(program())
    assert metric("errors_total") == metric("errors_total", reason="disconnected") > 0
