"""`labelcache demo`: a real informer on an in-process API server whose pods keep changing."""

from __future__ import annotations

import argparse
import asyncio
import random
import sys
import textwrap
from collections.abc import Callable, Mapping
from statistics import median
from time import perf_counter
from typing import Any

from prometheus_client import REGISTRY, start_http_server

from labelcache._runtime.cache import Cache
from labelcache._runtime.informer import Informer
from labelcache.testing import FakeCluster

PODS = 20_000

# Each selector, and the filter that one would write for it by hand.
QUERIES: dict[str, Callable[[Mapping[str, str]], bool]] = {
    "app=app-42": lambda labels: labels.get("app") == "app-42",
    "env=prod,tier=db,team=team-7": lambda labels: (
        labels.get("env") == "prod" and labels.get("tier") == "db" and labels.get("team") == "team-7"
    ),
    "team in (team-1,team-2),env!=prod,!canary": lambda labels: (
        labels.get("team") in ("team-1", "team-2") and labels.get("env") != "prod" and "canary" not in labels
    ),
}


async def run(arguments: argparse.Namespace) -> None:
    rng = random.Random(0)
    async with FakeCluster() as cluster:
        for number in range(PODS):
            cluster.apply(_pod(number, rng))
            if number % 500 == 499:
                _progress("Creating pods", number + 1)
                await asyncio.sleep(0)
        churn = asyncio.create_task(_churn(cluster, rng))
        try:
            pods = await _sync(cluster.cache(name="demo"))
            for selector, by_hand in QUERIES.items():
                await asyncio.sleep(0.3)
                _compare(pods, selector, by_hand)
            labels = {"cache": "demo", "resource": "pods", "type": "modified"}
            changes = REGISTRY.get_sample_value("labelcache_events_total", labels) or 0
            print(f"\nMeanwhile the informer applied {changes:,.0f} changes from its watch.")
            if arguments.serve:
                await _serve(pods, arguments.port)
        finally:
            churn.cancel()


def _pod(number: int, rng: random.Random) -> dict[str, Any]:
    app = number // 10
    labels = {"app": f"app-{app}", "team": f"team-{app % 40}", "tier": ("web", "api", "db")[app % 3]}
    labels["env"] = rng.choice(["prod", "prod", "staging", "dev"])
    labels |= {"canary": ""} if rng.random() < 0.05 else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"app-{app}-{number % 10}", "namespace": labels["team"], "labels": labels},
        "spec": {"containers": [{"name": "main", "image": f"app-{app}:1"}]},
    }


async def _churn(cluster: FakeCluster, rng: random.Random) -> None:
    while True:
        cluster.apply(_pod(rng.randrange(PODS), rng))
        await asyncio.sleep(0.005)


async def _sync(cache: Cache) -> Informer:
    syncing = asyncio.create_task(cache.informer("pods"))
    while not syncing.done():
        listed = REGISTRY.get_sample_value("labelcache_listed_objects_total", {"cache": "demo", "resource": "pods"})
        _progress("Syncing      ", min(int(listed or 0), PODS - 1))
        await asyncio.wait([syncing], timeout=0.03)
    pods = await syncing
    _progress("Syncing      ", len(pods))
    return pods


def _progress(what: str, done: int) -> None:
    line = f"{what} [{'#' * (30 * done // PODS):<30}] {done:,} of {PODS:,}"
    if sys.stdout.isatty():
        print(f"\r{line}", end="\n" if done == PODS else "", flush=True)
    elif done == PODS:
        print(line, flush=True)


def _compare(pods: Informer, selector: str, by_hand: Callable[[Mapping[str, str]], bool]) -> None:
    dicts = [pod.to_dict() for pod in pods.list()]
    indexed, scanned = [], []
    for turn in range(9):
        started = perf_counter()
        found = pods.list(selector + " " * turn)  # new text each time, so that no answer is a remembered one
        indexed.append(perf_counter() - started)
    for _ in range(9):
        started = perf_counter()
        expected = [pod for pod in dicts if by_hand(pod["metadata"]["labels"])]
        scanned.append(perf_counter() - started)
    index, scan = median(indexed) * 1e6, median(scanned) * 1e6
    print(f"\n{selector}\n{textwrap.indent(str(pods.explain(selector)), '  ')}")
    print(
        f"  index: {len(found)} pods in {index:,.0f} us; scan: {len(expected)} in {scan:,.0f} us ({scan / index:,.0f}x)"
    )


async def _serve(pods: Informer, port: int) -> None:
    server, _ = start_http_server(port, addr="127.0.0.1")
    print(f"Metrics are at http://127.0.0.1:{server.server_port}/metrics; Ctrl-C stops.", flush=True)
    try:
        while True:
            pods.list(random.choice(list(QUERIES)))
            await asyncio.sleep(0.02)
    finally:
        server.shutdown()
        server.server_close()
