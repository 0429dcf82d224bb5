"""Runs the peers, one at a time. Each result is a flat record."""

import sys
import threading
from statistics import median

from bench.cluster import cluster_with, stored
from bench.datasets import dataset
from bench.measure import percentile
from bench.peers.driver import Peer, go_program
from bench.replay import Lines, Replay, changes

OURS, JSON, PROTOBUF, OFFICIAL = "labelcache", "client-go, JSON", "client-go, protobuf", "official informer"
DOWNLOAD, BARE_LOOP = "download only", "dicts"
READ_CLASSES = "conjunction", "broad"
PEERS = [OURS, PROTOBUF, JSON, "dicts + index", "dicts", OFFICIAL, "list calls"]


def available(*without):
    return [name for name in PEERS if name not in without and (go_program() or not name.startswith("client-go"))]


def everything(sizes):
    middle, results = sizes[len(sizes) // 2], []
    for name, size in [*(("pods", size) for size in sizes), ("varied", middle), ("secrets", middle)]:
        data = dataset(name, size)
        with cluster_with(data) as cluster:
            runs = [beside_a_download(cluster, data), on_real_server(cluster, data)]
            if (name, size) == ("pods", middle):
                runs.append(events_from_real_server(cluster, data))
            results += collect(data, runs)
        if name == "pods":
            results += collect(data, [on_replay(data)])
    return results


def collect(data, runs):
    records = []
    for run in runs:
        for record in run:
            if record["what"] == "sync":
                print(f"{data.name} {data.count:,}: {record['peer']}", file=sys.stderr)
            records.append({"data": data.name, "size": data.count, **record})
    return records


def latencies(what, peer, answers):
    for kind, answer in answers.items():
        times = answer["times"]
        spread = {"p50": percentile(times, 0.5), "p99": percentile(times, 0.99), "samples": len(times)}
        yield {"what": what, "peer": peer, "kind": kind, **spread}


def beside_a_download(cluster, data):
    """In turn, and the median of five each, since the server's speed drifts."""
    times = {OURS: [], DOWNLOAD: []}
    for name in list(times) * 5:
        with Peer(name, cluster.kubeconfig(), data.resource) as peer:
            times[name].append(peer.sync()["wall"])
    for name, walls in times.items():
        yield {"what": "pages", "peer": name, "wall": median(walls)}


def on_real_server(cluster, data):
    queries, expected = data.queries(1000) if data.name == "pods" else {}, None
    for name in available(*(() if queries else ("list calls", "dicts + index"))):
        costs = []
        # The median of three, where that is affordable.
        for _ in range(2 if name in (OURS, JSON, PROTOBUF) else 0):
            with Peer(name, cluster.kubeconfig(), data.resource) as peer:
                costs.append(peer.sync())
        with Peer(name, cluster.kubeconfig(), data.resource) as peer:
            costs.append(peer.sync())
            answers = peer.query(queries, budget=2)
            to_read = {kind: queries[kind] for kind in READ_CLASSES if queries and name != "list calls"}
            yield from latencies("read", name, peer.query(to_read, budget=4, read=True))
        if name != "list calls":
            assert all(cost["objects"] == data.count for cost in costs)
            yield {"what": "sync", "peer": name, **sorted(costs, key=lambda cost: cost["cpu"])[len(costs) // 2]}
        expected = expected or answers
        for kind, answer in answers.items():
            assert all(map(int.__eq__, answer["sizes"], expected[kind]["sizes"])), f"{name} disagrees on {kind}"
        yield from latencies("query", name, answers)


def events_from_real_server(cluster, data, count=3000):
    """Events come one at a time here, as fast as etcd takes writes, so each pays for its own wake-up."""
    lines = Lines(data.path)
    for number, name in enumerate(available("list calls", "dicts + index")):
        with Peer(name, cluster.kubeconfig()) as peer:
            peer.sync()
            for kind in ("status", "labels"):
                marker = f"{kind}{number}"
                writes = [stored(data, [obj]) for _, obj in changes(lines, kind, count, marker)]
                peer.ask("begin")
                for write in writes:
                    cluster.put_in_etcd(write)
                cost = peer.ask("await", key=data.keys[0], marker=marker)
                yield {"what": "trickle", "peer": name, "kind": kind, "rate": count / cost["cpu"]}


def on_replay(data):
    with Replay(data) as server:
        for name in available("list calls", PROTOBUF):  # the replay speaks JSON only
            server.control("reset")
            with Peer(name, server.kubeconfig) as peer:
                peer.sync()
                yield from bursts(server, peer, data, 3000 if name == OFFICIAL else 30_000)
                yield from during_updates(server, peer, data)


def during_updates(server, peer, data):
    queries = data.queries(1000, seed=1)
    server.control("prepare", kind="mixed", count=13_000, marker="mixed")
    updates = threading.Thread(target=server.control, args=["release"], kwargs={"rate": 1000})
    updates.start()
    answers = peer.query(queries, budget=1, pause=0.001)
    updates.join()
    return latencies("busy query", peer.name, answers)


def bursts(server, peer, data, count):
    for kind in ("status", "labels"):
        server.control("prepare", kind=kind, count=count, marker=kind)
        peer.ask("begin")
        server.control("release")
        cost = peer.ask("await", key=data.keys[0], marker=kind)
        yield {"what": "burst", "peer": peer.name, "kind": kind, "rate": count / cost["cpu"]}


def relist(server, peer, keeping=0):
    """The cost of a list that the server forces. It undoes every event, and may keep only the first objects."""
    peer.ask("begin")
    server.control("expire", count=keeping)
    return peer.ask("end")
