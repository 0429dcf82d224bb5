import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import REGISTRY, generate_latest

from labelcache import SelectorError
from labelcache._metrics import Metrics
from tests.support.objects import pod

GAUGES = ["objects", "index_keys", "index_postings", "synced", "stale", "contact_age_seconds"]


@pytest.fixture
async def cache(fake, registry):
    return fake.cache(registry=registry)


@pytest.fixture
async def pods(fake, cache):
    for number in range(3):
        fake.apply(pod(f"p{number}", labels={"app": "confidential", "n": str(number)}))
    return await cache.informer("pods")


async def test_every_query_is_counted(pods, metric):
    for _ in range(5):
        pods.list("app=confidential")
    pods.count("n=1"), pods.count_by("n"), pods.explain(), pods.get("default/p0")
    with pytest.raises(SelectorError):
        pods.list("=")
    labels = {"cache": "default", "resource": "pods"}
    counts = {"list": 6, "count": 1, "count_by": 1, "explain": 1, "get": 1}
    assert {op: metric("query_duration_seconds_count", operation=op, **labels) for op in counts} == counts
    assert metric("query_duration_seconds_sum") > 0
    assert metric("query_result_size_sum", operation="list") == 15
    assert [metric("query_result_size_bucket", operation="list", le=le) for le in ("1.0", "10.0")] == [0, 5]


async def test_state_and_events(fake, pods, metric):
    assert [metric(name) for name in GAUGES[:5]] == [3, 3, 5, 1, 0]
    fake.apply(pod("p0"))
    fake.apply(pod("new"))
    fake.delete("pods", "p1")
    await fake.settle()
    assert [metric("events_total", type=kind) for kind in ("added", "modified", "deleted")] == [1, 1, 1]
    fake.disconnect()
    fake.delete("pods", "p2")
    fake.compact()
    await fake.settle()
    assert [metric("relists_total", reason=reason) for reason in ("initial", "expired")] == [1, 1]
    assert [metric("errors_total", reason=reason) for reason in ("disconnected", "expired")] == [1, 1]
    assert metric("objects") == 2


async def test_two_caches_share_a_registry_and_leave_no_gauges(fake, cache, pods, registry, metric):
    twin, other = fake.cache(registry=registry), fake.cache(registry=registry, name='o"ther')
    for each in (twin, other):
        (await each.informer("pods")).count()
    pods.count()
    assert (metric("objects", cache="default"), metric("objects", cache='o"ther')) == (6, 3)
    lines = [line.rpartition(" ")[0] for line in generate_latest(registry).decode().splitlines() if line[0] != "#"]
    assert len(lines) == len(set(lines))
    for each in (cache, twin, other):
        await each.close()
    assert not [family.name for family in registry.collect() if family.type == "gauge" and family.samples]
    assert metric("query_duration_seconds_count", cache="default") == 2


async def test_on_by_default_with_a_small_first_bucket(fake):
    (await fake.cache(name="by-default").informer("pods")).list()
    labels = {"cache": "by-default", "resource": "pods", "operation": "list"}
    assert REGISTRY.get_sample_value("labelcache_query_duration_seconds_count", labels) == 1
    assert REGISTRY.get_sample_value("labelcache_query_duration_seconds_bucket", labels | {"le": "1e-06"}) is not None


async def test_promtool_accepts_the_output_and_it_has_no_label_value(fake, cache, pods, registry, need):
    (await cache.informer("pods", selector="app=confidential")).list("app=confidential")
    fake.disconnect()
    fake.delete("pods", "p1")
    await fake.settle()
    text = generate_latest(registry)
    assert b"labelcache_errors_total{" in text and b"confidential" not in text
    checked = subprocess.run([need("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_threads_and_scrapes_lose_no_observation(registry, metric):
    meter = Metrics(registry, ("default", "pods"), dict)["list"]

    def observe():
        for number in range(12_000):
            meter.observe(0.25, number % 12)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as threads:
            running = [threads.submit(observe) for _ in range(3)]
            while not all(each.done() for each in running):
                buckets = [metric("query_result_size_bucket", le=le) for le in ("10.0", "+Inf")]
                assert buckets == sorted(buckets)
    finally:
        sys.setswitchinterval(interval)
    buckets = [metric("query_result_size_bucket", le=le) for le in ("0.0", "1.0", "10.0", "100.0", "+Inf")]
    assert buckets == [3000, 6000, 33_000, 36_000, 36_000]
    assert (metric("query_duration_seconds_sum"), metric("query_result_size_sum")) == (9000, 3000 * 66)


def test_observations_do_not_pile_up_without_a_scrape():
    metrics = Metrics(None, ("default", "pods"), dict)
    tracemalloc.start()
    try:
        for number in range(20_000):
            metrics["list"].observe(number / 7, number)
            metrics.observe("workqueue_wait_seconds", number / 7)
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()
