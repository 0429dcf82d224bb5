"""Small caches, the cost of metrics, the work queue and the command line."""

import asyncio
import itertools
import subprocess
import sys
from functools import partial
from time import perf_counter

from bench.datasets import dataset
from bench.measure import duration, each, typical
from bench.replay import Replay
from bench.scan import comprehension
from labelcache import Cache, WorkQueue
from labelcache.testing import FakeCluster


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


async def processes(report):
    rows = [["`WorkQueue`, a key", duration(await queue_cost())]]
    async with FakeCluster(itertools.islice(dataset("pods", 10_000), 1000)) as cluster:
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
            rows.append([f"{title}, as a process", duration(await asyncio.to_thread(typical, [command] * 5, 5))])
    report.table("The queue, and whole processes", ["", "time"], rows)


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
    await processes(report)
