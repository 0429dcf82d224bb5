"""HTTP, and nothing else. Whatever fails here is raised as a Fault."""

from __future__ import annotations

import asyncio
import io
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from typing import Any

import aiohttp

from labelcache._kube.faults import Fault, network_fault, status_fault
from labelcache._kube.login import Login, Setup

JSON = "application/json"

_MAX_ERROR_BYTES = 64 * 1024
_IDLE_CHANNELS = 4


class TimedBody:
    """A body that is never silent for `silence` seconds. With `due`, it may be, but must have ended by then."""

    def __init__(self, content: aiohttp.StreamReader, *, silence: float, due: float | None = None) -> None:
        self._content = content
        self._silence = silence
        self._may_go_on = due is None
        self._loop = asyncio.get_running_loop()
        self._heard = self._loop.time()
        self._timer = self._loop.call_later(due or silence, self._check)  # far cheaper than a timeout on each read

    async def read(self) -> bytes:
        chunk = await self._content.readany()
        self._heard = self._loop.time()
        return chunk

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        if self._content.is_eof():  # it has all arrived, and only this event loop is late
            return
        left = self._heard + self._silence - self._loop.time()
        if left <= 0:
            self._content.set_exception(TimeoutError())
        elif self._may_go_on:
            self._timer = self._loop.call_later(left, self._check)
        else:
            self._content.set_exception(Fault("behind", "changes arrive more slowly than they are made"))


class Channel:
    """Sends one request at a time, all on one connection while that lasts, and so to one server behind a balancer."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self._setup: Setup | None = None
        self._client: Any = None
        self._closed = False
        self.connection: object = None  # stands for the latest response's; None if that did not keep it open

    async def get(
        self,
        path: str,
        query: Mapping[str, str],
        *,
        patience: float,
        accept: str = JSON,
        into: io.BytesIO | None = None,
    ) -> memoryview:
        """A whole response. `patience` is the longest silence to put up with.

        Reading page after page `into` one buffer spares the kernel from mapping megabytes afresh for each.
        """
        buffer = into or io.BytesIO()
        buffer.seek(0)
        async with self.stream(path, query, patience=patience, accept=accept) as content:
            with closing(TimedBody(content, silence=patience)) as body:
                while chunk := await body.read():
                    buffer.write(chunk)
        return buffer.getbuffer()[: buffer.tell()]

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], *, patience: float, accept: str = JSON
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """`patience` is for the headers; the reader times the body."""
        try:
            response = await self._request(path, query, patience, accept)
        except Fault as fault:
            if fault.reason not in ("unauthorized", "tls"):
                raise
            await self._login.replace(self._setup)
            response = await self._request(path, query, patience, accept)
        if response.headers.get("Connection", "").lower() == "close" or response.version == aiohttp.HttpVersion10:
            self.connection = None
        try:
            yield response.content
        except (aiohttp.ClientError, OSError) as error:
            raise network_fault(error, self._login.host) from None
        finally:
            response.close()  # a connection whose response has ended is back in the pool by now

    async def disconnect(self) -> None:
        """The next request makes a new connection."""
        client, self._client = self._client, None
        if client:
            await client.close()

    async def close(self) -> None:
        self._closed = True
        await self.disconnect()

    async def _request(
        self, path: str, query: Mapping[str, str], patience: float, accept: str
    ) -> aiohttp.ClientResponse:
        credentials = self._login.credentials
        credentials.check()
        client = await self._connect()
        try:
            async with asyncio.timeout(patience):
                response: aiohttp.ClientResponse = await client.call_api(
                    path,
                    "GET",
                    query_params=[(name, value) for name, value in query.items() if value],
                    header_params={"User-Agent": "labelcache", **credentials.headers(), "Accept": accept},
                    auth_settings=["BearerToken"],
                    _preload_content=False,
                    _request_timeout=aiohttp.ClientTimeout(),
                )
                if response.status == 200:
                    return response
                async with response:
                    body = b""
                    while len(body) < _MAX_ERROR_BYTES and (more := await response.content.read(_MAX_ERROR_BYTES)):
                        body += more
        except Exception as error:
            raise network_fault(error, self._login.host) from None
        token = response.request_info.headers.get("Authorization", "").rpartition(" ")[2]
        fault = status_fault(body, response.status, response.headers.get("Retry-After", ""), token)
        if fault.reason == "unauthorized":
            fault = Fault(fault.reason, f"{fault}: {credentials.advice}")
        raise fault

    async def _connect(self) -> Any:
        if self._setup is not self._login.setup:  # the credentials have been renewed
            await self.disconnect()
        if self._closed or self._login.setup is None:
            raise Fault("client_closed", "the cache is closed")
        if self._client is None:
            trace = aiohttp.TraceConfig()
            trace.on_connection_create_end.append(self._note_new_connection)
            self._setup = self._login.setup
            self._client = self._setup.new_client(trace)
        return self._client

    async def _note_new_connection(self, *_: object) -> None:
        self.connection = object()


class Transport:
    """Lends out channels. They never use the connections of a caller's client, whose 100 watches would use up."""

    def __init__(self, login: Login) -> None:
        self.login = login
        self._channels: set[Channel] = set()
        self._idle: list[Channel] = []
        self._closed = False

    async def open(self) -> None:
        if not self._closed:
            await self.login.replace(None)
            self.login.credentials.check()

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(channel.close() for channel in self._channels))

    @asynccontextmanager
    async def channel(self) -> AsyncIterator[Channel]:
        if self._closed:
            raise Fault("client_closed", "the cache is closed")
        channel = self._idle.pop() if self._idle else Channel(self.login)
        self._channels.add(channel)
        keep = False
        try:
            yield channel
            keep = len(self._idle) < _IDLE_CHANNELS
        finally:
            if keep:
                self._idle.append(channel)
            else:
                await channel.close()
                self._channels.discard(channel)
