"""Node quotas and prefix globs."""

import fnmatch
import math
import random
import re
from collections import Counter
from functools import partial
from statistics import median
from time import perf_counter

from bench.datasets import dataset
from bench.measure import duration, typical
from docs.examples.node_quotas import Quotas
from labelcache import Selector, Store, parse_quantity
from labelcache.testing import FakeCluster


def recount(nodes, quotas):
    """One pass of the autoscaler's way, given every advantage: labels and amounts are extracted already."""
    used = {quota_id: Counter() for quota_id, _ in quotas}
    for quota_id, selector in quotas:
        for labels, cpu, memory in nodes:
            if selector <= labels:
                used[quota_id].update(nodes=1, cpu=cpu, memory=memory)
    return used


async def quotas(report):
    rng = random.Random(0)

    def node(number):
        labels = {"pool": f"pool-{rng.randrange(90)}", "zone": f"zone-{rng.randrange(10)}"}
        capacity = {"cpu": rng.choice(["3500m", "8", "64"]), "memory": rng.choice(["16Gi", "256Gi"]), "pods": "110"}
        metadata = {"name": f"node-{number}", "labels": labels}
        return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": capacity}}

    selectors = [{"pool": f"pool-{n}"} for n in range(90)] + [{"zone": f"zone-{n}"} for n in range(10)]
    limits = {"nodes": 1000, "cpu": 20_000, "memory": "100Ti"}
    definitions = [{"id": n, "selector": selector, "limits": limits} for n, selector in enumerate(selectors)]
    objects, times = [node(number) for number in range(5000)], []
    async with (
        FakeCluster(objects) as cluster,
        Quotas.watch(await cluster.cache().informer("nodes"), definitions) as live,
    ):
        for _ in range(300):
            cluster.apply(node(rng.randrange(5000)))
            await cluster.settle()
            template = node("new")
            started = perf_counter()
            live.check(template, 3)
            times.append(perf_counter() - started)
    extracted = [
        (
            each["metadata"]["labels"].items(),
            *(math.ceil(parse_quantity(each["status"]["capacity"][name])) for name in ("cpu", "memory")),
        )
        for each in objects
    ]
    theirs = typical([partial(recount, extracted, [(n, each.items()) for n, each in enumerate(selectors)])] * 9)
    cell = report.check("quota check", theirs / median(times), at_least=100)
    return [
        "`check` after a node changes, 5,000 nodes and 100 quotas, against a recount",
        f"{cell}; {duration(median(times))}",
    ]


def globs(report):
    dicts = list(dataset("pods", 100_000, shuffled=True))
    store, rows = Store(dicts), []

    def ask(key, glob):
        return store.list(Selector.from_expressions([{"key": key, "operator": "Matches", "values": [glob]}]))

    scans = {
        "name": lambda match: [pod for pod in dicts if match(pod["metadata"]["name"])],
        "labels/app": lambda match: [pod for pod in dicts if match(pod["metadata"]["labels"].get("app", ""))],
    }
    for key, scan in scans.items():
        patterns = [f"app-{number}*" for number in random.Random(key).sample(range(200, 999), 200)]
        compiled = [re.compile(fnmatch.translate(glob)).match for glob in patterns]
        assert len(ask(key, patterns[0])) == len(scan(compiled[0])) > 0
        ours = typical(partial(ask, key, glob) for glob in patterns[1:])
        cell = report.check(f"glob, {key}", typical(partial(scan, each) for each in compiled) / ours, at_least=200)
        rows.append(
            [f"Prefix glob on `{key}` over 100,000 pods, against a compiled pattern", f"{cell}; {duration(ours)}"]
        )
    return rows


async def run(report):
    report.table("Jobs", ["", "measured (target)"], [await quotas(report), *globs(report)])
