"""HTTP, and nothing else. Whatever fails here is raised as a Fault."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from typing import Any

import aiohttp
from multidict import CIMultiDict

from labelcache._kube.body import Body
from labelcache._kube.endpoint import Client, Endpoint
from labelcache._kube.faults import Fault, network_fault, status_fault
from labelcache._kube.login import Login
from labelcache._kube.server_warnings import ServerWarnings

JSON = "application/json"

_MAX_ERROR_BYTES = 64 * 1024


class Channel:
    """Sends one request at a time, all on one connection while that lasts, and so to one server behind a balancer."""

    def __init__(self, login: Login, warnings: ServerWarnings) -> None:
        self._login = login
        self._warnings = warnings
        self._endpoint: Endpoint | None = None
        self._path = self._token = ""  # of the latest request
        self._client: Any = None
        self._closed = False
        self.socket: Any = None  # of the response that is being read, unless that had all arrived with its headers
        self.connection: object = None  # stands for the latest response's; None if that did not keep it open

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    @asynccontextmanager
    async def get(
        self,
        path: str,
        query: Mapping[str, str],
        *,
        patience: float,
        accept: str = JSON,
        silence: float | None = None,
        due: float | None = None,
    ) -> AsyncIterator[Body]:
        """`patience` is for the headers, and is the `silence` of the Body unless that is given."""
        await self._login.renew_if_expired()
        try:
            response = await self._request(path, query, patience, accept)
        except Fault as fault:
            if fault.reason not in ("unauthorized", "tls") or not await self._login.renew(self._endpoint):
                raise
            response = await self._request(path, query, patience, accept)
        if response.headers.get("Connection", "").lower() == "close" or response.version == aiohttp.HttpVersion10:
            self.connection = None
        transport = response.connection and response.connection.transport
        try:
            self.socket = transport and transport.get_extra_info("socket")
            with closing(Body(response, silence=silence or patience, due=due)) as body:
                yield body
        except (aiohttp.ClientError, OSError) as error:
            assert self._endpoint
            raise network_fault(error, self._endpoint) from None
        finally:
            self.socket = None
            _finish(response)

    def fault_in(self, status: bytes, code: int = 0, retry_after: str = "") -> Fault:
        """From a Status that came in answer to the latest request."""
        return status_fault(status, code, retry_after, self._token, is_secret=self._path.endswith("/secrets"))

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
        client, endpoint = await self._connect()
        try:
            async with asyncio.timeout(patience):
                headers = CIMultiDict({"User-Agent": "labelcache", "Accept": accept, "Accept-Encoding": "gzip"})
                headers.update(await credentials.headers())
                self._path, self._token = path, headers.get("Authorization", "").rpartition(" ")[2]
                response: aiohttp.ClientResponse = await client.request(
                    "GET",
                    endpoint.server + path,
                    query_params=[(name, value) for name, value in query.items() if value],
                    headers=headers,
                    _preload_content=False,
                    _request_timeout=aiohttp.ClientTimeout(),
                )
                self._warnings.log(response.headers.getall("Warning", ()), self._token)
                if response.status == 200:
                    return response
                with closing(response), closing(Body(response, silence=patience, due=None)) as body:
                    status = await body.read_up_to(_MAX_ERROR_BYTES)
        except Fault:
            raise
        except Exception as error:
            raise network_fault(error, endpoint) from None
        fault = self.fault_in(status, response.status, response.headers.get("Retry-After", ""))
        if fault.reason == "unauthorized" or (fault.reason == "forbidden" and credentials.withheld):
            fault = Fault(fault.reason, f"{fault}: {credentials.advice}")
        raise fault

    async def _connect(self) -> tuple[Any, Endpoint]:
        if self._endpoint is not self._login.endpoint:  # the credentials have been renewed
            await self.disconnect()
        endpoint = self._login.endpoint
        if self._closed or endpoint is None:
            raise Fault("client_closed", "the cache is closed")
        if self._client is None:
            trace = aiohttp.TraceConfig()
            trace.on_connection_create_end.append(self._note_new_connection)
            self._client, self._endpoint = Client(endpoint, trace), endpoint
        return self._client, endpoint

    async def _note_new_connection(self, *_: object) -> None:
        self.connection = object()


def _finish(response: aiohttp.ClientResponse) -> None:
    """A connection whose response has ended is back in the pool by now. Any other is of no more use."""
    if response.connection and response.connection.transport:
        response.connection.transport.abort()  # a polite end of TLS would keep its descriptor for up to 30 s
    response.close()
