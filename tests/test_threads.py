"""Reads and scrapes from other threads, during writes and relists."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import generate_latest

from tests.support.model import check_index, table_of
from tests.support.objects import pod

COUNT = 1200  # several slices, so that readers arrive in the middle of a relist


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.slow
async def test_no_torn_read(fake, registry, metric, frequent_switches):
    def write(number, era, side):
        labels = {"era": str(era), "side": side, "twin": side}
        fake.apply(pod(f"p{number}", labels=labels, status={"side": side, "filler": "x" * 100}))

    for number in range(COUNT):
        write(number, 0, "a")
    pods = await fake.cache(registry=registry).informer("pods")
    stop = threading.Event()

    def read():
        eras = set()
        while not stop.wait(0.001):
            assert pods.count("side=a,twin=b") == 0  # half an update
            (era,) = pods.count_by("era")  # half a relist
            eras.add(era)
            found = pods.list("side")
            assert len(found) == COUNT
            assert all(each["status"]["side"] == each.labels["side"] for each in found[::40])
        return eras

    def scrape():
        while not stop.wait(0.001):
            assert b"labelcache_objects" in generate_latest(registry)

    with ThreadPoolExecutor(5) as threads:
        readers, scraper = [threads.submit(read) for _ in range(4)], threads.submit(scrape)
        try:
            for era in range(1, 6):
                fake.disconnect()
                for number in range(COUNT):
                    write(number, era, "a")
                fake.compact()
                await fake.settle()
                for number in range(200):
                    write(number, era, "b")
                    await asyncio.sleep(0)
                await fake.settle()
        finally:
            stop.set()
    scraper.result()
    assert all(len(reader.result()) > 3 for reader in readers)
    assert metric("relists_total", reason="expired") == 5
    check_index(pods)


@pytest.mark.slow
async def test_a_reader_on_the_loop_never_sees_half_a_relist(fake):
    for number in range(COUNT):
        fake.apply(pod(f"old-{number}", labels={"era": "old"}))
    pods = await fake.cache().informer("pods")
    fake.disconnect()
    for number in range(COUNT):
        fake.delete("pods", f"old-{number}")
        fake.apply(pod(f"new-{number}", labels={"era": "new"}))
    fake.compact()
    while table_of(pods).is_settled:
        assert pods.count_by("era") == {"old": COUNT}
        await asyncio.sleep(0)
    assert pods.count_by("era") == {"new": COUNT}
