"""Syncing over HTTP, relisting, and memory under churn."""

import asyncio
import itertools

from bench.datasets import dataset
from bench.measure import duration, resident
from bench.peers import measurements
from bench.peers.driver import Peer
from bench.replay import Replay
from labelcache import Store


def sync(report):
    data = dataset("pods", 50_000, shuffled=True)
    costs = {}
    with Replay(data) as server:
        for name in ("labelcache", "dicts"):
            with Peer(name, server.kubeconfig) as peer:
                costs[name] = peer.sync()
                assert costs[name]["objects"] == data.count
    ours, theirs = costs.values()
    per_pod = f"{duration(ours['cpu'] / data.count)} against {duration(theirs['cpu'] / data.count)} a pod"
    share = report.check("sync CPU", ours["cpu"] / theirs["cpu"], at_most=0.25)
    memory = report.check("sync memory", ours["memory"] / data.count / 1000, at_most=2.8, unit=" KB")
    return [
        ["Sync of 50,000 pods: CPU, against orjson dicts", f"{share}; {per_pod}"],
        ["... resident memory a pod", memory],
        ["... longest hold on the loop", report.check("sync stall", ours["stall"] * 1000, at_most=20, unit=" ms")],
    ]


def relist(report):
    data = dataset("pods", 100_000, shuffled=True)
    with Replay(data) as server, Peer("labelcache", server.kubeconfig) as peer:
        steady = peer.sync()["memory"]
        cost = measurements.relist(server, peer)
        list(measurements.bursts(server, peer, data, 10_000))
        differing = measurements.relist(server, peer, keeping=75_000)
    stalls = [
        report.check(f"relist stall, {what}", each["stall"] * 1000, at_most=20, unit=" ms")
        for what, each in (("unchanged", cost), ("changed", differing))
    ]
    return [
        ["Relist of 100,000 unchanged pods: longest hold on the loop", stalls[0]],
        ["... peak over steady memory", report.check("relist memory", cost["peak"] / steady, at_most=1.5)],
        ["The same hold, when 25,000 have gone and 14,000 have changed", stalls[1]],
    ]


def churn(report):
    pods = list(itertools.islice(dataset("pods", 50_000, shuffled=True), 10_000))
    labels = [pod["metadata"]["labels"] for pod in pods]
    before, store, memory = resident(), Store(pods), []
    for turn in range(30):
        for number, (pod, original) in enumerate(zip(pods, labels, strict=True)):
            metadata = pod["metadata"]
            store.delete(metadata["name"], namespace=metadata["namespace"])
            metadata["name"] = f"pod-{turn}-{number}"
            store.upsert(
                pod | {"metadata": metadata | {"labels": {f"{k}{turn}": f"{v}{turn}" for k, v in original.items()}}}
            )
            store.list(f"app{turn}={original['app']}{turn},!k{number}")
        memory.append(resident() - before)
    growth = report.check("memory under churn", memory[-1] / memory[4], at_most=1.1)
    return [["Memory after replacing every object, label and selector 30 times, over 5 times", growth]]


async def run(report):
    rows = await asyncio.to_thread(lambda: [*sync(report), *relist(report), *churn(report)])
    report.table("Ingest", ["", "measured (target)"], rows)
