"""One table and the reflectors that fill it. Informers with equal arguments share one."""

from __future__ import annotations

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry

from labelcache._errors import ScopeError, SelectorError, SyncError
from labelcache._kube.collection import GRACE, Collection
from labelcache._kube.discovery import Discovery, ResourceType
from labelcache._kube.faults import Fault
from labelcache._kube.reflector import Reflector, Timing
from labelcache._kube.stream import SLICE
from labelcache._kube.transport import Transport
from labelcache._metrics import Metrics
from labelcache._objects.codec import Codec
from labelcache._objects.resource import Deleted, Update
from labelcache._runtime.events import EventStream
from labelcache._runtime.spec import Spec
from labelcache._store.guard import Guard, Lease
from labelcache._store.relist import Relist
from labelcache._store.table import Table

# Before the first sync, waiting does not cure these, except for a permission that is still taking effect.
HOPELESS = {"bad_request", "unauthorized", "forbidden", "not_watchable", "client_closed", "configuration", "tls"}
SETTLING_TIME = 1.0

_REMOVALS_KEPT = 1024


class Removal(NamedTuple):
    """Lets a wait for a deletion tell one that has been seen from one that is still to come."""

    namespace: str | None
    after_version: str


@dataclass(frozen=True)
class Options:
    name: str
    registry: CollectorRegistry | None
    watch_timeout: float
    max_staleness: float | None
    relist_interval: float | None


class Watch:
    def __init__(
        self,
        resource: ResourceType,
        spec: Spec,
        transport: Transport,
        discovery: Discovery,
        options: Options,
        all_tasks: set[asyncio.Task[None]],
    ) -> None:
        if spec.namespaces and not resource.namespaced:
            raise ScopeError(f"{resource} are in no namespace; leave namespace= out")
        self.resource = resource
        self.spec = spec
        self.table = Table(spec.scope(resource), Codec(metadata_only=spec.metadata_only))
        self.lease = Lease(-math.inf, self._why_stale)
        self.selector = spec.selector(resource)
        self.streams: set[EventStream] = set()
        self.removals: OrderedDict[str, Removal] = OrderedDict()  # the latest, by uid
        self.users = 0
        self.synced = False
        self.stopped = False
        self._max_staleness = math.inf if options.max_staleness is None else options.max_staleness
        self._metered = options.registry is not None
        self._progress = asyncio.Event()
        self._started = perf_counter()
        # Contact on a quiet resource comes once a watch, so several must fit into max_staleness.
        timing = Timing(max(1, int(min(options.watch_timeout, self._max_staleness / 3))), options.relist_interval)
        patience = options.watch_timeout + GRACE
        self.reflectors = [
            Reflector(
                Collection(transport, resource, namespace, spec.labels, spec.fields, self.table.codec, patience),
                self,
                discovery,
                timing,
            )
            for namespace in (sorted(spec.namespaces) if spec.namespaces else [None])
        ]
        self.metrics = Metrics(options.registry, (options.name, str(resource)), self._gauges)
        self.tasks: set[asyncio.Task[None]] = set()
        self._all_tasks = all_tasks
        for reflector in self.reflectors:
            for job in (reflector.run(), reflector.run_probes()):
                self.spawn(job).add_done_callback(lambda _: self.stop())  # as when their event loop is torn down

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that ends with this watch."""
        task = asyncio.create_task(job, name=f"labelcache {self.resource}")
        for tasks in (self.tasks, self._all_tasks):
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        return task

    def new_guard(self) -> Guard:
        return Guard(self.table, self.lease, self.metrics if self._metered else None)

    def stop(self) -> None:
        if self.stopped:
            return
        self.stopped = True
        for stream in list(self.streams):
            stream.close()
        for task in self.tasks:
            task.cancel()
        self.metrics.close()
        self.progressed()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something about the reflectors, or for the watch to stop."""
        while not condition() and not self.stopped:
            await self._progress.wait()

    async def wait_until_synced(self) -> None:
        await self.until(lambda: self.synced or self._hopeless())
        if self.stopped:
            raise SyncError(f"the cache was closed before {self.resource} had synced")
        if not self.synced and (fault := self._hopeless()):
            if fault.reason == "bad_request" and self.reflectors[0].collection.filtered:
                raise SelectorError(f"cannot watch {self.resource} with these selectors: {fault}")
            raise SyncError(f"cannot sync {self.trouble()}")

    def trouble(self) -> str:
        """The resource, the last cause, and the fix where one is known."""
        worst = min(self.reflectors, key=lambda each: (each.fault is None, each.contact))
        if worst.fault is None:
            return f"{worst}: no request has failed, but the server or this event loop is slow"
        advice = ""
        if worst.fault.reason == "forbidden":
            where = f"a Role in {worst.collection.namespace}" if worst.collection.namespace else "a ClusterRole"
            advice = (
                f'; grant the verbs "list" and "watch" on the resource "{self.resource.plural}" '
                f'in the API group "{self.resource.group}" with {where}'
            )
        return f"{worst}: {worst.fault}{advice}"

    def _hopeless(self) -> Fault | None:
        for fault in (each.fault for each in self.reflectors):
            if fault and fault.reason in HOPELESS:  # noqa: SIM102
                if fault.reason != "forbidden" or perf_counter() - self._started > SETTLING_TIME:
                    return fault
        return None

    def _age(self) -> float:
        return perf_counter() - max(self._started, min(each.contact for each in self.reflectors))

    def _why_stale(self) -> str:
        if self.stopped:
            return f"the informer for {self.resource} is closed"
        return f"no contact for {self._age():.0f} s with {self.trouble()}"

    def _gauges(self) -> dict[str, float]:
        with self.table.lock:
            columns = [*self.table.index.columns.values(), *self.table.derived.values()]
        return {
            "objects": len(self.table.rows),
            "index_keys": len(columns),
            "index_postings": sum(len(column.postings) for column in columns),
            "synced": self.synced,
            "stale": self.synced and perf_counter() > self.lease.expires,
            "contact_age_seconds": self._age(),
        }

    # What follows is the reflectors' Sink.

    def submit(self, updates: list[Update], after_version: str) -> None:
        for update in updates:
            if type(update) is Deleted:
                self.removals[update.final.uid] = Removal(update.final.namespace, after_version)
                if len(self.removals) > _REMOVALS_KEPT:
                    self.removals.popitem(last=False)
        self.table.submit(updates)

    def stage(self, collection: Collection) -> Relist:
        return Relist(self.table, collection.namespace, certain=not collection.filtered)

    async def settle(self) -> None:
        while self.table.settle(2 * SLICE):
            await asyncio.sleep(0)

    def retype(self, resource: ResourceType) -> None:
        self.resource = resource
        self.table.scope = self.spec.scope(resource)

    def progressed(self) -> None:
        reflectors = self.reflectors
        self.synced = self.synced or all(each.watched for each in reflectors)
        ended = self.stopped or any(each.fault and each.fault.reason == "client_closed" for each in reflectors)
        if self.synced and not ended:
            self.lease.expires = min(each.contact for each in reflectors) + self._max_staleness
        else:
            self.lease.expires = -math.inf
        if ended or any(column.failures for column in list(self.table.derived.values())):  # so that they raise
            for stream in list(self.streams):
                stream.wakeup.set()
        self._progress.set()
        self._progress.clear()
