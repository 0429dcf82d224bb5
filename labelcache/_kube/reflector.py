"""Keeps a sink equal to a collection, by doing the I/O that SyncState asks for."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Protocol

from msgspec import structs

from labelcache._clock import now
from labelcache._errors import origin
from labelcache._kube.collection import Collection, ListForm
from labelcache._kube.discovery import Discovery, UnknownResource
from labelcache._kube.faults import Fault
from labelcache._kube.policy import GRACE, Policy
from labelcache._kube.proof import Round
from labelcache._kube.resource_type import ResourceType
from labelcache._kube.sync_state import Phase, Progress, SyncState
from labelcache._kube.transport import Channel, Transport
from labelcache._metrics import Metrics
from labelcache._objects.resource import Resource, Update, state_in
from labelcache._tasks import Tasks
from labelcache._wakeup import Wakeup, until

PAGE_SIZE = 500

_PATIENCE_OF_A_CHECK = 10  # seconds. Its probe holds nothing up, so it can wait for a slow server

log = logging.getLogger("labelcache")


class Staging(Protocol):
    def add(self, resources: list[Resource]) -> None: ...

    def differences(self) -> list[Update]: ...


class Sink(Protocol):
    """`namespace` tells a sink's reflectors apart."""

    metrics: Metrics

    def stage(self, namespace: str | None) -> Staging: ...

    def apply(self, updates: list[Update], after_version: str = "") -> bool:
        """Reads show them at once. Returns whether there is work left for another call."""

    def describe(self, resource: ResourceType, form: ListForm) -> None:
        """How the resource was served in the latest list."""

    def publish(self, namespace: str | None, progress: Progress) -> None: ...


class Reflector:
    def __init__(
        self,
        collection: Collection,
        sink: Sink,
        transport: Transport,
        discovery: Discovery,
        policy: Policy,
        tasks: Tasks,
    ) -> None:
        self._collection = collection
        self._sink = sink
        self._transport = transport
        self._discovery = discovery
        self._policy = policy
        self._all_tasks = tasks

    def start(self, progress: Progress) -> None:
        """It runs until the tasks that it was given are cancelled."""
        self._state = SyncState(self._policy, progress, now())
        self._published = progress
        self._step: asyncio.Timeout | None = None
        self._given_up: Fault | None = None
        self._plan_changed = Wakeup()
        self._tasks = Tasks(self._all_tasks)
        self._spawn(self._run())
        self._spawn(self._run_checks())

    def want_proof(self, moment: float) -> None:
        """Prove soon that the sink is complete as of a moment that has passed. Callers share the requests."""
        self._state.want_proof(moment)
        self._plan_changed.set()

    async def history(self, name: str, since: str) -> AsyncGenerator[Update, None]:
        """For one second, the changes to the objects with this name, inside the collection's selectors or not."""
        async with (
            self._transport.channel() as channel,
            self._collection.named(name).watch(channel, since, 1) as batches,
        ):
            async for batch in batches:
                for update in batch.updates:
                    yield update

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        tasks = self._tasks

        def restart_if_interrupted(task: asyncio.Task[None]) -> None:
            """Ctrl-C, or a signal's timeout, can land in any task. What it left half done, a list puts right."""
            if not task.cancelled() and (error := task.exception()) and tasks is self._tasks:
                tasks.cancel()
                if not self._all_tasks.cancelled:
                    self.start(structs.replace(self._published, must_list="internal"))
                    self._state.failed(self._counted(error), now())

        tasks.spawn(job).add_done_callback(restart_if_interrupted)

    # The main line

    async def _run(self) -> None:
        steps = {
            Phase.FINDING: self._find,
            Phase.LISTING: self._list,
            Phase.PROBING: self._probe,
            Phase.WATCHING: self._watch,
        }
        async with self._transport.channel() as channel:
            while True:
                await asyncio.sleep(max(0, self._state.resume_at - now()))
                try:
                    await self._apply([])  # a step that was given up may have left some work
                    await self._take_step(steps[self._state.phase](channel))
                except Exception as error:
                    self._state.failed(self._counted(error), now())
                    await channel.disconnect()
                self._publish()

    async def _take_step(self, step: Coroutine[Any, Any, None]) -> None:
        self._given_up = None
        try:
            async with asyncio.timeout(None) as self._step:
                await step
        except TimeoutError as error:
            raise self._given_up or error from None
        finally:
            self._step = None

    def _give_up(self, fault: Fault) -> None:
        """Make the probe or the watch fail. If it has just ended, the next probe finds out for itself."""
        if self._step and not self._given_up:
            self._given_up = fault
            self._step.reschedule(0)

    async def _find(self, _: Channel) -> None:
        """A 404 can mean that a CRD is gone, or only that it is served under another version."""
        collection = self._collection
        try:
            served = await self._discovery.resolve_again(collection.served)
        except UnknownResource as unknown:
            if unknown.conclusive:
                await self._apply(self._sink.stage(collection.namespace).differences())
            raise
        self._collection = replace(collection, served=served)
        self._state.found()

    async def _list(self, channel: Channel) -> None:
        self._sink.metrics.count("relists", self._state.begin_list(now()))
        try:
            await self._list_in_pages(channel, PAGE_SIZE)
        except Fault as fault:
            if fault.reason != "expired":
                raise
            # The continue token expired. Going on would mix two states; one request cannot be overtaken.
            self._sink.metrics.count("errors", "continue_expired")
            self._state.begin_list(now())
            await self._list_in_pages(channel, None)

    async def _list_in_pages(self, channel: Channel, page_size: int | None) -> None:
        collection, sink = self._collection, self._sink
        staging = sink.stage(collection.namespace)
        async with aclosing(collection.list(channel, page_size, self._policy.watch_timeout + GRACE)) as slices:
            async for latest in slices:
                await self._apply([])  # comparing is a read, and would hurry another namespace's relist
                staging.add(latest.resources)
                sink.metrics.count("listed_objects", amount=len(latest.resources))
        sink.describe(collection.served.type, latest.form)
        await self._apply(staging.differences())
        self._state.listed(latest.version, now())

    async def _probe(self, channel: Channel) -> None:
        if self._state.begin_probe(now()):
            self._state.probed(await self._collection.probe(channel, GRACE), channel.connection)

    async def _watch(self, channel: Channel) -> None:
        state, sink = self._state, self._sink
        version, seconds = state.begin_watch(now())
        self._plan_changed.set()
        async with self._collection.watch(channel, version, seconds) as batches:
            state.watch_accepted(channel.connection)
            self._publish()
            async for updates, reached, counts in batches:
                for kind, count in counts.items():
                    sink.metrics.count("events", kind.lower(), amount=count)
                work_left = sink.apply(updates, self._published.version)
                state.advanced(reached, bool(updates), now())
                self._publish()
                if work_left:
                    await self._apply([])
        state.watch_ended(now())

    async def _apply(self, updates: list[Update]) -> None:
        while self._sink.apply(updates):
            updates = []
            await asyncio.sleep(0)

    # Checks, beside it

    async def _run_checks(self) -> None:
        state = self._state

        def next_deed() -> float:
            return min(state.check_due(), state.outrun_at)

        while True:
            await until(lambda: now() >= next_deed(), self._plan_changed, look_again=next_deed)
            if now() >= state.check_due():
                self._spawn(self._check(state.begin_check(now())))
            else:
                self._give_up(state.outrun())

    async def _check(self, check: Round) -> None:
        state, collection = self._state, self._collection
        try:
            async with self._transport.channel() as channel:
                server_version = await collection.probe(channel, _PATIENCE_OF_A_CHECK + GRACE)
                if state.check_probed(check, server_version, channel.connection, now()):
                    self._publish()
                    await self._follow_check(check, channel)
                state.check_ended(check, now())
        except Exception as error:
            fault = self._counted(error)
            if state.check_failed(check, fault, now()):
                self._give_up(fault)
        self._publish()
        self._plan_changed.set()

    async def _follow_check(self, check: Round, channel: Channel) -> None:
        async with self._collection.watch(channel, check.version, check.seconds) as batches:
            check.watch_accepted(channel.connection)
            async for batch in batches:
                if batch.updates:
                    check.changed(state_in(batch.updates[-1]).resource_version, now())

    # Reporting

    def _counted(self, error: BaseException) -> Fault:
        fault = _as_fault(error)
        self._sink.metrics.count("errors", fault.reason)
        return fault

    def _publish(self) -> None:
        before, progress = self._published, self._state.progress()
        self._published = progress
        self._sink.publish(self._collection.namespace, progress)
        if progress.alarmed and not before.alarmed:
            log.warning("%s: lost contact: %s", self._collection, progress.fault)
        elif before.alarmed and not progress.alarmed:
            log.warning("%s: back in contact", self._collection)


def _as_fault(error: BaseException) -> Fault:
    """A bug here must not leave the cache looking alive."""
    if isinstance(error, Fault):
        return error.with_traceback(None)  # the frames may hold a page of objects
    return Fault("internal", f"unexpected {origin(error)}")
