"""What an informer costs the API server and etcd, beside client-go, and what it costs its host in hard cases."""

import asyncio
import contextlib
import itertools
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import orjson

from bench.cluster import cluster_with
from bench.datasets import dataset
from bench.measure import duration, number, resident
from bench.peers.driver import Peer, go_program
from bench.replay import Replay
from labelcache import Cache

SCOPES = {"whole cluster": "", "one node": "spec.nodeName=node-1"}
USUAL_WATCH = {"labelcache": 45, "client-go": 450}  # seconds; client-go's is random, from 5 to 10 minutes
COPIES = 10
SAMPLES = 25  # of a second each


def cpu(cluster):
    """Seconds, to the nanosecond, that the servers' threads have run."""
    files = [each for pid in cluster.process_ids for each in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(each.read_text().split()[0]) for each in files) / 1e9


def cpu_a_second(cluster):
    """The median, which leaves out the collections of the server's whole heap that come every two minutes."""
    readings = []
    for _ in range(SAMPLES + 1):
        readings.append(cpu(cluster))
        time.sleep(1)
    return median(later - earlier for earlier, later in itertools.pairwise(readings))


def requests(cluster):
    """A watch is counted when it ends."""
    return cluster.metric("apiserver_request_total", "pods")


@contextlib.contextmanager
def informers(cluster, peer, fields, copies, seconds):
    command = [go_program("idle")] if peer == "client-go" else [sys.executable, "-m", "bench.peers.idle"]
    arguments = [cluster.kubeconfig(), fields, str(copies), str(seconds)]
    with subprocess.Popen([*command, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield int(process.stdout.readline())


def sync(cluster, peer, fields, at_rest):
    """CPU and requests, the first watch included."""
    asked, spent, started = requests(cluster), cpu(cluster), time.monotonic()
    with informers(cluster, peer, fields, COPIES, USUAL_WATCH[peer]) as held:
        spent = cpu(cluster) - spent - at_rest * (time.monotonic() - started)
    time.sleep(1)
    return held, spent / COPIES, (requests(cluster) - asked) / COPIES


def idle_hour(cluster, peer, fields, at_rest):
    """An idle informer costs only what each new watch does, so short watches are scaled to the usual length."""
    with informers(cluster, peer, fields, COPIES, 1):
        time.sleep(3)
        asked, started = requests(cluster), time.monotonic()
        spent = cpu_a_second(cluster) - at_rest
        asked = (requests(cluster) - asked) / (time.monotonic() - started)
    watches = 3600 / USUAL_WATCH[peer]
    return spent / COPIES * watches, asked / COPIES * watches


def server(report):
    rows, idle = [], {}
    for size in (300, 30_000):
        with cluster_with(dataset("pods", size)) as cluster:
            time.sleep(10)
            at_rest = cpu_a_second(cluster)
            for scope, peer in itertools.product(SCOPES, USUAL_WATCH if go_program("idle") else ["labelcache"]):
                held, sync_cpu, sync_requests = sync(cluster, peer, SCOPES[scope], at_rest)
                idle[size, scope, peer], idle_requests = idle_hour(cluster, peer, SCOPES[scope], at_rest)
                costs = duration(sync_cpu), number(sync_requests), duration(idle[size, scope, peer])
                rows.append([f"{size:,}", f"{scope}, {held:,} pods", peer, *costs, number(idle_requests)])
    header = ["pods", "informer", "peer", "sync CPU", "sync requests", "idle hour CPU", "idle hour requests"]
    report.table("What the API server and etcd pay for one informer", header, rows)
    return [
        [
            f"Idle cost to the server at 30,000 pods over that at 300: {scope}",
            report.check(
                f"idle, {scope}", idle[30_000, scope, "labelcache"] / idle[300, scope, "labelcache"], at_most=1.5
            ),
        ]
        for scope in SCOPES
    ]


def large_objects(report):
    def stored(name, size):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "default"}}
        return {f"/registry/secrets/default/{name}": orjson.dumps(secret | {"data": {"text": "eHh4" * size}})}

    with cluster_with(dataset("pods", 300)) as cluster:
        for count in range(2000):
            cluster.put_in_etcd(stored(f"a{count}", 1))
        for count in range(300):
            cluster.put_in_etcd(stored(f"b{count}", 250_000))
        with Peer("labelcache", cluster.kubeconfig(), "secrets") as peer:
            cost = peer.sync()
    assert cost["objects"] == 2300
    return [
        [
            "Sync of 2,000 small objects and then 300 of 1 MB: peak memory",
            report.check("large objects", cost["peak"] / 1e6, at_most=64, unit=" MB"),
        ],
        ["... longest hold on the loop", duration(cost["stall"])],
    ]


async def many_namespaces():
    with cluster_with(dataset("pods", 300)) as cluster:
        async with Cache(kubeconfig=cluster.kubeconfig()) as cache:
            before, started = resident(), time.monotonic()
            await cache.informer("secrets", namespace=[f"n{count}" for count in range(1000)])
            cell = f"{duration(time.monotonic() - started)}, {number((resident() - before) / 1e6)} MB"
    return [["An informer of 1,000 empty namespaces: time to sync, and memory", cell]]


async def ten_waits(report):
    with Replay(dataset("pods", 20_000)) as replay:
        async with Cache(kubeconfig=replay.kubeconfig) as cache:
            pods = await cache.informer("pods")

            def all_failed(found):
                return [pod.field("status.phase") for pod in found].count("Failed") == len(found)

            replay.control("prepare", kind="status", count=4000, marker="waits")
            waits = [asyncio.create_task(pods.wait_for(all_failed, timeout=None)) for _ in range(10)]
            await asyncio.sleep(0)
            spent, started = time.thread_time(), time.monotonic()
            await asyncio.to_thread(replay.control, "release", rate=200)
            share = (time.thread_time() - spent) / (time.monotonic() - started)
            for wait in waits:
                wait.cancel()
    what = "Ten `wait_for` calls that read 20,000 pods, at 200 events a second: share of the loop, ingest included"
    return [[what, report.check("ten waits", 100 * share, at_most=25, unit="%")]]


async def run(report):
    rows = await ten_waits(report) + await many_namespaces()
    rows = await asyncio.to_thread(lambda: server(report) + large_objects(report)) + rows
    report.table("Bounds", ["", "measured (target)"], rows)
