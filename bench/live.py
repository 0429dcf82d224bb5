"""Reverse lookup, many views, fields and owners, and the delay to a subscriber."""

import asyncio
import contextlib
import random
from collections import Counter
from functools import partial
from time import monotonic, process_time

import orjson

from bench.datasets import dataset
from bench.measure import duration, percentile, typical
from bench.replay import Replay
from labelcache import Cache, Store

SELECTORS = [{"env": "prod", "app": f"app-{number}"} for number in range(10_000)]


def selecting(report):
    services = [
        {"kind": "Service", "metadata": {"name": each["app"], "namespace": "shared"}, "spec": {"selector": each}}
        for each in SELECTORS
    ]
    store = Store(services)
    candidates = Store(dataset("pods", 10_000)).list("env=prod", namespace="shared")
    pods = random.Random(0).sample(candidates, 300)
    prepared = [(service, service["spec"]["selector"].items()) for service in services]

    def scan(pod):
        labels = pod.labels.items()
        return [service for service, selector in prepared if selector <= labels]

    assert all(store.selecting(pod) == scan(pod) != [] for pod in pods[:20])
    ours, theirs = (typical(partial(find, pod) for pod in pods) for find in (store.selecting, scan))
    cell = report.check("selecting", theirs / ours, at_least=100)
    return [["`selecting` among 10,000 selectors, against a scan", f"{cell}; {duration(ours)}"]]


async def burst(server, pods, data, kind):
    """CPU seconds to ingest 30,000 events."""
    marker = f"m{random.getrandbits(32)}"
    server.control("prepare", kind=kind, count=30_000, marker=marker)
    started = process_time()
    server.control("release")
    while pods.get(data.keys[0]).field("metadata.annotations.marker") != marker:
        await asyncio.sleep(0.01)
    return process_time() - started


async def views(report, server, pods, data):
    rows = []
    for kind in ("status", "labels"):
        without, with_views = [], []
        for _ in range(2):
            without.append(await burst(server, pods, data, kind))
            with contextlib.ExitStack() as stack:
                opened = [stack.enter_context(pods.view(selector)) for selector in SELECTORS]
                with_views.append(await burst(server, pods, data, kind))
                assert sum(map(len, opened)) > len(pods) / 2
        cell = report.check(f"views, {kind}", min(with_views) / min(without), at_most=1.5)
        rows.append([f"Ingest of changes to {kind} with 10,000 views, against none", cell])
    return rows


def fields_and_owners(report, data):
    """Each pod gets labels that repeat its node and its owner, so that both queries have the same results."""
    nodes, owners = Counter(), Counter()

    def mirrored(pod):
        node, owner = pod["spec"]["nodeName"], pod["metadata"]["ownerReferences"][0]["uid"]
        nodes[node] += 1
        owners[owner] += 1
        pod["metadata"]["labels"] |= {"node": node, "owner": owner}
        return pod

    store, rows = Store(map(mirrored, data)), []
    pod = store.list("env=prod,tier=backend,team=team-7")[0]
    for what, query in (
        ("field", {"fields": {"spec.nodeName": pod.labels["node"]}}),
        ("owner", {"owner": pod.labels["owner"]}),
    ):
        first = typical([partial(store.list, "env=prod,tier=backend,team=team-7", **query)])
        cell = report.check(f"first query by {what}", first * 1000, at_most=10, unit=" ms")
        rows.append([f"First query by {what}, within a conjunction of labels", cell])
    first = typical([partial(store.list, fields={"metadata.name": pod.name})])
    rows.append(
        ["First query by name alone", report.check("first query by name", first * 1000, at_most=10, unit=" ms")]
    )
    for what, values, by_field, label in (
        ("`spec.nodeName`", nodes, lambda value: {"fields": f"spec.nodeName={value}"}, "node"),
        ("owner", owners, lambda value: {"owner": value}, "owner"),
    ):
        first, *chosen = random.Random(0).sample(sorted(values), 2000)
        build = typical([partial(store.list, **by_field(first))])
        assert store.list(**by_field(first)) == store.list(f"{label}={first}") != []
        ours = typical(partial(store.list, **by_field(value)) for value in chosen[:1000])
        theirs = typical(partial(store.list, f"{label}={value}") for value in chosen[1000:])
        cell = report.check(f"query by {what}", ours / theirs, at_most=2)
        rows.append(
            [
                f"Query by {what}, against one by label",
                f"{cell}; {duration(ours)}, the first with no labels {duration(build)}",
            ]
        )
    return rows


async def delay(server, pods, subscribers, selector, rate):
    """From the moment that the server writes an event, to each subscriber that it concerns."""
    versions, moments = [], []

    async def subscribe(number):
        async with pods.events(selector(number), initial=False) as events:
            async for event in events:
                moments.append(monotonic())
                versions.append(event.object.resource_version)

    tasks = [asyncio.create_task(subscribe(number)) for number in range(subscribers)]
    server.control("prepare", kind="status", count=6 * rate, marker="delay")
    await asyncio.to_thread(server.control, "release", rate=rate)
    await asyncio.sleep(0.1)
    for task in tasks:
        task.cancel()
    sent_at = orjson.loads(server.control("times"))
    delays = [moment - sent_at[version] for version, moment in zip(versions, moments, strict=True)]
    return f"p50 {duration(percentile(delays, 0.5))}, p99 {duration(percentile(delays, 0.99))}"


async def run(report):
    rows = selecting(report) + fields_and_owners(report, dataset("pods", 100_000))
    data = dataset("pods", 10_000)
    with Replay(data) as server:
        async with Cache(kubeconfig=server.kubeconfig) as cache:
            pods = await cache.informer("pods")
            rows += await views(report, server, pods, data)
            for what, *arguments in (
                ("1 subscriber", 1, lambda _: "", 50),
                ("1 subscriber, to a busy watch of 300 events a second", 1, lambda _: "", 300),
                ("1,000 subscribers, one app each", 1000, "app=app-{}".format, 50),
                ("1,000 subscribers, all to everything", 1000, lambda _: "", 50),
            ):
                rows.append([f"Delay from the server's sending: {what}", await delay(server, pods, *arguments)])
    report.table("Live queries", ["", "measured (target)"], rows)
