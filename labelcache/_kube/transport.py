"""HTTP, and nothing else. Whatever fails here is raised as a Fault."""

from __future__ import annotations

import asyncio
import copy
import io
import re
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from functools import lru_cache
from typing import Any

import aiohttp
from kubernetes_asyncio.client import ApiClient

from labelcache._kube.credentials import Credentials
from labelcache._kube.faults import Fault, network_fault, status_fault

JSON = "application/json"

_MAX_ERROR_BYTES = 64 * 1024
_RENEWAL_PATIENCE = 60


class TimedBody:
    """A body that has `allowed` seconds, and after that may go on while it is never silent for `silence`."""

    def __init__(self, content: aiohttp.StreamReader, allowed: float, silence: float) -> None:
        self._content = content
        self._silence = silence
        self._loop = asyncio.get_running_loop()
        self._heard = self._loop.time()
        self._timer = self._loop.call_later(allowed, self._check)  # far cheaper than a timeout on each read

    async def read(self) -> bytes:
        chunk = await self._content.readany()
        self._heard = self._loop.time()
        return chunk

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        left = self._heard + self._silence - self._loop.time()
        if left > 0:
            self._timer = self._loop.call_later(left, self._check)
        else:
            self._content.set_exception(TimeoutError())


class Transport:
    """Has a connection pool of its own, without a limit: watches would use up the 100 of a caller's client."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._client: Any = None
        self._requests: Counter[Any] = Counter()  # by client; a replaced one is closed with its last request
        self._connecting = asyncio.Lock()
        self._closed = False
        self.host = ""

    async def open(self) -> None:
        await self._replace(None)
        self._credentials.check()

    async def close(self) -> None:
        async with self._connecting:
            self._closed = True
            clients, self._client = {self._client, *self._requests} - {None}, None
            for client in clients:
                await client.close()

    def is_for(self, client: Any) -> bool:
        """Whether an ApiClient talks to this server, and impersonates whom this does."""
        same_user = _impersonation(client.default_headers) == _impersonation(self._credentials.headers())
        return same_user and _address(client.configuration.host) == self.host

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
            with closing(TimedBody(content, patience, patience)) as body:
                while chunk := await body.read():
                    buffer.write(chunk)
        return buffer.getbuffer()[: buffer.tell()]

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], *, patience: float, accept: str = JSON
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """`patience` is for the headers; the reader times the body."""
        for renewed in (False, True):
            client = self._client
            if client is None:
                raise Fault("client_closed", "the cache is closed")
            self._requests[client] += 1
            try:
                try:
                    response = await self._request(client, path, query, patience, accept)
                except Fault as fault:
                    if renewed or fault.reason not in ("unauthorized", "tls"):
                        raise
                    await self._replace(client)
                    continue
                try:
                    yield response.content
                    return
                except (aiohttp.ClientError, OSError) as error:
                    raise network_fault(error, self.host) from None
                finally:
                    response.close()
            finally:
                self._requests[client] -= 1
                await self._close_if_unused(client)

    async def _request(
        self, client: Any, path: str, query: Mapping[str, str], patience: float, accept: str
    ) -> aiohttp.ClientResponse:
        self._credentials.check()
        headers = {"User-Agent": "labelcache", **self._credentials.headers(), "Accept": accept}
        try:
            async with asyncio.timeout(patience):
                response: aiohttp.ClientResponse = await client.call_api(
                    path,
                    "GET",
                    query_params=[(name, value) for name, value in query.items() if value],
                    header_params=headers,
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
            raise network_fault(error, self.host) from None
        token = response.request_info.headers.get("Authorization", "").rpartition(" ")[2]
        fault = status_fault(body, response.status, response.headers.get("Retry-After", ""), token)
        if fault.reason == "unauthorized":
            fault = Fault(fault.reason, f"{fault}: {self._credentials.advice}")
        raise fault

    async def _replace(self, refused: Any) -> None:
        """Connect with freshly loaded credentials, once, however many requests were refused the old ones."""
        async with self._connecting:
            if self._client is not refused or self._closed:
                return
            again = refused is not None
            try:
                async with asyncio.timeout(_RENEWAL_PATIENCE if again else None):  # a first login may be interactive
                    configuration = await self._credentials.load(again=again)
            except TimeoutError:
                raise Fault("configuration", "renewing the credentials did not finish in time") from None
            host = _address(configuration.host)
            if self.host and host != self.host:
                raise Fault("configuration", f"the configuration now points at {host}, not {self.host}; restart")
            unlimited = copy.copy(configuration)
            unlimited.connection_pool_maxsize = 0
            try:
                client: Any = ApiClient(unlimited)
            except OSError as error:
                raise Fault("configuration", f"cannot load the certificates in use ({error.strerror})") from None
            client.default_headers = {}
            client.configuration = configuration  # so that a token that its owner changes takes effect
            self._client, self.host = client, host

    async def _close_if_unused(self, client: Any) -> None:
        if client is not self._client and not self._requests[client]:
            del self._requests[client]
            await client.close()


@lru_cache(maxsize=64)
def _address(host: str) -> str:
    """Without a password, so that it can be shown."""
    return re.sub("//[^/]*@", "//", host).rstrip("/").removesuffix(":443")


def _impersonation(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if name.lower().startswith("impersonate-")}
