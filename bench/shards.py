"""Four processes that split the pods of one real server between them, beside one that has them all."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

from bench.cluster import cluster_with
from bench.datasets import dataset
from bench.measure import duration, number
from bench.peers.driver import Peer

COUNT = 4
LARGEST_SHARE = 0.28  # a quarter, with room for chance and for what every process needs


def measure(report, data):
    with cluster_with(data) as cluster, contextlib.ExitStack() as stack:
        whole, *peers = [stack.enter_context(Peer("labelcache", cluster.kubeconfig())) for _ in range(COUNT + 1)]
        alone = whole.sync()
        with ThreadPoolExecutor(COUNT) as threads:
            costs = list(threads.map(lambda index: peers[index].sync(shard=(index, COUNT)), range(COUNT)))
        assert sorted(uid for peer in peers for uid in peer.ask("uids")) == sorted(whole.ask("uids"))
    rows = [["no shard", f"{alone['objects']:,}", f"{number(alone['memory'] / 1e6)} MB", "", duration(alone["cpu"])]]
    for index, cost in enumerate(costs):
        share = report.check(f"memory of shard {index}", cost["memory"] / alone["memory"], at_most=LARGEST_SHARE)
        memory = f"{number(cost['memory'] / 1e6)} MB"
        rows.append([f"{index} of {COUNT}", f"{cost['objects']:,}", memory, share, duration(cost["cpu"])])
    return rows


async def run(report):
    rows = await asyncio.to_thread(measure, report, dataset("pods", 100_000))
    report.table(
        "Shards, on a server that sends each everything", ["shard", "pods", "memory", "share", "sync CPU"], rows
    )
