"""One table and the reflectors that fill it. Informers with equal arguments share one."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import NamedTuple

from prometheus_client import CollectorRegistry

from labelcache._clock import now
from labelcache._errors import SelectorError, SyncError
from labelcache._kube.collection import Collection
from labelcache._kube.discovery import Discovery, Served
from labelcache._kube.faults import Fault
from labelcache._kube.policy import Policy
from labelcache._kube.reflector import Reflector
from labelcache._kube.resource_type import ResourceType
from labelcache._kube.sink import ListForm
from labelcache._kube.stream import SLICE
from labelcache._kube.sync_state import Progress
from labelcache._kube.transport import Transport
from labelcache._metrics import Metrics
from labelcache._objects.codec import Codec
from labelcache._objects.resource import Resource, Update
from labelcache._runtime.arguments import scope_within
from labelcache._runtime.freshness import Freshness, Namespace
from labelcache._runtime.write import Write
from labelcache._runtime.writes import WriteTracker
from labelcache._selectors.requirement import EVERYTHING
from labelcache._store.contents import Contents
from labelcache._store.relist import Relist
from labelcache._store.scope import Scope
from labelcache._store.table import Table
from labelcache._tasks import Tasks
from labelcache._wakeup import Wakeup, until

# Before the first sync, waiting does not cure these, except for a permission that is still taking effect.
HOPELESS = {"bad_request", "unauthorized", "forbidden", "not_watchable", "client_closed", "configuration", "tls"}
SETTLING_TIME = 1.0

_LISTS_AT_ONCE = 8
_NOT_CACHED_BY_SERVER = {"events", "events.events.k8s.io"}


class Options(NamedTuple):
    name: str
    registry: CollectorRegistry | None
    policy: Policy


class Link(NamedTuple):
    """What a cache has that belongs to one event loop."""

    transport: Transport
    discovery: Discovery
    tasks: Tasks


class SharedInformer:
    def __init__(self, served: Served, requested: Scope, options: Options, link: Link, health: Wakeup) -> None:
        self.served = served
        self.list_form = ListForm()
        self.table = Table(scope_within(served.type, requested), lambda: self.metrics.count("bad_selectors"))
        self.freshness = Freshness(served.type, requested.namespaces, options.policy.max_staleness)
        self.disturbed = Wakeup()  # some waits may have to end: a caller has closed, say, or an index has failed
        self.stopped = False
        self.metrics = Metrics(options.registry, (options.name, str(served.type)), self._gauges)
        shard = requested.shard
        self._codec = Codec(metadata_only=requested.metadata_only, keeps=shard.holds if shard else None)
        self._policy = replace(options.policy, is_cached_by_server=str(served.type) not in _NOT_CACHED_BY_SERVER)
        self._health = health
        self._started = now()
        self._start(link)

    @property
    def resource(self) -> ResourceType:
        return self.served.type

    async def wait_until_synced(self) -> None:
        freshness = self.freshness
        await until(lambda: freshness.synced or freshness.ended or self._hopeless(), self._health)
        if self.stopped:
            raise SyncError(f"the cache was closed before {self.resource} had synced", reason="client_closed")
        if not freshness.synced:
            fault = self._hopeless()
            if fault and fault.reason == "bad_request" and self.table.scope.filtered:
                raise SelectorError(f"cannot watch {self.resource} with these selectors: {fault}")
            reason, trouble = freshness.trouble(preferring=HOPELESS)
            raise SyncError(f"cannot sync {trouble}", reason=reason)

    async def catch_up(self) -> None:
        """Wait until the table shows every write so far, through any outage."""
        with self.writes.following(Write()) as followed:
            await until(lambda: self.stopped or self.writes.has_seen(followed), followed.wakeup, self.disturbed)

    def stop(self) -> None:
        self.stopped = True
        self.freshness.end(f"the informer for {self.resource} is closed")
        self._tasks.cancel()
        self.metrics.close()
        self.disturbed.set()
        self._health.set()

    async def wait_until_stopped(self) -> None:
        await self._tasks.join()

    def after_fork(self, link: Link) -> None:
        """Carry on in a child, from the versions that the parent had reached. The parent's tasks are left alone."""
        self.table.after_fork()
        self._start(link)

    def _start(self, link: Link) -> None:
        self.loop = asyncio.get_running_loop()
        self.host = link.transport.login.host
        self.list_turns = asyncio.Semaphore(_LISTS_AT_ONCE)
        self.large_page_turn = asyncio.Lock()
        self._tasks = Tasks(link.tasks)
        scope, reflectors = self.table.scope, {}
        selectors = scope.label_selector, scope.field_selector, scope.shard.selector if scope.shard else ""
        for namespace in self.freshness.concerned(EVERYTHING):
            collection = Collection(self.served, namespace, *selectors, self._codec)
            reflector = Reflector(collection, self, link.transport, link.discovery, self._policy, self._tasks)
            reflector.start(self.freshness.progress(namespace))
            reflectors[namespace] = reflector
        self.writes = WriteTracker(self.table, self.freshness, reflectors, self._tasks)
        # When an event loop is torn down, its tasks are cancelled, and then nothing keeps the table current.
        self._tasks.spawn(_for_ever()).add_done_callback(lambda _: self.stop())

    def _hopeless(self) -> Fault | None:
        has_settled = now() - self._started > SETTLING_TIME
        for fault in self.freshness.faults():
            if fault.reason in HOPELESS and (fault.reason != "forbidden" or has_settled):
                return fault
        return None

    def _gauges(self) -> dict[str, float]:
        sizes, freshness = self.table.sizes(), self.freshness
        return {
            "objects": sizes.objects,
            "index_keys": sizes.keys,
            "index_postings": sizes.postings,
            "synced": freshness.synced,
            "stale": freshness.synced and now() > freshness.until,
            "contact_age_seconds": freshness.age(),
        }

    # What follows is the reflectors' Sink.

    def stage(self, namespace: Namespace) -> Relist:
        return Relist(self.table, namespace, is_first=not self.freshness.has_listed(namespace))

    def any_object(self, namespace: Namespace) -> Resource | None:
        return self.table.read(_any_object, namespace)

    def apply(self, updates: list[Update], after_version: str = "") -> bool:
        work_left = self.table.apply(updates, limit=SLICE)
        if (updates or after_version) and self.freshness.synced:
            self.writes.note_updates(updates, after_version)
        if self.table.has_failures():
            self.disturbed.set()
        return work_left

    def describe(self, resource: ResourceType, form: ListForm) -> None:
        self.served = self.served._replace(type=resource)
        self.list_form = form
        self.table.rescope(kind=resource.kind, namespaced=resource.namespaced)

    def publish(self, namespace: Namespace, progress: Progress) -> None:
        if self.freshness.record(namespace, progress):
            self._health.set()
            self.writes.wake_all()
            if self.freshness.ended:
                self.disturbed.set()


def _any_object(contents: Contents, namespace: Namespace) -> Resource | None:
    rows = contents.rows_in(namespace)
    return contents.objects[rows.min()] if rows else None


async def _for_ever() -> None:
    await asyncio.Future()
