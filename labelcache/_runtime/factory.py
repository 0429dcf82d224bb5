"""What stands behind a `Cache`, async or blocking: the connection, and the informers that are shared."""

from __future__ import annotations

import asyncio
import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from labelcache._backoff import Backoff
from labelcache._clock import now
from labelcache._errors import StaleError, SyncError, WaitTimeout, quoted
from labelcache._kube.credentials import Credentials
from labelcache._kube.discovery import Discovery, Served, UnknownResource, resource_name
from labelcache._kube.faults import Fault
from labelcache._kube.login import Login
from labelcache._kube.transport import Transport
from labelcache._metrics import Metrics
from labelcache._runtime.caller import Caller, deadline_in
from labelcache._runtime.pacer import Pacer
from labelcache._runtime.process import FORKED, Process
from labelcache._runtime.shared import HOPELESS, Link, Options, SharedInformer
from labelcache._store.scope import Scope
from labelcache._tasks import Tasks
from labelcache._wakeup import Wakeup, until

_LONGEST_CATCH_UP = 30  # seconds that the first use in a forked child waits

log = logging.getLogger("labelcache")


class InformerFactory:
    def __init__(self, credentials: Credentials, options: Options) -> None:
        self.options = options
        self.process = Process()
        self.pacer = Pacer()
        self.closed = False
        self._link = _link_for(Login(credentials))
        self._callers: dict[SharedInformer, set[Caller]] = {}
        self._unresolved: list[Metrics] = []  # one for each call of `informer` that does not know its resource yet
        self._health = Wakeup()
        self._taken_over = (0, -math.inf)  # by which process, and when
        self._inherited: list[object] = []

    @property
    def login(self) -> Login:
        return self._link.transport.login

    @property
    def shared(self) -> list[SharedInformer]:
        return list(self._callers)

    @property
    def healthy(self) -> bool:
        return now() <= self._healthy_until()

    async def wait_for_health(self, healthy: bool, timeout: float | None) -> None:
        deadline = deadline_in(timeout)

        def is_over() -> bool:
            if self.healthy == healthy:
                return True
            self.process.check()
            if self.closed:
                raise StaleError("the cache is closed", reason="client_closed")
            if now() >= deadline:
                raise WaitTimeout(f"timed out after {timeout:g} s waiting for health to change; {self._standing()}")
            return False

        def look_again() -> float:
            return deadline if healthy else min(deadline, self._healthy_until())

        await until(is_over, self._health, look_again=look_again)

    async def open(self) -> None:
        if self.process.is_parent:
            raise SyncError(FORKED, reason="client_closed")
        self.process.claim()
        try:
            await self._link.transport.open()
        except Fault as fault:
            raise SyncError(str(fault), reason=fault.reason) from None
        if self.closed:
            raise SyncError("the cache is closed", reason="client_closed")

    async def informer(self, name: str, requested: Scope, timeout: float | None) -> Caller:
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        text = resource_name(name)
        if served := self._recall(text):
            await self.open()
            caller = self._join(served, requested)
        else:
            with self._counted_as_unsynced(text):
                served = await self._resolve_patiently(text, deadline)
                await self.open()
                caller = self._join(served, requested)
        try:
            async with asyncio.timeout_at(deadline):
                await caller.shared.wait_until_synced()
        except BaseException as error:
            await self.release(caller)
            if isinstance(error, TimeoutError):
                reason, trouble = caller.shared.freshness.trouble()
                raise SyncError(f"timed out after {timeout:g} s syncing {trouble}", reason=reason) from None
            raise
        return caller

    async def resolve(self, name: str) -> Served:
        text = resource_name(name)
        await self.open()
        try:
            return self._recall(text) or await self._link.discovery.resolve(text)
        except Fault as fault:
            raise SyncError(str(fault), reason=fault.reason) from None

    async def release(self, caller: Caller) -> None:
        caller.close()
        if not self.process.is_parent and self._stop_if_unused(caller.shared):
            await caller.shared.wait_until_stopped()

    async def close(self) -> None:
        if self.process.is_parent:
            self.abandon()
            return
        self.closed = True
        while self._callers:
            self._callers.popitem()[0].stop()
        self._health.set()
        try:
            await self._link.tasks.join()
        finally:
            await self._link.transport.close()

    def abandon(self) -> None:
        """Close the copy that a forked child has. The tasks and connections are the parent's, and stay as they are."""
        self.closed = True
        for shared, callers in self._callers.items():
            shared.metrics.close()
            for caller in callers:
                caller.close()

    async def take_over(self) -> None:
        """Carry on in a forked child, and wait to catch up, so that its first read shows what happened meanwhile."""
        if self._taken_over[0] != os.getpid():
            # Never to be freed: closing the parent's connections, as their finalizers would, breaks them for it too.
            self._inherited.append(self._link)
            self._link = _link_for(self.login.for_child())
            while self._unresolved:  # calls that were under way on the parent's other threads
                self._unresolved.pop().close()
            for shared, callers in list(self._callers.items()):
                shared.after_fork(self._link)
                if not shared.freshness.synced:
                    callers.clear()
                self._stop_if_unused(shared)
            self._taken_over = os.getpid(), now()
        started = self._taken_over[1]
        deadline = started + _LONGEST_CATCH_UP

        def has_caught_up() -> bool:
            return now() >= deadline or all(each.freshness.has_heard_since(started) for each in self._callers)

        await until(has_caught_up, self._health, look_again=lambda: deadline)

    def _recall(self, text: str) -> Served | None:
        return self._link.discovery.recall(text, [each.resource for each in self._callers])

    async def _resolve_patiently(self, text: str, deadline: float | None) -> Served:
        """Waits out an outage, and waits for a CRD unless the name looks like a typo."""
        backoff = Backoff(ceiling=2)
        last: Fault | None = None
        try:
            async with asyncio.timeout_at(deadline):
                while True:
                    await self.open()
                    try:
                        return await self._link.discovery.resolve(text)
                    except Fault as fault:
                        if fault.reason in HOPELESS or (isinstance(fault, UnknownResource) and fault.is_typo):
                            raise SyncError(str(fault), reason=fault.reason) from None
                        if last is None:
                            log.warning("waiting for %s: %s", quoted(text), fault)
                        last = fault
                    await asyncio.sleep(backoff.delay(last.retry_after))
        except TimeoutError:
            if self.login.is_loading or not self.login.host:
                last = Fault("configuration", "the credentials are not loaded yet; is a plugin waiting for a sign-in?")
            cause = last or Fault("timeout", f"{self.login.host} has not answered")
            raise SyncError(f"timed out looking up {quoted(text)}: {cause}", reason=cause.reason) from None

    @contextmanager
    def _counted_as_unsynced(self, text: str) -> Iterator[None]:
        metrics = Metrics(self.options.registry, (self.options.name, text), lambda: {"synced": 0})
        self._unresolved.append(metrics)
        self._health.set()
        try:
            yield
        finally:
            self._unresolved = [each for each in self._unresolved if each is not metrics]
            metrics.close()
            self._health.set()

    def _join(self, served: Served, requested: Scope) -> Caller:
        for shared in self._callers:
            if shared.served == served and shared.table.scope == requested and not shared.stopped:
                break
        else:
            scopes = [requested, *(each.table.scope for each in self._callers)]
            watches = sum(len(scope.namespaces or [None]) for scope in scopes)
            self._link.transport.check_room(watches * self.options.policy.connections)
            shared = SharedInformer(served, requested, self.options, self._link, self._health)
            self._callers[shared] = set()
            self._health.set()
        caller = Caller(shared, self.process, metered=self.options.registry is not None)
        self._callers[shared].add(caller)
        return caller

    def _stop_if_unused(self, shared: SharedInformer) -> bool:
        if shared not in self._callers:
            return False
        self._callers[shared] = {each for each in self._callers[shared] if not each.closed}
        if self._callers[shared]:
            return False
        del self._callers[shared]
        shared.stop()
        return True

    def _healthy_until(self) -> float:
        if self.closed or self._unresolved or self.process.is_parent:
            return -math.inf
        return min((each.freshness.until for each in self.shared), default=math.inf)

    def _standing(self) -> str:
        if self._unresolved:
            return f"{quoted(self._unresolved[0].labels[-1])} has not been found yet"
        unfit = [each.freshness for each in self.shared if now() > each.freshness.until]
        return unfit[0].trouble().text if unfit else "the cache is healthy"

    def __repr__(self) -> str:
        resources = ", ".join(sorted({str(each.resource) for each in self.shared})) or "nothing"
        standing = "closed" if self.closed else f"watching {resources}"
        return f"<Cache {self.options.name!r} of {self.login.host or 'no cluster yet'}, {standing}>"


def _link_for(login: Login) -> Link:
    transport = Transport(login)
    return Link(transport, Discovery(transport), Tasks())
