"""The list and watch protocol for one resource in one namespace, or in all. It keeps no state and never retries."""

from __future__ import annotations

import asyncio
import builtins
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
import msgspec

from labelcache.kube.discovery import ResourceType
from labelcache.kube.faults import Fault, status_fault
from labelcache.kube.lines import LineSplitter
from labelcache.kube.transport import JSON, Transport
from labelcache.objects.codec import Codec, Sections
from labelcache.objects.resource import Deleted, Resource, Update

GRACE = 3.0  # seconds that the server may overrun a watch's timeout
SLICE = 250  # objects handled between two turns of the event loop

_METADATA = JSON + ";as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class _ListMetadata(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str
    token: str | None = None


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[Sections] | None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: Sections


_decode_page = msgspec.json.Decoder(_Page).decode
_decode_event = msgspec.json.Decoder(_Event).decode
_decode_version = msgspec.json.Decoder(_ListMetadata).decode


class Batch(NamedTuple):
    """Part of a list or a watch. `version` is the resourceVersion that it brings the reader to."""

    updates: list[Update]
    version: str
    types: list[str]


@dataclass
class Collection:
    transport: Transport
    resource: ResourceType
    namespace: str | None
    labels: str
    fields: str
    codec: Codec
    patience: float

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
                with _parsing("a listed object"):
                    resources = self.codec.pack(items[start : start + SLICE], self._stamp())
                yield resources, page.metadata.version
                await asyncio.sleep(0)
            if not page.metadata.token:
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
    async def watch(self, version: str, seconds: int) -> AsyncIterator[AsyncIterator[Batch]]:
        """The changes after `version`, until the server ends the stream."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        query |= {**self._selectors(), "timeoutSeconds": str(seconds)}
        accept = _METADATA.format("") if self.codec.metadata_only else JSON
        path = self.resource.path(self.namespace)
        async with self.transport.stream(path, query, patience=seconds + GRACE, accept=accept) as content:
            yield _Batches(self, content, asyncio.get_running_loop().time() + seconds)

    async def _page(self, query: dict[str, str], metadata_only: bool, patience: float) -> _Page:
        accept = f"{_METADATA.format('List')},{JSON}" if metadata_only else JSON
        body = await self.transport.get(self.resource.path(self.namespace), query, patience=patience, accept=accept)
        with _parsing("a list"):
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


class _Batches:
    """Decodes a watch stream. Events that precede an ERROR are delivered before it is raised."""

    def __init__(self, collection: Collection, content: aiohttp.StreamReader, due: float) -> None:
        self._collection = collection
        self._stamp = collection._stamp()
        self._content = content
        self._due = due
        self._splitter = LineSplitter()
        self._lines: list[bytes] = []

    def __aiter__(self) -> _Batches:
        return self

    async def __anext__(self) -> Batch:
        if self._lines:
            await asyncio.sleep(0)
        while not self._lines:
            # Past its time, a stream is allowed to go on only while it is still delivering.
            async with asyncio.timeout_at(max(self._due, asyncio.get_running_loop().time()) + GRACE):
                chunk = await self._content.readany()
            if not chunk:
                raise StopAsyncIteration
            self._lines = self._splitter.feed(chunk)
        with _parsing("a watch event"):
            return self._decode()

    def _decode(self) -> Batch:
        events: list[_Event] = []
        for line in self._lines[:SLICE]:
            event = _decode_event(line)
            if event.type not in ("MODIFIED", "ADDED", "DELETED", "BOOKMARK"):
                if events:
                    break
                if event.type == "ERROR":
                    raise status_fault(msgspec.json.encode(event.object))
                raise ValueError("its type is unknown")
            events.append(event)
        del self._lines[: len(events)]
        changes = [event for event in events if event.type != "BOOKMARK"]
        resources = self._collection.codec.pack([event.object for event in changes], self._stamp)
        certain = not self._collection.filtered
        updates: list[Update] = [
            Deleted(resource, certain) if event.type == "DELETED" else resource
            for event, resource in zip(changes, resources, strict=True)
        ]
        if events[-1].type == "BOOKMARK":
            version = _decode_version(events[-1].object.get("metadata", b"{}")).version
        else:
            version = resources[-1].resource_version
        if not version:
            raise ValueError("it has no resourceVersion")
        return Batch(updates, version, [event.type for event in events])


@contextmanager
def _parsing(what: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise Fault("malformed", f"{what} is nested too deeply") from None
    except ValueError as error:  # msgspec's messages give a position or a path, not the content
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise Fault("malformed", f"{what} does not parse: {cause}") from None


def precedes(first: str, second: str) -> bool | None:
    """Whether one resourceVersion is older than another; None where they are opaque."""
    if all(text.isascii() and text.isdigit() and text[0] != "0" for text in (first, second)):
        return (len(first), first) < (len(second), second)
    return False if first == second else None
