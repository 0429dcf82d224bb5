"""labelcache alone, from 100,000 to 1,000,000 pods, on replay. It needs 13 GB of temporary disk."""

import asyncio

from bench.datasets import dataset
from bench.measure import duration, number
from bench.peers.driver import Peer
from bench.peers.measurements import OURS, bursts, during_updates, latencies, relist
from bench.replay import Replay

LONGEST_PAUSE = {100_000: 20, 1_000_000: 50}  # in milliseconds


def measure(report, size):
    data = dataset("pods", size)
    with Replay(data) as server, Peer(OURS, server.kubeconfig) as peer:
        cost = peer.sync()
        assert cost["objects"] == size
        stalls = {"sync": cost["stall"], "relist": relist(server, peer)["stall"]}
        quiet = {each["kind"]: each for each in latencies("query", OURS, peer.query(data.queries(1000), budget=2))}
        rates = [each["rate"] for each in bursts(server, peer, data, 30_000)]
        busy = list(during_updates(server, peer, data))
    cells = {
        "sync CPU a pod": duration(cost["cpu"] / size),
        "sync time": duration(cost["wall"]),
        "memory a pod, steady / peak": " / ".join(
            f"{number(cost[name] / size / 1000)} KB" for name in ("memory", "peak")
        ),
        "events per CPU second, status / labels": " / ".join(map(number, rates)),
    }
    for what, stall in stalls.items():
        cell = report.check(f"stall, {what} of {size:,}", stall * 1000, at_most=LONGEST_PAUSE[size], unit=" ms")
        cells[f"longest stall in a {what}"] = cell
    for each in busy:
        both = quiet[each["kind"]], each
        cells[f"{each['kind']}: p50 / p99; during updates"] = "; ".join(
            f"{duration(r['p50'])} / {duration(r['p99'])}" for r in both
        )
    return cells, (quiet["point"]["p50"], cost["cpu"] / size, cost["memory"] / size)


async def run(report):
    (small, before), (large, after) = [await asyncio.to_thread(measure, report, size) for size in LONGEST_PAUSE]
    report.table("Growth", ["", "100,000 pods", "1,000,000 pods"], [[name, small[name], large[name]] for name in small])
    limits = {"Point query": 2, "Sync CPU a pod": 1.3, "Memory a pod": 1.3}
    rows = [
        [name, report.check(f"growth, {name}", new / old, at_most=limit)]
        for (name, limit), old, new in zip(limits.items(), before, after, strict=True)
    ]
    report.table("At 1,000,000 pods, against 100,000", ["", "measured (target)"], rows)
