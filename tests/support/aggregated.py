"""An API with the oddities that aggregated APIs are reported to have. It serves one kind, `things`."""

import asyncio
import contextlib
import json

from aiohttp import web


class OddApi:
    def __init__(self, *, versioned=True):
        self.things = {}
        self._versioned = versioned
        self._history = []

    async def __aenter__(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def put(self, name, **labels):
        """Versions look like 12/34, and no object has that of a list."""
        metadata = {"name": name, "uid": name, "labels": labels, "resourceVersion": f"{len(self._history) + 1}/1"}
        self.things[name] = thing = {"kind": "Thing", "apiVersion": "v1", "metadata": metadata, "spec": {}}
        self._history.append({"type": "MODIFIED", "object": thing})
        return thing

    async def _handle(self, request):
        if request.path == "/api/v1":
            entry = {"name": "things", "kind": "Thing", "namespaced": False, "verbs": ["list", "watch"]}
            return web.json_response({"resources": [entry]})
        if "application/json" not in request.headers["Accept"].split(","):
            return web.Response(status=406)
        if "fieldSelector" in request.query:
            return web.Response(status=400)
        if "watch" not in request.query:
            metadata = {"resourceVersion": f"{len(self._history)}/0"} if self._versioned else {}
            return web.json_response({"kind": "ThingList", "metadata": metadata, "items": list(self.things.values())})
        response, sent = web.StreamResponse(), int(request.query["resourceVersion"].partition("/")[0])
        await response.prepare(request)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    news, sent = self._history[sent:], len(self._history)
                    await response.write("".join(f"{json.dumps(each)}\n" for each in news).encode())
                    await asyncio.sleep(0.01)
        return response
