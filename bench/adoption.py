"""The wrapped client, decoding to models, and blocking reads."""

import asyncio
import itertools
from functools import partial
from statistics import median
from time import perf_counter
from types import SimpleNamespace

import kubernetes
import orjson
from kubernetes_asyncio import client, config

from bench.cluster import cluster_with
from bench.datasets import dataset
from bench.measure import duration, timings, typical
from bench.replay import Replay
from labelcache import Cache, Store, blocking


async def median_call(v1, selectors):
    """Each time includes freeing that call's own answer."""
    times = []
    for selector in selectors:
        started = perf_counter()
        await v1.list_pod_for_all_namespaces(label_selector=selector)
        times.append(perf_counter() - started)
    return median(times)


async def wrapped(report, count, target):
    data = dataset("pods", count)
    with cluster_with(data) as cluster:
        async with await config.new_client_from_config(cluster.kubeconfig()) as api, Cache(api) as cache:
            await cache.informer("pods")
            apis = cache.wrap(client.CoreV1Api(api)), client.CoreV1Api(api)
            selectors = [selector for _, selector in data.queries(620)["point"]]
            for selector in selectors[:20]:
                answers = [await v1.list_pod_for_all_namespaces(label_selector=selector) for v1 in apis]
                assert answers[0].items == answers[1].items != []
            ours, theirs = [await median_call(v1, selectors[20:]) for v1 in apis]
    cell = report.check(f"wrap, {count}", theirs / ours, at_least=target)
    return [
        f"Wrapped point query, against a real server with {count:,} pods",
        f"{cell}; {duration(ours)} against {duration(theirs)}",
    ]


def wrapped_official(report, count, target):
    data = dataset("pods", count)
    with cluster_with(data) as cluster:
        api = kubernetes.config.new_client_from_config(cluster.kubeconfig())
        with api, blocking.Cache(api) as cache:
            cache.informer("pods")
            apis = cache.wrap(kubernetes.client.CoreV1Api(api)), kubernetes.client.CoreV1Api(api)
            selectors = [selector for _, selector in data.queries(620)["point"]]
            for selector in selectors[:20]:
                answers = [v1.list_pod_for_all_namespaces(label_selector=selector) for v1 in apis]
                assert answers[0].items == answers[1].items != []

            def call(v1, selector):
                v1.list_pod_for_all_namespaces(label_selector=selector)  # which frees its answer too

            ours, theirs = [median(timings(partial(call, v1, each) for each in selectors[20:])) for v1 in apis]
    cell = report.check(f"wrap, official client, {count}", theirs / ours, at_least=target)
    return [
        f"The same with the official client, {count:,} pods",
        f"{cell}; {duration(ours)} against {duration(theirs)}",
    ]


async def decoding(report):
    pods = list(itertools.islice(dataset("pods", 10_000), 1000))
    responses, cached = [SimpleNamespace(data=orjson.dumps(pod).decode()) for pod in pods], Store(pods).list()
    async with client.ApiClient() as api:
        assert [each.decode(client.V1Pod) for each in cached] == [api.deserialize(each, "V1Pod") for each in responses]
        theirs = typical(partial(api.deserialize, each, "V1Pod") for each in responses)
    ours = typical(partial(each.decode, client.V1Pod) for each in cached)
    cell = report.check("decode", theirs / ours, at_least=5)
    return ["`decode(V1Pod)`, against kubernetes-asyncio's deserializer", f"{cell}; {duration(ours)}"]


async def blocking_reads(report):
    data, times = dataset("pods", 10_000), ([], [])
    with Replay(data) as server, blocking.Cache(kubeconfig=server.kubeconfig) as threaded:
        async with Cache(kubeconfig=server.kubeconfig) as cache:
            informers = await asyncio.to_thread(threaded.informer, "pods"), await cache.informer("pods")
            for seed in range(20):
                pairs = data.queries(200, seed)["point"]
                times[seed % 2].extend(timings(partial(informers[seed % 2].list, text) for _, text in pairs))
    ratio = median(times[0]) / median(times[1])
    return ["Blocking point query, against async", report.check("blocking", ratio, at_most=1.2)]


async def run(report):
    rows = [await wrapped(report, 10_000, 20), await wrapped(report, 1000, 5)]
    rows.append(await asyncio.to_thread(wrapped_official, report, 10_000, 10))
    rows += [await decoding(report), await blocking_reads(report)]
    report.table("Adoption", ["", "measured (target)"], rows)
