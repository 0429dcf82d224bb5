"""A relay on loopback that passes requests to an API server, and spoils the ones that a test asks it to."""

import asyncio
import itertools
import math
import ssl
import time
import weakref
from dataclasses import dataclass

import aiohttp
from aiohttp import web


@dataclass
class Seen:
    kind: str  # watch, probe, page (a later one of a list), list or other
    at: float
    path: str
    query: dict
    headers: dict


@dataclass
class Rule:
    kinds: tuple
    fault: object
    times: float


def status(code, retry_after=None, **fields):
    """A fault: answer with this status."""
    body = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, **fields}
    retry_after = retry_after or fields.get("details", {}).get("retryAfterSeconds")
    return lambda: web.json_response(
        body, status=code, headers={"Retry-After": str(retry_after)} if retry_after else {}
    )


class Relay:
    """A fault is a function that makes the response, or one of:

    refuse        drop the connection at once
    hang          never send the headers
    go_silent     send the headers, then nothing
    cut, end      break the stream, or end it cleanly
    cut_mid_line, end_mid_line, garble, flood, first_line_only      do that to the next event
    bytes         send this line together with the next event

    Each connection stays with the server that was `upstream` when it began, unless `spread` has been called.
    """

    def __init__(self, upstream, ca=None):
        self.seen = []
        self.rules = []
        self.before_forwarding = None
        self.upstream = upstream
        self.keep_alive = True
        self.ignored_parameters = ()
        self._upstreams = weakref.WeakKeyDictionary()  # by connection
        self._rotation = None
        self._ca = ca
        self._tls = ssl.create_default_context(cafile=ca) if ca else True
        self._watches = set()

    async def __aenter__(self):
        connector = aiohttp.TCPConnector(ssl=self._tls, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        if self._ca:  # a kubeconfig's credentials go only over TLS
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(self._ca, self._ca.removesuffix(".crt") + ".key")
            await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
            self.secure_url = f"https://127.0.0.1:{self._runner.addresses[1][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    def inject(self, kinds, fault, times=1):
        """Spoil the next requests of these kinds."""
        rule = Rule(tuple(kinds.split()), fault, times)
        self.rules.append(rule)
        return rule

    def disturb(self, fault):
        """Spoil the watches that are open now. Returns how many there are."""
        for faults in self._watches:
            faults.put_nowait(fault)
        return len(self._watches)

    async def go_down(self):
        self.inject("watch probe page list other", "refuse", math.inf)
        while self.disturb("cut"):
            await asyncio.sleep(0.005)

    def spread(self, *upstreams):
        """Balance request by request."""
        self._rotation = itertools.cycle(upstreams)

    def heal(self):
        self.rules.clear()

    def requests(self, kind):
        return [each for each in self.seen if each.kind == kind]

    @property
    def open_watches(self):
        return len(self._watches)

    async def _handle(self, request):
        query = dict(request.query)
        kind = "other"
        if "watch" in query or "continue" in query:
            kind = "watch" if "watch" in query else "page"
        elif request.method == "GET" and request.path.count("/") > (2 if request.path.startswith("/api/") else 3):
            kind = "probe" if query.get("limit") == "1" else "list"
        seen = Seen(kind, time.monotonic(), request.path, query, dict(request.headers))
        self.seen.append(seen)
        rule = next((rule for rule in self.rules if kind in rule.kinds and rule.times > 0), None)
        fault = None
        if rule:
            rule.times -= 1
            fault = rule.fault
        if callable(fault):
            return fault()
        if fault == "hang":
            await asyncio.Future()
        faults = asyncio.Queue()
        faults.put_nowait(fault)
        if kind == "watch":
            self._watches.add(faults)
        try:
            if fault != "refuse":
                if self.before_forwarding:
                    await self.before_forwarding(seen)
                return await self._forward(request, faults)
        except (aiohttp.ClientError, OSError):
            pass
        finally:
            self._watches.discard(faults)
        if request.transport:
            request.transport.abort()
        return web.Response()

    async def _forward(self, request, faults):
        headers = {name: request.headers[name] for name in request.headers if name not in ("Host", "Content-Length")}
        server = (
            next(self._rotation) if self._rotation else self._upstreams.setdefault(request.transport, self.upstream)
        )
        target = request.rel_url.without_query_params(*self.ignored_parameters) if self.ignored_parameters else None
        url, body = server + (str(target) if target else request.raw_path), await request.read() or None
        async with self._session.request(request.method, url, headers=headers, data=body) as upstream:
            kept = {
                name: upstream.headers[name] for name in ("Content-Type", "Retry-After") if name in upstream.headers
            }
            response = web.StreamResponse(status=upstream.status, headers=kept)
            if not self.keep_alive:
                response.force_close()
            await response.prepare(request)
            await _pump(upstream.content, response, faults)
            return response


async def _pump(content, response, faults):
    fault, held = None, b""
    reading = told = None
    try:
        while True:
            reading = reading or asyncio.ensure_future(content.readany())
            told = told or asyncio.ensure_future(faults.get())
            await asyncio.wait([told] if fault == "go_silent" else [reading, told], return_when="FIRST_COMPLETED")
            if told.done():
                fault, told = told.result(), None
                if fault == "cut":
                    raise ConnectionResetError
                if fault == "end":
                    return
                continue
            chunk, reading = reading.result(), None
            if not chunk:
                await response.write(held)
                return
            lines, newline, held = (held + chunk).rpartition(b"\n")
            if not newline:
                continue
            if fault in ("cut_mid_line", "end_mid_line"):
                await response.write(lines[: len(lines.partition(b"\n")[0]) // 2])
                await asyncio.sleep(0.02)
                if fault == "cut_mid_line":
                    raise ConnectionResetError
                return
            if fault == "garble":
                lines, fault = lines.replace(b'"metadata":', b'"metadata"', 1), None
            if fault == "first_line_only":
                lines, _, rest = lines.partition(b"\n")
                held, fault = rest + newline + held, "go_silent"
            if isinstance(fault, bytes):
                lines, fault = lines + newline + fault, None
            while fault == "flood":
                await response.write(b"x" * 2**20)
            await response.write(lines + newline)
    finally:
        for task in filter(None, (reading, told)):
            if not task.cancel() and not task.cancelled():
                task.exception()
