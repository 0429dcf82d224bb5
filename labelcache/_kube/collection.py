"""The requests for one resource in one namespace, or in all. Nothing here retries."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace

import msgspec

from labelcache._errors import quoted
from labelcache._kube.body import Body
from labelcache._kube.channel import JSON, Channel
from labelcache._kube.discovery import Served
from labelcache._kube.faults import Fault, Overrun
from labelcache._kube.pages import PageReader, Summary
from labelcache._kube.policy import GRACE
from labelcache._kube.resource_type import collection_path, located
from labelcache._kube.stream import Batches
from labelcache._objects.codec import Codec, Sections
from labelcache._objects.layout import Stamp
from labelcache._objects.resource import Resource
from labelcache._selectors.fields import format_fields, parse_fields

# Some aggregated APIs have only whole objects.
_METADATA = JSON + ";as=PartialObjectMetadata{};g=meta.k8s.io;v=v1," + JSON

log = logging.getLogger("labelcache")


@dataclass(frozen=True)
class Collection:
    served: Served
    namespace: str | None
    labels: str
    fields: str
    shard: str  # a server may ignore it, so the codec has to filter too
    codec: Codec

    @property
    def filtered(self) -> bool:
        return bool(self.labels or self.fields)

    def unfiltered(self, namespace: str | None, name: str, *, metadata_only: bool) -> Collection:
        """The objects with this name, or with any, whatever their labels, fields and shard."""
        fields = format_fields([("metadata.name", (name,), False)]) if name else ""
        return Collection(self.served, namespace or self.namespace, "", fields, "", Codec(metadata_only=metadata_only))

    def pack(self, items: list[Sections]) -> list[Resource]:
        return self.codec.pack(items, self._stamp())

    def page(self, channel: Channel, query: dict[str, str], patience: float) -> AbstractAsyncContextManager[Body]:
        """One page of a list, for a `PageReader`."""
        if "continue" not in query:
            self._log("probe" if query.get("limit") == "1" else "list", query)
        accept = _METADATA.format("List") if self.codec.metadata_only else JSON
        return channel.get(self._path(), self._selectors() | query, patience=patience, accept=accept)

    async def probe(self, channel: Channel, patience: float) -> str:
        """The server's current resourceVersion. It has to ask etcd for that, which a watch does not."""
        try:
            return (await self._one_name()._first_object(channel, patience)).version
        except Fault as fault:
            if fault.reason not in ("bad_request", "forbidden", "not_found", "not_watchable", "malformed"):
                raise
        return (await self._first_object(channel, patience)).version  # an aggregated API may take nothing else

    async def is_empty(self, channel: Channel) -> bool:
        summary = await self._first_object(channel, GRACE)
        return not summary.objects and not summary.token

    async def any_object(self, channel: Channel) -> Resource | None:
        found = await self._list_one(channel, GRACE, PageReader(Codec(metadata_only=True).pack))
        return found[0] if found else None

    async def stays_open(self, channel: Channel, held: Resource, *, to_the_end: bool) -> bool:
        """Whether a watch that must give an event does so, and, if asked, then outlasts its timeout."""
        canary, has_given = self.unfiltered(held.namespace, held.name, metadata_only=True), False
        try:
            # A watch from version 0 starts with what there is.
            async with canary.watch(channel, "0", 1, patience=GRACE, grace=1) as batches:
                async for _ in batches:
                    has_given = True
                    if not to_the_end:
                        return True
        except Overrun:
            return has_given
        return False

    @asynccontextmanager
    async def watch(
        self, channel: Channel, version: str, seconds: int, *, patience: float, grace: float = GRACE
    ) -> AsyncIterator[Batches]:
        """The changes after `version`, for `seconds`. `patience` is for the headers, and `grace` for the end."""
        query = {"watch": "true", "resourceVersion": version, **self._selectors(), "timeoutSeconds": str(seconds)}
        if version != "0":  # from 0, this would make it a streaming list, which many servers refuse
            query["allowWatchBookmarks"] = "true"
        self._log("watch", {"resourceVersion": version, "timeoutSeconds": str(seconds)})
        accept = _METADATA.format("") if self.codec.metadata_only else JSON
        async with channel.get(
            self._path(), query, patience=patience, accept=accept, silence=GRACE, due=seconds + grace
        ) as body:
            batches = Batches(
                body.read, self.codec, self._stamp(), version, certain=not self.filtered, fault_in=channel.fault_in
            )
            try:
                yield batches
            except Overrun:
                if batches.is_within_an_event:
                    raise Fault("behind", "a change did not finish arriving in time") from None
                raise

    def _one_name(self) -> Collection:
        """A list of one name in one namespace reads no object; any other can make the server walk them all."""
        clauses = parse_fields(self.fields)
        # Permission may be for the collection's own name only.
        names = [values[0] for field, values, negated in clauses if field == "metadata.name" and not negated]
        namespace = self.namespace or ("default" if self.served.type.namespaced else None)
        return self.unfiltered(namespace, names[0] if names else "labelcache-probe", metadata_only=True)

    async def _first_object(self, channel: Channel, patience: float) -> Summary:
        reader = PageReader(lambda _: [])
        await self._list_one(channel, patience, reader)
        return reader.summary

    async def _list_one(self, channel: Channel, patience: float, reader: PageReader) -> list[Resource]:
        async with replace(self, codec=Codec(metadata_only=True)).page(channel, {"limit": "1"}, patience) as body:
            early = [each async for resources in reader.read(body) for each in resources]
        return early + [each async for resources in reader.rest() for each in resources]

    def _log(self, verb: str, query: dict[str, str]) -> None:
        if log.isEnabledFor(logging.DEBUG):
            parts = [f" {name}={quoted(value, 200)}" for name, value in (self._selectors() | query).items() if value]
            log.debug("%s: %s%s", self, verb, "".join(parts))

    def _path(self) -> str:
        return collection_path(self.served.type, self.namespace)

    def _selectors(self) -> dict[str, str]:
        return {"labelSelector": self.labels, "fieldSelector": self.fields, "shardSelector": self.shard}

    def _stamp(self) -> Stamp:
        """Listed items of built-in kinds lack these."""
        encode, resource = msgspec.json.encode, self.served.type
        return ("kind", encode(resource.kind)), ("apiVersion", encode(resource.api_version))

    def __str__(self) -> str:
        return located(self.served.type, self.namespace)
