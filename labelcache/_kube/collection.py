"""The list and watch protocol for one resource in one namespace, or in all. It never retries."""

from __future__ import annotations

import asyncio
import builtins
import io
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from time import perf_counter

import msgspec

from labelcache._kube.discovery import ResourceType
from labelcache._kube.faults import Fault, parsing
from labelcache._kube.stream import SLICE, Batches
from labelcache._kube.transport import JSON, TimedBody, Transport
from labelcache._objects.codec import Codec, Sections
from labelcache._objects.resource import Resource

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
        buffer = io.BytesIO()
        while True:
            page = await self._page(query, self.codec.metadata_only, self.patience, buffer)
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
            del page, items  # they point into the buffer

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
        started = perf_counter()
        async with self.transport.stream(path, query, patience=seconds + GRACE, accept=accept) as content:
            with closing(TimedBody(content, seconds + GRACE, GRACE)) as body:
                batches = Batches(body.read, self.codec, self._stamp(), certain=not self.filtered)
                yield batches
        if batches.ended and perf_counter() - started < seconds * 0.9:  # as when the server drops a slow reader
            raise Fault("disconnected", "the server ended the watch early")

    async def _page(
        self, query: dict[str, str], metadata_only: bool, patience: float, into: io.BytesIO | None = None
    ) -> _Page:
        accept = f"{_METADATA.format('List')},{JSON}" if metadata_only else JSON
        path = self.resource.path(self.namespace)
        body = await self.transport.get(path, query, patience=patience, accept=accept, into=into)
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


def precedes(first: str, second: str) -> bool | None:
    """Whether one resourceVersion is older than another; None where they are opaque."""
    if all(text.isascii() and text.isdigit() and text[0] != "0" for text in (first, second)):
        return (len(first), first) < (len(second), second)
    return False if first == second else None
