"""Select and read: the ready addresses of a selection, among 100,000 pods that arrived in random order."""

import asyncio
from functools import partial
from statistics import median
from time import perf_counter

from bench import addresses
from bench.datasets import dataset
from bench.measure import duration, timings, typical
from bench.peers.driver import Peer, go_program
from bench.replay import Replay
from bench.scan import comprehension
from labelcache import Cache

TARGETS = {"conjunction": 100, "broad": 4}
CHANGES_A_SECOND = 1000


def from_typed(pods, namespace, selector):
    return addresses.from_attributes(pods.list(selector, namespace=namespace))


def from_dicts(select, pods):
    return addresses.from_dicts(select(pods))


def in_client_go(server, queries):
    if not go_program():
        return {}
    with Peer("client-go", server.kubeconfig) as peer:
        peer.sync()
        return {kind: median(each["times"]) for kind, each in peer.query(queries, budget=2, read=True).items()}


async def while_changing(server, slim, pairs):
    """The pods that changed since the last read are decoded within each."""
    server.control("prepare", kind="status", count=CHANGES_A_SECOND * 6, marker="last")
    releasing = asyncio.create_task(asyncio.to_thread(server.control, "release", rate=CHANGES_A_SECOND))
    times = []
    for pair in pairs:
        await asyncio.sleep(0.2)
        if releasing.done():
            break
        times += timings([partial(from_typed, slim, *pair)])
    await releasing
    return median(times)


async def run(report):
    data = dataset("pods", 100_000, shuffled=True)
    dicts, queries = list(data), {kind: pairs for kind, pairs in data.queries(200).items() if kind in TARGETS}
    rows, on_dicts = [], {}
    with Replay(data) as server:
        in_go = in_client_go(server, queries)
        async with Cache(kubeconfig=server.kubeconfig, max_staleness=None) as cache:
            slim = (await cache.informer("pods")).typed(addresses.Pod)
            started = perf_counter()
            count = len(slim.list())
            first = (perf_counter() - started) / count
            for kind, target in TARGETS.items():
                pairs = queries[kind]
                assert sorted(from_typed(slim, *pairs[0])) == sorted(from_dicts(comprehension(*pairs[0]), dicts)) != []
                ours = typical(partial(from_typed, slim, *pair) for pair in pairs)
                on_dicts[kind] = typical(partial(from_dicts, comprehension(*pair), dicts) for pair in pairs)
                cell = report.check(f"typed, {kind}", on_dicts[kind] / ours, at_least=target)
                go = f"{duration(in_go[kind])}; {in_go[kind] / ours:.3g}x" if in_go else ""
                rows.append([kind, duration(ours), f"{duration(on_dicts[kind])}; {cell}", go])
            ours = await while_changing(server, slim, queries["broad"])
    cell = report.check("typed, broad, while changing", on_dicts["broad"] / ours, at_least=3)
    rows.append([f"broad, while {CHANGES_A_SECOND:,} pods change a second", duration(ours), cell, ""])
    rows.append(["First read of a pod", report.check("typed, first read", first * 1e6, at_most=10, unit=" µs"), "", ""])
    report.table("Select and read, among 100,000 pods", ["", "`typed`", "plain dicts", "client-go's lister"], rows)
