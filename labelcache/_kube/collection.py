"""The list and watch protocol for one resource in one namespace, or in all. It never retries."""

from __future__ import annotations

import asyncio
import builtins
import io
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from labelcache._kube.discovery import Served
from labelcache._kube.faults import Fault, parsing
from labelcache._kube.policy import GRACE
from labelcache._kube.resource_type import collection_path, located
from labelcache._kube.stream import SLICE, Batches
from labelcache._kube.transport import JSON, Channel, TimedBody
from labelcache._objects.codec import Codec, Sections
from labelcache._objects.resource import Resource
from labelcache._selectors.fields import format_fields, parse_fields

_METADATA = JSON + ";as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class _ListMetadata(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str
    token: str | None = None


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[Sections] | msgspec.UnsetType | None = msgspec.UNSET  # some kinds leave it out when it is empty
    kind: str = ""


_decode_page = msgspec.json.Decoder(_Page).decode


class ListForm(NamedTuple):
    """What the server's lists of a resource look like."""

    kind: str = ""
    is_custom: bool = False


class Slice(NamedTuple):
    resources: list[Resource]
    version: str
    form: ListForm  # right in the last slice


@dataclass(frozen=True)
class Collection:
    served: Served
    namespace: str | None
    labels: str
    fields: str
    codec: Codec

    def named(self, name: str) -> Collection:
        """The whole objects with this name, whatever their labels and fields."""
        return replace(self, labels="", fields=_by_name(name), codec=Codec())

    async def list(self, channel: Channel, page_size: int | None, patience: float) -> AsyncGenerator[Slice, None]:
        """A consistent list, a slice at a time."""
        query = {**self._selectors(), "limit": str(page_size or "")}
        buffer = io.BytesIO()
        while True:
            page = await self._page(channel, query, self.codec.metadata_only, patience, buffer)
            items = page.items or []
            form = ListForm(page.kind, is_custom=page.metadata.token == "")  # built-in kinds leave it out
            for start in range(0, len(items) or 1, SLICE):
                with parsing("a listed object"):
                    resources: builtins.list[Resource] = self.codec.pack(items[start : start + SLICE], self._stamp())
                yield Slice(resources, page.metadata.version, form)
                await asyncio.sleep(0)
            if not page.metadata.token:
                return
            query["continue"] = page.metadata.token
            del page, items  # they point into the buffer

    async def probe(self, channel: Channel, patience: float) -> str:
        """The server's current resourceVersion. It has to ask etcd for that, which a watch does not."""
        try:
            return await self._one_name()._version(channel, patience)
        except Fault as fault:
            if fault.reason not in ("bad_request", "forbidden", "not_found", "malformed"):
                raise
        return await self._version(channel, patience)  # for an aggregated API or a proxy that takes nothing else

    @asynccontextmanager
    async def watch(self, channel: Channel, version: str, seconds: int) -> AsyncIterator[Batches]:
        """The changes after `version`, for `seconds`. A stream that goes on much longer is a Fault."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        query |= {**self._selectors(), "timeoutSeconds": str(seconds)}
        accept = _METADATA.format("") if self.codec.metadata_only else JSON
        async with channel.stream(self._path(), query, patience=seconds + GRACE, accept=accept) as content:
            with closing(TimedBody(content, silence=GRACE, due=seconds + GRACE)) as body:
                yield Batches(body.read, self.codec, self._stamp(), version, certain=not (self.labels or self.fields))

    def _one_name(self) -> Collection:
        """A list of one name in one namespace reads no object; any other can make the server walk them all."""
        clauses = parse_fields(self.fields)
        # Permission may be for the collection's own name only.
        names = [values[0] for field, values, negated in clauses if field == "metadata.name" and not negated]
        namespace = self.namespace or ("default" if self.served.type.namespaced else None)
        return replace(self, namespace=namespace, labels="", fields=_by_name(names[0] if names else "labelcache-probe"))

    async def _version(self, channel: Channel, patience: float) -> str:
        page = await self._page(channel, {**self._selectors(), "limit": "1"}, True, patience)
        return page.metadata.version

    async def _page(
        self,
        channel: Channel,
        query: dict[str, str],
        metadata_only: bool,
        patience: float,
        into: io.BytesIO | None = None,
    ) -> _Page:
        accept = f"{_METADATA.format('List')},{JSON}" if metadata_only else JSON
        body = await channel.get(self._path(), query, patience=patience, accept=accept, into=into)
        with parsing("a list"):
            page = _decode_page(body)
        if page.items is msgspec.UNSET and not page.kind.endswith("List"):
            raise Fault("malformed", "the answer to a list is not a list")
        if not page.metadata.version:
            raise Fault("malformed", "a list has no resourceVersion to watch from")
        return page

    def _path(self) -> str:
        return collection_path(self.served.type, self.namespace)

    def _selectors(self) -> dict[str, str]:
        return {"labelSelector": self.labels, "fieldSelector": self.fields}

    def _stamp(self) -> dict[str, bytes]:
        """Listed items of built-in kinds lack these."""
        encode, resource = msgspec.json.encode, self.served.type
        return {"kind": encode(resource.kind), "apiVersion": encode(resource.api_version)}

    def __str__(self) -> str:
        return located(self.served.type, self.namespace)


def _by_name(name: str) -> str:
    return format_fields([("metadata.name", (name,), False)])
