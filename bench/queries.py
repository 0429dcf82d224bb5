"""Each query class through an informer, beside a comprehension: 100,000 pods that arrived in random order."""

from functools import partial

from bench.datasets import dataset
from bench.measure import duration, typical
from bench.replay import Replay
from bench.scan import comprehension
from labelcache import Cache

LIST_TARGETS = {
    "point": 2000,
    "miss": 2000,
    "namespaced": 500,
    "in": 400,
    "conjunction": 200,
    "mixed": 50,
    "exists": 25,
    "negative": 10,
    "broad": 5,
}
COUNT_TARGET = 1000


def phases(pods, namespace, selector):
    return [pod.field("status.phase") for pod in pods.list(selector, namespace=namespace)]


async def run(report):
    data = dataset("pods", 100_000, shuffled=True)
    dicts = list(data)
    to_list, to_count, to_read = (data.queries(200, seed) for seed in range(3))
    rows, reads = [], []
    with Replay(data) as server:
        async with Cache(kubeconfig=server.kubeconfig, max_staleness=None) as cache:
            pods = await cache.informer("pods")
            for kind, target in LIST_TARGETS.items():
                listed = typical(partial(pods.list, text, namespace=ns) for ns, text in to_list[kind])
                counted = typical(partial(pods.count, text, namespace=ns) for ns, text in to_count[kind])
                scanned = typical((partial(comprehension(*pair), dicts) for pair in to_list[kind]), 1)
                ns, text = to_list[kind][0]
                expected = sorted(pod["metadata"]["uid"] for pod in comprehension(ns, text)(dicts))
                assert sorted(pod.uid for pod in pods.list(text, namespace=ns)) == expected
                list_cell = report.check(f"list, {kind}", scanned / listed, at_least=target)
                count_cell = report.check(f"count, {kind}", scanned / counted, at_least=COUNT_TARGET)
                rows.append([kind, duration(scanned), duration(listed), list_cell, duration(counted), count_cell])

                ours = typical((partial(phases, pods, *pair) for pair in to_read[kind]), 1)
                scans = (comprehension(*pair, result='pod["status"]["phase"]') for pair in to_read[kind])
                theirs = typical((partial(scan, dicts) for scan in scans), 1)
                reads.append([kind, duration(theirs), duration(ours), f"{theirs / ours:,.2f}x"])
    report.table("Queries over 100,000 pods", ["class", "scan", "`list`", "faster", "`count`", "faster"], rows)
    report.table("Select, then read `status.phase` of each result", ["class", "scan", "labelcache", "faster"], reads)
