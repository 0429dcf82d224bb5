"""Every call that users make, async and blocking, on small, large and varied caches, beside the plain way on dicts."""

import asyncio
import inspect
from collections import Counter, defaultdict
from functools import partial
from time import perf_counter

from prometheus_client import generate_latest

from bench import addresses
from bench.datasets import dataset
from bench.measure import duration, each
from bench.replay import LIST_VERSION, Replay
from bench.scan import comprehension
from labelcache import Cache, Selector, Store, blocking, parse_quantity

CPU = "spec.containers[*].resources.requests.cpu"
CACHES = [("pods", 100), ("pods", 100_000), ("varied", 100_000)]
SERVICE = {"kind": "Service", "metadata": {"name": "s", "namespace": "shared"}, "spec": {"selector": {"app": "app-1"}}}


def reads(pods, plain, dicts):
    """What to time: a title, our call, and the plain way on dicts where there is one. `plain` is one of the pods."""
    pod = pods.get(f"{plain['metadata']['namespace']}/{plain['metadata']['name']}")
    by_key = {f"{p['metadata']['namespace']}/{p['metadata']['name']}": p for p in dicts}
    node, owner = plain["spec"]["nodeName"], plain["metadata"]["ownerReferences"][0]["uid"]
    service, app = Store([SERVICE]).list()[0], partial(comprehension(None, "app=app-1"), dicts)
    view, typed, mapping = pods.view("env=prod", sums={"cpu": CPU}), pods.typed(addresses.Pod), pods.by_key
    child = {
        "metadata": {"namespace": pod.namespace, "ownerReferences": [{"kind": "Pod", "name": pod.name, "uid": pod.uid}]}
    }
    two = ["team-1", "team-2"]

    def requested():
        prod = [p for p in dicts if p["metadata"]["labels"].get("env") == "prod"]
        return sum(parse_quantity(c["resources"]["requests"]["cpu"]) for p in prod for c in p["spec"]["containers"])

    yield "`get`", lambda: pods.get(pod.key), lambda: by_key.get(pod.key)
    yield "`by_key[key]`", lambda: mapping[pod.key], lambda: by_key[pod.key]
    yield "a loop over `by_key.values()`", lambda: [*mapping.values()], lambda: [*by_key.values()]
    yield (
        "a loop over `by_key.items()`",
        lambda: [k for k, _ in mapping.items()],
        lambda: [k for k, _ in by_key.items()],
    )
    yield "`list()` of everything", pods.list, lambda: list(by_key.values())
    yield (
        "... and a label of each",
        lambda: [p.labels["env"] for p in pods.list()],
        lambda: [p["metadata"]["labels"]["env"] for p in dicts],
    )
    yield "`list` by a dict", lambda: pods.list({"app": "app-1"}), app
    yield "`list(Selector.of(service))`", lambda: pods.list(Selector.of(service)), app
    yield "... of a manifest, in any namespace", lambda: pods.list(Selector.of(SERVICE, any_namespace=True)), app
    yield (
        "`list` in two namespaces",
        lambda: pods.list(namespace=two),
        lambda: [p for p in dicts if p["metadata"]["namespace"] in two],
    )
    yield (
        "`list` by name",
        lambda: pods.list(fields={"metadata.name": pod.name}),
        lambda: [p for p in dicts if p["metadata"]["name"] == pod.name],
    )
    yield (
        "`list` by field",
        lambda: pods.list(fields={"spec.nodeName": node}),
        lambda: [p for p in dicts if p["spec"]["nodeName"] == node],
    )
    yield (
        "`list` by owner",
        lambda: pods.list(owner=owner),
        lambda: [p for p in dicts if p["metadata"]["ownerReferences"][0]["uid"] == owner],
    )
    yield "`owning`", lambda: pods.owning(child), None
    yield (
        "`count_by` a label",
        lambda: pods.count_by("team"),
        lambda: Counter([p["metadata"]["labels"]["team"] for p in dicts]),
    )
    yield (
        "`count_by` a path",
        lambda: pods.count_by("status.phase"),
        lambda: Counter([p["status"]["phase"] for p in dicts]),
    )
    yield "`view`, opened and closed", lambda: pods.view("app=app-1").close(), None
    yield "`view.sum`", lambda: view.sum("cpu"), requested
    yield "`typed.get`", lambda: typed.get(pod.key), lambda: by_key.get(pod.key)
    yield "`typed.list`", lambda: typed.list("app=app-1"), app
    yield "A scrape", generate_latest, None


def on_one_object(plain):
    store, flip = Store([plain]), [plain, plain | {"status": {}}]
    (pod,), services = store.list(), Store([SERVICE])
    yield '`pod["status"]["phase"]`', lambda: pod["status"]["phase"], lambda: plain["status"]["phase"]
    yield '`pod["metadata"]["name"]`', lambda: pod["metadata"]["name"], lambda: plain["metadata"]["name"]
    yield '`pod.field("status.phase")`', lambda: pod.field("status.phase"), lambda: plain["status"]["phase"]
    yield "`pod.kind`", lambda: pod.kind, lambda: plain["kind"]
    yield "`pod.annotations`", lambda: pod.annotations, lambda: plain["metadata"]["annotations"]
    yield "`pod.to_dict()`", pod.to_dict, None
    yield "`pod.decode` into a Struct", partial(pod.decode, addresses.Pod), None
    yield "`selecting`", partial(services.selecting, pod), None
    yield "`Store.upsert`", lambda: store.upsert(flip.reverse() or flip[0]), None


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def waits(cache, pods, plain):
    """Each is over at once, so this is its overhead."""
    written = plain | {"metadata": plain["metadata"] | {"resourceVersion": str(LIST_VERSION)}}

    async def replay():
        events = pods.events("app=app-1")
        await settled(events.__aenter__() if isinstance(cache, Cache) else events.__enter__())
        assert list(iter(events.take, None))
        events.close()

    async def share():
        await settled((await settled(cache.informer("pods"))).close())

    for title, call in (
        ("`healthy`", lambda: cache.healthy),
        ("`wait_for_health`", cache.wait_for_health),
        ("`wait_for`", partial(pods.wait_for, bool, "app=app-1")),
        ("`wait_for_write`", partial(pods.wait_for_write, written)),
        ("`events`, opened, replayed and closed", replay),
        ("`informer` that shares a watch, and `close`", share),
        ("`resolve`", partial(cache.resolve, "pods")),
    ):
        started = perf_counter()
        for _ in range(200):
            await settled(call())
        yield title, (perf_counter() - started) / 200


async def column(kind, kubeconfig, plain, dicts):
    """Times by title: ours, and the plain way's."""
    cache = kind(kubeconfig=kubeconfig, max_staleness=None)
    pods = await settled(cache.informer("pods", timeout=None))
    times = {title: (seconds, None) async for title, seconds in waits(cache, pods, plain)}
    for title, ours, theirs in (*reads(pods, plain, dicts), *on_one_object(plain)):
        times[title] = each(ours), each(theirs) if theirs and dicts else None
        await asyncio.sleep(0)
    await settled(cache.close())
    return times


async def run(report):
    rows, header = defaultdict(list), [""]
    for name, size in CACHES:
        data = dataset(name, size)
        plain = next(iter(data))
        with Replay(data) as server:
            threaded = await column(blocking.Cache, server.kubeconfig, plain, [])
            # As dicts, the varied pods would take 10 GB.
            times = await column(Cache, server.kubeconfig, plain, list(data) if name == "pods" else [])
        header += [f"{size:,} {name}", *["plain dicts"] * (name == "pods")]
        for title, (ours, theirs) in times.items():
            rows[title].append(f"{duration(ours)} / {duration(threaded[title][0])}")
            rows[title] += [duration(theirs) if theirs else ""] * (name == "pods")
    report.table("Calls: async / blocking", header, [[title, *cells] for title, cells in rows.items()])
