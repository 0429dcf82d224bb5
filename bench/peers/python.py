"""One Python peer, in a process of its own. See bench/peers/driver.py for the conversation."""

import asyncio
import json
import re
import sys
from functools import cached_property, partial
from time import perf_counter, process_time

import orjson

from bench import addresses
from bench.measure import StallMeter, resident
from bench.scan import ON_MODELS, comprehension


class LabelCache:
    async def prepare(self, kubeconfig):
        from labelcache import Cache

        self.cache = await Cache(kubeconfig=kubeconfig).__aenter__()

    async def sync(self, resource, **options):
        self.informer = await self.cache.informer(resource, timeout=None, **options)
        return len(self.informer)

    def query(self, namespace, selector):
        return partial(self.informer.list, selector, namespace=namespace)

    @cached_property
    def typed(self):
        return self.informer.typed(addresses.Pod)

    def query_and_read(self, namespace, selector):
        typed = self.typed
        return lambda: addresses.from_attributes(typed.list(selector, namespace=namespace))

    def annotations(self, key):
        return self.informer.get(key).annotations


class ListCalls:
    """No cache: the server filters, and kubernetes-asyncio makes models."""

    async def prepare(self, kubeconfig):
        from kubernetes_asyncio import client, config

        self.client = await config.new_client_from_config(kubeconfig)
        self.api = client.CoreV1Api(self.client)

    async def sync(self, resource):
        return 0

    def query(self, namespace, selector):
        async def call():
            if namespace:
                return (await self.api.list_namespaced_pod(namespace, label_selector=selector)).items
            return (await self.api.list_pod_for_all_namespaces(label_selector=selector)).items

        return call


class Dicts(ListCalls):
    """A hand-written informer that keeps orjson's dicts, and filters with a comprehension."""

    async def sync(self, resource):
        self.objects, token = {}, ""
        while True:
            page = orjson.loads(await (await self.get(resource, {"limit": 500, "continue": token})).read())
            for obj in page["items"]:
                self.keep(obj)
            if not (token := page["metadata"].get("continue")):
                break
        self.watching = asyncio.create_task(self.watch(resource, page["metadata"]["resourceVersion"]))
        return len(self.objects)

    async def watch(self, resource, version):
        response = await self.get(resource, {"watch": "true", "resourceVersion": version})
        async for line in response.content:
            event = orjson.loads(line)
            (self.drop if event["type"] == "DELETED" else self.keep)(event["object"])

    def get(self, resource, query):
        query = [(name, value) for name, value in query.items() if value]
        options = {"auth_settings": ["BearerToken"], "_preload_content": False, "_request_timeout": 3600}
        return self.client.call_api(f"/api/v1/{resource}", "GET", query_params=query, **options)

    def keep(self, obj):
        self.objects[f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"] = obj

    def drop(self, obj):
        return self.objects.pop(f"{obj['metadata']['namespace']}/{obj['metadata']['name']}")

    def query(self, namespace, selector):
        return partial(comprehension(namespace, selector), self.objects.values())

    def query_and_read(self, namespace, selector):
        select = self.query(namespace, selector)
        return lambda: addresses.from_dicts(select())

    def annotations(self, key):
        return self.objects[key]["metadata"]["annotations"]


class Download(Dicts):
    """The floor for a sync: it takes the same pages, and looks only for the next one's token."""

    async def sync(self, resource):
        token = ""
        while True:
            page = await (await self.get(resource, {"limit": 500, "continue": token})).read()
            if not (found := re.search(rb'"continue":"([^"]+)"', page[:2000])):
                return
            token = found[1].decode()


class IndexedDicts(Dicts):
    """The same with a dict on the label `app`: the floor for a point query."""

    def __init__(self):
        self.by_app = {}

    def keep(self, obj):
        metadata = obj["metadata"]
        key = f"{metadata['namespace']}/{metadata['name']}"
        if old := self.objects.get(key):
            del self.by_app[old["metadata"]["labels"]["app"]][key]
        self.objects[key] = self.by_app.setdefault(metadata["labels"]["app"], {})[key] = obj

    def drop(self, obj):
        metadata = super().drop(obj)["metadata"]
        del self.by_app[metadata["labels"]["app"]][f"{metadata['namespace']}/{metadata['name']}"]

    def query(self, namespace, selector):
        terms = selector.strip().split(",")
        app = next((term[4:] for term in terms if term.startswith("app=")), None)
        if app is None:
            return super().query(namespace, selector)
        if len(terms) == 1:
            return lambda: list(self.by_app.get(app, {}).values())
        scan = comprehension(namespace, selector)
        return lambda: scan(self.by_app.get(app, {}).values())


class Official:
    """The official client's SharedInformer, with a filter."""

    async def prepare(self, kubeconfig):
        from kubernetes import client, config
        from kubernetes.informer import SharedInformer

        api = client.CoreV1Api(config.new_client_from_config(kubeconfig))
        self.informers = {
            "pods": SharedInformer(api.list_pod_for_all_namespaces),
            "secrets": SharedInformer(api.list_secret_for_all_namespaces),
        }

    async def sync(self, resource):
        self.informer = self.informers[resource]
        self.informer.start()
        while self.informer._resource_version is None:  # it has no public way to tell
            await asyncio.sleep(0.02)
        return len(self.informer.cache.list_keys())

    def query(self, namespace, selector):
        scan = comprehension(namespace, selector, ON_MODELS)
        return lambda: scan(self.informer.cache.list())

    def query_and_read(self, namespace, selector):
        select = self.query(namespace, selector)
        return lambda: addresses.from_attributes(select())

    def annotations(self, key):
        return self.informer.cache.get_by_key(key).metadata.annotations


PEERS = {
    "labelcache": LabelCache,
    "list calls": ListCalls,
    "download only": Download,
    "dicts": Dicts,
    "dicts + index": IndexedDicts,
    "official informer": Official,
}


def peak_memory(reset=False):
    if reset:
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) * 1024 for line in file if line.startswith("VmHWM"))


async def run_queries(peer, queries, budget, pause, read):
    results = {}
    for kind, pairs in queries.items():
        times, sizes, deadline = [], [], perf_counter() + budget
        for pair in pairs:
            call = (peer.query_and_read if read else peer.query)(*pair)
            awaited = asyncio.iscoroutinefunction(call)
            started = perf_counter()
            size = len(await call() if awaited else call())
            times.append(perf_counter() - started)
            sizes.append(size)
            if pause:
                await asyncio.sleep(pause)
            if perf_counter() > deadline:
                break
        results[kind] = {"times": times, "sizes": sizes}
    return results


async def main(stalls, name, kubeconfig, resource):
    peer = PEERS[name]()
    await peer.prepare(kubeconfig)
    orders = asyncio.StreamReader(limit=2**28)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    before = resident()
    while line := await orders.readline():
        order, answer = json.loads(line), {}
        if order["do"] == "begin":
            peak_memory(reset=True)
            await stalls.reset()
            cpu, wall = process_time(), perf_counter()
        elif order["do"] == "query":
            answer = await run_queries(peer, order["queries"], order["budget"], order["pause"], order["read"])
        elif order["do"] == "uids":
            answer = [each.uid for each in peer.informer.list()]
        else:
            if order["do"] == "sync":
                answer["objects"] = await peer.sync(resource, **order.get("options", {}))
            while order["do"] == "await" and peer.annotations(order["key"]).get("marker") != order["marker"]:
                await asyncio.sleep(0.02)
            await asyncio.sleep(0)
            answer |= {"cpu": process_time() - cpu, "wall": perf_counter() - wall, "stall": stalls.longest}
            answer |= {"peak": peak_memory() - before, "memory": resident() - before}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    meter = StallMeter()
    asyncio.SelectorEventLoop(meter).run_until_complete(main(meter, *sys.argv[1:]))
