"""An API server that plays a dataset back as fast as it is read. It runs as a process of its own.

It serves lists and watches of one resource, and takes orders under /control.
"""

import asyncio
import contextlib
import itertools
import mmap
import random
import subprocess
import sys
import time
import urllib.request

import orjson
from aiohttp import web

LIST_VERSION = 10_000_000


def changes(objects, kind, count, marker):
    """Events that change status, labels, or a mix of those with arrivals and departures.

    The last is about the first object, and annotates it with `marker`.
    """
    rng, added = random.Random(marker), []
    for number in range(1, count + 1):
        obj = orjson.loads(objects[0 if number == count else rng.randrange(1, len(objects))])
        change = rng.choices(["status", "labels", "add"], [6, 2, 2])[0] if kind == "mixed" else kind
        if number == count:
            obj["metadata"]["annotations"]["marker"] = marker
        elif change == "add":
            if len(added) > 500:
                yield "DELETED", added.pop(0)
            else:
                obj["metadata"]["name"] += f"-{marker}-{number}"
                added.append(obj)
                yield "ADDED", obj
            continue
        elif change == "status":
            obj["status"]["containerStatuses"][0]["restartCount"] = number
        else:
            obj["metadata"]["labels"] |= {"team": f"team-{rng.randrange(40)}", "revision": f"r{number % 1000}"}
        yield "MODIFIED", obj


class Lines:
    def __init__(self, path):
        with open(path, "rb") as file:
            self._starts = [0, *itertools.accumulate(map(len, file))]
            self._data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def __len__(self):
        return len(self._starts) - 1

    def __getitem__(self, number):
        return self._data[self._starts[number] : self._starts[number + 1] - 1]


class Server:
    def __init__(self, path):
        self.objects = Lines(path)
        self.kind = orjson.loads(self.objects[0])["kind"]
        self.events = []
        self.released = 0
        self.sent_at = {}  # by resourceVersion, on a clock that processes share
        self.listed = len(self.objects)
        self.expired = False
        self.watching = asyncio.Event()
        self.changed = asyncio.Event()

    async def handle(self, request):
        query = request.query
        if request.path == "/control":
            return await self.control(**query)
        if request.path == "/api/v1":
            entry = {"name": f"{self.kind.lower()}s", "kind": self.kind, "namespaced": True, "verbs": ["watch"]}
            return web.json_response({"resources": [entry]})
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        with contextlib.suppress(TimeoutError, ConnectionError):
            await (self.watch if query.get("watch", "").lower() == "true" else self.list)(response, query)
        return response

    async def list(self, response, query):
        self.expired = self.expired and query.get("limit") == "1"
        start = int(query.get("continue", 0))
        limit = int(query.get("limit", 0)) if query.get("resourceVersion") != "0" else 0
        stop = min(start + (limit or self.listed), self.listed)
        metadata = {"resourceVersion": str(LIST_VERSION + self.released)}
        metadata |= {"continue": str(stop)} if stop < self.listed else {}
        head = orjson.dumps({"kind": f"{self.kind}List", "apiVersion": "v1", "metadata": metadata})
        await response.write(head[:-1] + b',"items":[')
        for first in range(start, stop, 100):
            items = b",".join(self.objects[number] for number in range(first, min(first + 100, stop)))
            await response.write(items if first == start else b"," + items)
        await response.write(b"]}")

    async def watch(self, response, query):
        sent = int(query["resourceVersion"]) - LIST_VERSION
        deadline = asyncio.get_running_loop().time() + int(query.get("timeoutSeconds", 3600))
        while not self.expired:
            self.watching.set()
            if sent < self.released:
                self.sent_at[LIST_VERSION + sent + 1] = time.monotonic()
                await response.write(self.events[sent])  # one chunk an event, as from a real server
                sent += 1
            else:
                async with asyncio.timeout_at(deadline):
                    await self.changed.wait()
        await response.write(b'{"type":"ERROR","object":{"kind":"Status","code":410}}\n')

    async def control(self, do, kind="", count="0", marker="", rate="0"):
        if do == "times":
            return web.json_response(self.sent_at)
        if do == "reset":
            self.events, self.released = [], 0
        elif do == "expire":
            self.expired, self.listed = True, int(count) or self.listed
            self.watching.clear()
            self.wake()
            await self.watching.wait()  # the client has listed again
        elif do == "prepare":
            for event, obj in changes(self.objects, kind, int(count), marker):
                obj["metadata"]["resourceVersion"] = str(LIST_VERSION + len(self.events) + 1)
                self.events.append(orjson.dumps({"type": event, "object": obj}) + b"\n")
        elif do == "release":
            clock, first = asyncio.get_running_loop().time, self.released
            started = clock()
            while int(rate) and self.released < len(self.events):
                await asyncio.sleep(0.001)
                self.released = min(len(self.events), first + int((clock() - started) * int(rate)))
                self.wake()
            self.released = len(self.events)
        self.wake()
        return web.Response()

    def wake(self):
        self.changed.set()
        self.changed.clear()


class Replay:
    """The handle on a running server."""

    def __init__(self, data):
        self._process = subprocess.Popen([sys.executable, "-m", "bench.replay", data.path], stdout=subprocess.PIPE)
        self.url = f"http://127.0.0.1:{int(self._process.stdout.readline())}"
        self.kubeconfig = f"{data.path}.kubeconfig"
        config = {
            "current-context": "replay",
            "clusters": [{"name": "replay", "cluster": {"server": self.url}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
        }
        with open(self.kubeconfig, "wb") as file:
            file.write(orjson.dumps(config))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def control(self, do, **arguments):
        query = "&".join(f"{name}={value}" for name, value in {"do": do, **arguments}.items())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/control?{query}") as answer:
            return answer.read()


async def main():
    runner = web.ServerRunner(web.Server(Server(sys.argv[1]).handle, access_log=None, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main())
