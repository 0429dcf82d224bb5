"""Keeps a sink equal to a collection, by doing the I/O that SyncState asks for."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from labelcache._clock import now
from labelcache._kube.audit import Audit
from labelcache._kube.channel import Channel
from labelcache._kube.collection import Collection
from labelcache._kube.discovery import Discovery, UnknownResource
from labelcache._kube.faults import Fault, Overrun, as_fault
from labelcache._kube.gathering import Gathering
from labelcache._kube.listing import Listing
from labelcache._kube.policy import GRACE, Policy
from labelcache._kube.proof import Round
from labelcache._kube.sink import ListForm, Sink, apply_in_slices
from labelcache._kube.stream import Batches
from labelcache._kube.sync_state import Phase, Progress, SyncState
from labelcache._kube.transport import Transport
from labelcache._objects.resource import Update, state_in
from labelcache._tasks import Tasks
from labelcache._wakeup import Wakeup, until

_PATIENCE_OF_A_CHECK = 10  # seconds. Its probe holds nothing up, so it can wait for a slow server
_LONGEST_HISTORY = 30  # seconds

log = logging.getLogger("labelcache")


class _Hurry(Exception):
    """Ends a watch that has done nothing wrong."""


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
        self._given_up: Exception | None = None
        self._audit: Audit | None = None
        self._audit_task: asyncio.Task[None] | None = None
        self._plan_changed = Wakeup()
        self._gathering = Gathering()
        self._tasks = Tasks(self._all_tasks)
        self._spawn(self._run())
        self._spawn(self._run_beside())

    def want_proof(self, moment: float, *, among_many: bool = False) -> None:
        """Prove soon that the sink is complete as of a moment that has passed. Callers share the requests.

        The checks of many reflectors would queue for connections, so each of those restarts its own watch instead.
        """
        if not among_many:
            self._state.want_proof(moment)
            self._plan_changed.set()
        elif self._state.hurry(moment):
            self._give_up(_Hurry())

    def expect_write(self) -> None:
        """Its event is to be read as soon as it arrives."""
        self._gathering.pause()

    async def history(
        self, namespace: str, name: str, since: str, *, metadata_only: bool
    ) -> AsyncGenerator[list[Update], None]:
        """For a while, the changes to objects inside the collection's selectors or not. "" is any namespace or name.

        It gives nothing while connections are scarce.
        """
        if not self._transport.has_spares:
            return
        collection = self._collection.unfiltered(namespace, name, metadata_only=metadata_only)
        try:
            async with (
                self._transport.spare_channel() as channel,
                collection.watch(channel, since, _LONGEST_HISTORY, patience=GRACE) as batches,
            ):
                async for batch in batches:
                    yield batch.updates
        except Fault as fault:
            raise self._counted(fault) from None

    def _spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        tasks = self._tasks

        def restart_if_interrupted(task: asyncio.Task[None]) -> None:
            """Ctrl-C, or a signal's timeout, can land in any task. What it left half done, a list puts right."""
            if not task.cancelled() and (error := task.exception()) and tasks is self._tasks:
                tasks.cancel()
                if not self._all_tasks.cancelled:
                    self.start(structs.replace(self._published, must_list="internal"))
                    self._state.failed(self._counted(error), now())

        task = tasks.spawn(job)
        task.add_done_callback(restart_if_interrupted)
        return task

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
                    await apply_in_slices(self._sink, [])  # a step that was given up may have left some work
                    await self._take_step(steps[self._state.phase](channel))
                except _Hurry:
                    self._state.watch_left()
                    await channel.disconnect()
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

    def _give_up(self, why: Exception) -> None:
        """Make the probe or the watch fail. If it has just ended, the next round finds out for itself."""
        if self._step and not self._given_up:
            self._given_up = why
            self._step.reschedule(0)

    async def _find(self, _: Channel) -> None:
        """A 404 can mean that a CRD is gone, or only that it is served under another version."""
        self._stop_audit()
        collection = self._collection
        try:
            served = await self._discovery.resolve_again(collection.served)
        except UnknownResource as unknown:
            if unknown.conclusive:
                await apply_in_slices(self._sink, self._sink.stage(collection.namespace).differences())
            raise
        self._collection = replace(collection, served=served)
        self._state.found()

    async def _list(self, channel: Channel) -> None:
        self._stop_audit()
        state, sink = self._state, self._sink
        async with sink.list_turns:
            await self._transport.wait_for_turn_to_list()
            sink.metrics.count("relists", state.begin_list(now()))
            staging, summary = await self._listing(self._note_page_fault).compare(channel)
        # Built-in kinds leave an empty token out.
        sink.describe(self._collection.served.type, ListForm(summary.kind, is_custom=summary.token == ""))
        await apply_in_slices(self._sink, staging.differences())
        state.listed(summary.version, now())

    def _listing(self, note: Callable[[Fault], object]) -> Listing:
        return Listing(self._collection, self._sink, self._policy.watch_timeout + GRACE, note)

    def _note_page_fault(self, fault: Fault) -> None:
        self._state.page_failed(self._counted(fault), now())
        self._publish()

    async def _probe(self, channel: Channel) -> None:
        async with nullcontext() if channel.is_connected else self._transport.connect_turns:
            if self._state.begin_probe(now()):
                delivers = await self._test_delivery(channel)
                self._state.probed(await self._collection.probe(channel, GRACE), channel.connection, delivers=delivers)

    async def _test_delivery(self, channel: Channel) -> bool:
        """Whether a watch that is silent and does not end can be believed."""
        habits, collection = self._state.habits, self._collection
        if habits.may_ignore_timeouts:
            with suppress(Fault):  # the probe, which comes next, reports what is wrong
                held = self._sink.any_object(collection.namespace)
                if held is None and collection.shard:  # the server may list other shards' objects
                    held = await collection.any_object(channel)
                if held is None:
                    return await collection.is_empty(channel)
                if await collection.stays_open(channel, held, to_the_end=not habits.ignores_timeouts):
                    habits.learn_that_timeouts_are_ignored()
                    return True
        return False

    async def _watch(self, channel: Channel) -> None:
        state, sink = self._state, self._sink
        version, seconds = state.begin_watch(now())
        self._plan_changed.set()
        try:
            async with self._open_watch(channel, version, seconds) as batches:
                state.watch_accepted(channel.connection, now())
                self._publish()
                async for updates, reached, counts in batches:
                    for kind, count in counts.items():
                        sink.metrics.count("events", kind.lower(), amount=count)
                    if self._audit:
                        self._audit.note(updates)
                    work_left = sink.apply(updates, self._published.version)
                    state.advanced(reached, bool(updates), now())
                    self._publish()
                    self._gathering.note(len(updates), channel.socket)
                    if work_left:
                        await apply_in_slices(self._sink, [])
        except Overrun as overrun:
            state.watch_ended(now(), overrun)
        else:
            state.watch_ended(now())
        finally:
            self._gathering.release()

    def _open_watch(self, channel: Channel, version: str, seconds: int) -> AbstractAsyncContextManager[Batches]:
        habits = self._state.habits
        return self._collection.watch(channel, version, seconds, patience=habits.patience(seconds), grace=habits.grace)

    # Beside it: checks and audits

    async def _run_beside(self) -> None:
        state = self._state

        def next_deed() -> float:
            return min(state.check_due(), state.audit_due(), state.outrun_at)

        while True:
            await until(lambda: now() >= next_deed(), self._plan_changed, look_again=next_deed)
            if now() >= state.outrun_at:
                self._give_up(state.outrun())
            elif now() >= state.audit_due():
                state.begin_audit(now())
                self._audit_task = self._audit_task or self._spawn(self._run_audit())
            else:
                state.plan_check(now())
                self._spawn(self._check())

    async def _check(self) -> None:
        state, transport, check = self._state, self._transport, None
        # Checks that overlap are too many for the spare channels, so each informer has room set aside for them.
        lend = transport.channel if self._policy.most_checks > 1 else transport.spare_channel
        try:
            async with lend() as channel:
                check = state.begin_check(now())
                if state.is_of_use(check):
                    await self._follow_check(check, channel)
            state.check_ended(check)
        except Exception as error:
            fault = self._counted(error)
            if state.check_failed(check or state.begin_check(now()), fault, now()):
                self._give_up(fault)
        self._publish()
        self._plan_changed.set()

    async def _follow_check(self, check: Round, channel: Channel) -> None:
        state = self._state
        check.delivers = await self._test_delivery(channel)
        server_version = await self._collection.probe(channel, _PATIENCE_OF_A_CHECK + GRACE)
        if not state.check_probed(check, server_version, channel.connection, now()):
            return
        self._publish()
        try:
            async with self._open_watch(channel, check.version, check.seconds) as batches:
                check.watch_accepted(channel.connection, now())
                async for batch in batches:
                    if batch.updates:
                        check.changed(state_in(batch.updates[-1]).resource_version, now())
        except Overrun as overrun:
            state.check_watched(check, now(), overrun)
        else:
            state.check_watched(check, now())

    async def _run_audit(self) -> None:
        self._audit = Audit(self._listing(self._counted), self._transport, self._catch_up)
        try:
            if await self._audit.finds_drift():
                self._give_up(self._state.drifted())
        except Fault as fault:
            self._state.audit_failed(self._counted(fault), now())
        self._audit = self._audit_task = None
        self._plan_changed.set()

    async def _catch_up(self) -> None:
        self.want_proof(moment := now())
        await until(lambda: self._published.as_of >= moment, self._plan_changed)

    def _stop_audit(self) -> None:
        if self._audit_task:
            self._audit_task.cancel()
        self._audit = self._audit_task = None

    # Reporting

    def _counted(self, error: BaseException) -> Fault:
        fault = as_fault(error)
        self._sink.metrics.count("errors", fault.reason)
        log.debug("%s: failed (%s): %s", self._collection, fault.reason, fault)
        return fault.with_traceback(None)  # the frames may hold a page of objects

    def _publish(self) -> None:
        before, progress = self._published, self._state.progress()
        self._published = progress
        self._sink.publish(self._collection.namespace, progress)
        if progress.as_of != before.as_of:
            self._plan_changed.set()
        if progress.alarmed and not before.alarmed:
            log.warning("%s: lost contact: %s", self._collection, progress.fault)
        elif before.alarmed and not progress.alarmed:
            log.warning("%s: back in contact", self._collection)
