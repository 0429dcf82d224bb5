"""The list and watch protocol for one resource in one namespace, or in all. It never retries."""

from __future__ import annotations

import asyncio
import builtins
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

import aiohttp
import msgspec

from labelcache.kube.discovery import ResourceType
from labelcache.kube.faults import Fault, parsing
from labelcache.kube.stream import SLICE, Batches
from labelcache.kube.transport import JSON, Transport
from labelcache.objects.codec import Codec, Sections
from labelcache.objects.resource import Resource

GRACE = 3.0  # seconds that the server may overrun a watch's timeout

_METADATA = JSON + ";as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class _ListMetadata(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str
    token: str | None = None


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[Sections] | None
    kind: str = ""


_decode_page = msgspec.json.Decoder(_Page).decode


@dataclass
class Collection:
    transport: Transport
    resource: ResourceType
    namespace: str | None
    labels: str
    fields: str
    codec: Codec
    patience: float
    list_kind: str = ""  # these two say what the server's lists look like
    is_custom: bool = False

    @property
    def filtered(self) -> bool:
        return bool(self.labels or self.fields)

    async def list(self, page_size: int | None) -> AsyncGenerator[tuple[builtins.list[Resource], str], None]:
        """A consistent list, a slice at a time, with its resourceVersion."""
        query = {**self._selectors(), "limit": str(page_size or "")}
        while True:
            page = await self._page(query, self.codec.metadata_only, self.patience)
            items = page.items or []
            for start in range(0, len(items) or 1, SLICE):
                with parsing("a listed object"):
                    resources = self.codec.pack(items[start : start + SLICE], self._stamp())
                yield resources, page.metadata.version
                await asyncio.sleep(0)
            if not page.metadata.token:
                self.list_kind, self.is_custom = page.kind, page.metadata.token == ""  # built-in kinds leave it out
                return
            query["continue"] = page.metadata.token

    async def probe(self, patience: float) -> str:
        """The server's current resourceVersion. It has to ask etcd for that, which a watch does not."""
        try:
            page = await self._page({"limit": "1"}, True, patience)  # a selector could make it read every object
        except Fault as fault:
            if fault.reason != "forbidden" or not self.filtered:
                raise
            page = await self._page({**self._selectors(), "limit": "1"}, True, patience)  # resourceNames in RBAC
        return page.metadata.version

    @asynccontextmanager
    async def watch(self, version: str, seconds: int) -> AsyncIterator[Batches]:
        """The changes after `version`, for `seconds`. A stream that ends sooner, or falls silent, is a Fault."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        query |= {**self._selectors(), "timeoutSeconds": str(seconds)}
        accept = _METADATA.format("") if self.codec.metadata_only else JSON
        path = self.resource.path(self.namespace)
        earliest_end = asyncio.get_running_loop().time() + seconds * 0.9
        async with self.transport.stream(path, query, patience=seconds + GRACE, accept=accept) as content:
            with closing(_TimedBody(content, seconds, earliest_end)) as body:
                yield Batches(body.read, self.codec, self._stamp(), certain=not self.filtered)

    async def _page(self, query: dict[str, str], metadata_only: bool, patience: float) -> _Page:
        accept = f"{_METADATA.format('List')},{JSON}" if metadata_only else JSON
        body = await self.transport.get(self.resource.path(self.namespace), query, patience=patience, accept=accept)
        with parsing("a list"):
            page = _decode_page(body)
        if not page.metadata.version:
            raise Fault("malformed", "a list has no resourceVersion to watch from")
        return page

    def _selectors(self) -> dict[str, str]:
        return {"labelSelector": self.labels, "fieldSelector": self.fields}

    def _stamp(self) -> dict[str, bytes]:
        """Listed items of built-in kinds lack these."""
        encode = msgspec.json.encode
        return {"kind": encode(self.resource.kind), "apiVersion": encode(self.resource.api_version)}


class _TimedBody:
    """A watch's body. Past its time it may go on only while it delivers; one timer sees to that, not one a read."""

    def __init__(self, content: aiohttp.StreamReader, seconds: int, earliest_end: float) -> None:
        self._content = content
        self._earliest_end = earliest_end
        self._loop = asyncio.get_running_loop()
        self._heard = self._loop.time()
        self._timer = self._loop.call_later(seconds + GRACE, self._check_for_silence)

    async def read(self) -> bytes:
        chunk = await self._content.readany()
        self._heard = self._loop.time()
        if not chunk and self._heard < self._earliest_end:  # as when the server drops a slow reader
            raise Fault("disconnected", "the server ended the watch early")
        return chunk

    def close(self) -> None:
        self._timer.cancel()

    def _check_for_silence(self) -> None:
        if self._loop.time() - self._heard >= GRACE:
            self._content.set_exception(TimeoutError())
        else:
            self._timer = self._loop.call_later(GRACE, self._check_for_silence)


def precedes(first: str, second: str) -> bool | None:
    """Whether one resourceVersion is older than another; None where they are opaque."""
    if all(text.isascii() and text.isdigit() and text[0] != "0" for text in (first, second)):
        return (len(first), first) < (len(second), second)
    return False if first == second else None
