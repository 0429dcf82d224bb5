"""Keeps a sink equal to a collection, whatever the server or the network does.

    list ──► watch, with a probe beside it ──► watch again from the last applied version ──► ...
     ▲                    │
     └────────────────────┘  410, a line that does not parse, a rollback, silence, or the relist timer

Contact is evidence that the sink is current:
  - a finished list;
  - an event, or a bookmark that moves the version forward;
  - a watch that ran for its whole time and ended cleanly, followed by a probe that succeeded.
An open watch alone is not: it looks the same when etcd is dead or the connection leads nowhere.
"""

from __future__ import annotations

import asyncio
import logging
import math
import random
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol

from labelcache._backoff import Backoff
from labelcache._errors import origin
from labelcache._kube.collection import GRACE, Collection, precedes
from labelcache._kube.discovery import Discovery, ResourceType, UnknownResource
from labelcache._kube.faults import Fault
from labelcache._metrics import Metrics
from labelcache._objects.resource import Resource, Update

PAGE_SIZE = 500

log = logging.getLogger("labelcache")

_NEEDS_A_LIST = {"expired", "malformed", "rollback", "internal"}


class Staging(Protocol):
    def add(self, resources: Iterable[Resource]) -> None: ...

    def commit(self) -> None: ...


class Sink(Protocol):
    metrics: Metrics

    def submit(self, updates: list[Update], after_version: str) -> None: ...

    def stage(self, collection: Collection) -> Staging: ...

    async def settle(self) -> None:
        """Finish applying what was submitted or committed."""

    def retype(self, resource: ResourceType) -> None: ...

    def progressed(self) -> None:
        """Something about a reflector changed: its version, contact or fault."""


@dataclass(frozen=True)
class Timing:
    watch_seconds: int
    relist_interval: float | None


class Reflector:
    def __init__(self, collection: Collection, sink: Sink, discovery: Discovery, timing: Timing) -> None:
        self.collection = collection
        self.version = ""  # everything up to here has been given to the sink
        self.contact = -math.inf
        self.fault: Fault | None = None  # the latest since the last contact
        self.watched = False  # a watch has been accepted, so the permissions are known to be enough
        self.broke_at: float | None = None  # set while `version` may be one that a restored server no longer has
        self._sink = sink
        self._discovery = discovery
        self._timing = timing
        self._backoff = Backoff(ceiling=min(30, timing.watch_seconds))
        self._list_because: str | None = "initial"
        self._relist_at = math.inf
        self._watch_ended: float | None = None  # when the last watch ended, if it ran its whole time
        self._open_watch: asyncio.Timeout | None = None
        self._probe_wanted = asyncio.Event()
        self._silent_watches = 0
        self._troubled = False
        self._reported = False

    def __str__(self) -> str:
        namespace = self.collection.namespace
        return f"{self.collection.resource} in {namespace}" if namespace else str(self.collection.resource)

    async def run(self) -> None:
        while True:
            contact = self.contact
            try:
                if self._list_because == "not_found":
                    await self._find_again()
                if self._list_because:
                    await self._list(self._list_because)
                await self._watch()
                continue
            except Exception as error:
                fault = _as_fault(error)
            self._plan_recovery(fault, had_contact=self.contact > contact)
            await asyncio.sleep(self._backoff.delay(fault.retry_after))

    async def run_probes(self) -> None:
        """Beside `run`, since a probe that is slow or refused is no reason to stop watching."""
        backoff = Backoff(ceiling=min(30, self._timing.watch_seconds))
        while await self._probe_wanted.wait():
            try:
                await self._probe()
                backoff.reset()
                continue
            except Exception as error:
                fault = _as_fault(error)
            self._record(fault, routine=perf_counter() - self.contact < self._timing.watch_seconds)
            await asyncio.sleep(backoff.delay(fault.retry_after))
            self._probe_wanted.set()

    async def _list(self, reason: str) -> None:
        self._sink.metrics.count("relists", reason)
        await self._sink.settle()  # an interrupted watch may have left some
        try:
            await self._list_in_pages(PAGE_SIZE)
        except Fault as fault:
            if fault.reason != "expired":
                raise
            # The continue token expired. Going on would mix two states; one request cannot be overtaken.
            self._sink.metrics.count("errors", "continue_expired")
            await self._list_in_pages(None)
        self._list_because = None
        self._silent_watches = 0
        self._watch_ended = self.broke_at = None
        self._relist_at = perf_counter() + (self._timing.relist_interval or math.inf) * random.uniform(0.75, 1.25)
        self._made_contact(perf_counter())

    async def _list_in_pages(self, page_size: int | None) -> None:
        staging = self._sink.stage(self.collection)
        async with aclosing(self.collection.list(page_size)) as slices:
            async for resources, version in slices:  # noqa: B007
                staging.add(resources)
                self._sink.metrics.count("listed_objects", amount=len(resources))
        staging.commit()
        self.version = version
        await self._sink.settle()

    async def _watch(self) -> None:
        # After trouble, a short watch shows soon whether it is over.
        seconds = 1 if self._troubled else self._timing.watch_seconds
        seconds = max(1, math.ceil(min(seconds, self._relist_at - perf_counter())))
        try:
            async with asyncio.timeout(None) as self._open_watch:  # which a probe can make expire
                await self._follow(seconds)
        except TimeoutError:
            raise Fault("rollback", "the server's resourceVersion went back; etcd was probably restored") from None
        finally:
            self._open_watch = None
        self._watch_ended = perf_counter()
        self._silent_watches = 0
        self._troubled = False
        self._backoff.reset()
        if perf_counter() >= self._relist_at:
            self._list_because = "periodic"

    async def _follow(self, seconds: int) -> None:
        sink = self._sink
        async with self.collection.watch(self.version, seconds) as batches:
            self.watched = True
            if self._watch_ended or self.broke_at:  # otherwise the list just made is probe enough
                self._probe_wanted.set()
            sink.progressed()
            async for updates, version, counts in batches:
                for kind, count in counts.items():
                    sink.metrics.count("events", kind.lower(), amount=count)
                if updates or precedes(self.version, version):
                    sink.submit(updates, self.version)
                    self.version = version
                    await sink.settle()
                    self._made_contact(perf_counter())

    async def _probe(self) -> None:
        self._probe_wanted.clear()
        version, watch_ended, broke_at = self.version, self._watch_ended, self.broke_at
        current = await self.collection.probe(min(self._timing.watch_seconds, 10) + GRACE)
        if precedes(current, version):
            if self._open_watch and not self._open_watch.expired():  # otherwise the next watch's probe sees it again
                self._open_watch.reschedule(0)
            return
        if self.broke_at == broke_at:
            self.broke_at = None
        if watch_ended and watch_ended > self.contact:
            self._made_contact(watch_ended)
        self._sink.progressed()

    async def _find_again(self) -> None:
        """A 404 can mean that a CRD is gone, or only that it is served under another version."""
        try:
            resource = await self._discovery.resolve_again(self.collection.resource)
        except UnknownResource as unknown:
            if unknown.conclusive:
                self._sink.stage(self.collection).commit()
                await self._sink.settle()
            raise
        self.collection.resource = resource
        self._sink.retype(resource)

    def _made_contact(self, when: float) -> None:
        self.contact = when
        self.fault = None
        if self._reported:
            self._reported = False
            log.warning("%s: back in contact", self)
        self._sink.progressed()

    def _plan_recovery(self, fault: Fault, *, had_contact: bool) -> None:
        self._troubled = True
        self.broke_at = perf_counter()
        if fault.reason == "not_found" or (fault.reason in _NEEDS_A_LIST and not self._list_because):
            self._list_because = fault.reason
        elif fault.reason == "timeout" and not self._list_because:
            self._silent_watches += 1
            if self._silent_watches > 1:  # something on the way swallows watches; lists may still get through
                self._list_because = "silence"
        elif fault.reason == "disconnected" and had_contact:
            self._backoff.reset()
        # One broken connection, or one 410, is routine: contact is lost when the next try fails as well.
        self._record(fault, routine=fault.reason == "expired" or (had_contact and fault.reason not in _NEEDS_A_LIST))

    def _record(self, fault: Fault, *, routine: bool) -> None:
        self._sink.metrics.count("errors", fault.reason)
        self.fault = fault
        if not routine and not self._reported:
            self._reported = True
            log.warning("%s: lost contact: %s", self, fault)
        self._sink.progressed()


def _as_fault(error: Exception) -> Fault:
    """A bug here must not leave the cache looking alive."""
    if isinstance(error, Fault):
        return error.with_traceback(None)  # the frames may hold a page of objects
    return Fault("internal", f"unexpected {origin(error)}")
