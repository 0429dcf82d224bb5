"""Small caches, the cost of metrics, and every other call that users make, beside the plain way to do it."""

import asyncio
import subprocess
import sys
import timeit
from collections import Counter
from functools import partial
from time import perf_counter

from prometheus_client import generate_latest

from bench.datasets import dataset
from bench.measure import duration, typical
from bench.replay import Replay
from bench.scan import comprehension
from labelcache import Cache, Selector, Store, WorkQueue, parse_quantity
from labelcache.testing import FakeCluster

CPU = "spec.containers[*].resources.requests.cpu"


def each(call):
    """Seconds a call, repeated back to back."""
    timer = timeit.Timer(call, setup="import gc; gc.enable()")
    count = max(1, int(0.02 / typical([call] * 3)))
    return min(timer.repeat(7, count)) / count


async def small_cache(report):
    data, rows = dataset("pods", 100), []
    dicts = list(data)
    with Replay(data) as server:
        async with (
            Cache(kubeconfig=server.kubeconfig) as cache,
            Cache(kubeconfig=server.kubeconfig, registry=None) as bare,
        ):
            pods, unmetered = await cache.informer("pods"), await bare.informer("pods")
            for kind, ((namespace, selector),) in data.queries(1).items():
                ours, theirs = (
                    each(partial(pods.list, selector, namespace=namespace)),
                    each(partial(comprehension(namespace, selector), dicts)),
                )
                cell = report.check(f"100 pods, {kind}", ours / theirs, at_most=1)
                rows.append(
                    [f"A repeated {kind} selector on 100 pods, against the comprehension", f"{cell}; {duration(ours)}"]
                )
            cost = each(partial(pods.count, "env=prod")) - each(partial(unmetered.count, "env=prod"))
    rows.append(["Metrics, a query", report.check("metrics", cost * 1e6, at_most=1, unit=" µs")])
    report.table("Small caches and metrics", ["", "measured (target)"], rows)


def calls(pods, dicts):
    """What to time: a title, our call, and the plain way on dicts where there is one."""
    pod, plain = pods.list()[0], dicts[0]
    by_key = {f"{each['metadata']['namespace']}/{each['metadata']['name']}": each for each in dicts}
    node, owner = plain["spec"]["nodeName"], plain["metadata"]["ownerReferences"][0]["uid"]
    service = Store([{"kind": "Service", "metadata": {"name": "s"}, "spec": {"selector": {"app": "app-1"}}}]).list()[0]
    view, store = pods.view("env=prod", sums={"cpu": CPU}), Store()
    flip = [plain, plain | {"status": {}}]

    def requested():
        prod = [each for each in dicts if each["metadata"]["labels"].get("env") == "prod"]
        return sum(
            parse_quantity(c["resources"]["requests"]["cpu"]) for each in prod for c in each["spec"]["containers"]
        )

    yield "`get`", lambda: pods.get(pod.key), lambda: by_key.get(pod.key)
    yield "`list()` of everything", pods.list, lambda: list(by_key.values())
    yield "`list` by a dict", lambda: pods.list({"app": "app-1"}), partial(comprehension(None, "app=app-1"), dicts)
    yield (
        "`list(Selector.of(service))`",
        lambda: pods.list(Selector.of(service)),
        partial(comprehension(None, "app=app-1"), dicts),
    )
    yield (
        "`list` by field",
        lambda: pods.list(fields={"spec.nodeName": node}),
        lambda: [p for p in dicts if p["spec"]["nodeName"] == node],
    )
    yield (
        "`list` by owner",
        lambda: pods.list(owner=owner),
        lambda: [p for p in dicts if p["metadata"]["ownerReferences"][0]["uid"] == owner],
    )
    yield "`count_by`", lambda: pods.count_by("team"), lambda: Counter([p["metadata"]["labels"]["team"] for p in dicts])
    yield "`view.sum`", lambda: view.sum("cpu"), requested
    yield '`pod["status"]["phase"]`', lambda: pod["status"]["phase"], lambda: plain["status"]["phase"]
    yield '`pod.field("status.phase")`', lambda: pod.field("status.phase"), lambda: plain["status"]["phase"]
    yield "`pod.to_dict()`", pod.to_dict, None
    yield "`Store.upsert`", lambda: store.upsert(flip.reverse() or flip[0]), None
    yield "A scrape", generate_latest, None


async def other_calls(report):
    data = dataset("pods", 10_000)
    dicts = list(data)
    with Replay(data) as server:
        async with Cache(kubeconfig=server.kubeconfig) as cache:
            pods = await cache.informer("pods")
            rows = [
                [title, duration(each(ours)), duration(each(plain)) if plain else ""]
                for title, ours, plain in calls(pods, dicts)
            ]
    rows.append(["`WorkQueue`, a key", duration(await queue_cost()), ""])
    async with FakeCluster(dicts[:1000]) as cluster:
        for title, arguments in (
            ("`import labelcache`", ["-c", "import labelcache"]),
            ("`from labelcache import Cache`", ["-c", "from labelcache import Cache"]),
            (
                "`labelcache get pods -A -l env=prod`, 1,000 pods",
                ["-m", "labelcache", "get", "pods", "-A", "-l", "env=prod", "--kubeconfig", cluster.kubeconfig],
            ),
            ("`labelcache demo`", ["-m", "labelcache", "demo"]),
        ):
            command = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
            rows.append([f"{title}, as a process", duration(await asyncio.to_thread(typical, [command] * 5, 5)), ""])
    report.table("Other calls, on 10,000 pods", ["", "labelcache", "on plain dicts"], rows)


async def queue_cost(count=20_000):
    async def reconcile(key):
        pass

    queue, started = WorkQueue(), perf_counter()
    running = asyncio.create_task(queue.run(reconcile, workers=4))
    for key in range(count):
        queue.add(key)
    await queue.join()
    queue.close()
    await running
    return (perf_counter() - started) / count


async def run(report):
    await small_cache(report)
    await other_calls(report)
