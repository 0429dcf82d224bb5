"""One caller's hold on a shared informer. The async and the blocking `Informer` are both faces of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from labelcache._clock import now
from labelcache._errors import StaleError, WaitTimeout, quoted
from labelcache._metrics import QueryMeter
from labelcache._runtime.process import Process
from labelcache._runtime.shared import SharedInformer
from labelcache._runtime.write import Write
from labelcache._selectors.requirement import Terms
from labelcache._store.access import Access
from labelcache._store.contents import Contents
from labelcache._store.query import Request
from labelcache._wakeup import Wakeup, until

R = TypeVar("R", bound=Request)
T = TypeVar("T")


class Caller(Access):
    """Its views, streams, waits and claims on indexes end when it is closed."""

    def __init__(self, shared: SharedInformer, process: Process, *, metered: bool) -> None:
        super().__init__(shared.table)
        self.shared = shared
        self.process = process
        self._freshness = shared.freshness
        self._fork_flag = process.fork_flag
        self._meters: Mapping[str, QueryMeter] | None = shared.metrics if metered else None
        self._closed = False

    @property
    def closed(self) -> bool:
        return self._closed or self.shared.stopped

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.table.release(self)
            self.shared.disturbed.set()

    def read(self, operation: str, answer: Callable[[Contents, R], T], request: R, size_of: Callable[[T], int]) -> T:
        started = now()
        size = None
        try:
            if started > self._freshness.until or self._closed or self._fork_flag.raised:
                self.check(())
                self.check(self.table.read(_terms_of, request))
            result = self.table.read(answer, request)
            size = size_of(result)
            return result
        finally:
            if self._meters is not None:
                self._meters[operation].observe(now() - started, size)

    def check(self, terms: Terms) -> None:
        """Raise unless an answer about objects that meet `terms` can be vouched for."""
        if self._closed:
            raise StaleError(f"the informer for {self.shared.resource} is closed", reason="client_closed")
        self.process.check()
        self._freshness.check(terms)

    async def until(
        self, condition: Callable[[], object], wakeup: Wakeup, terms: Terms, deadline: float = math.inf
    ) -> bool:
        """Wait for a condition, which `wakeup` says may have changed. Returns False at the deadline.

        It raises as `check` does, as soon as that would.
        """
        is_met = False

        def is_over() -> bool:
            nonlocal is_met
            self.check(terms)
            is_met = bool(condition())
            return is_met or now() >= deadline

        def look_again() -> float:
            return min(deadline, self._freshness.deadline(terms))

        await until(is_over, wakeup, self.shared.disturbed, look_again=look_again)
        return is_met

    async def wait_for_write(self, written: Any, timeout: float | None) -> None:
        shared = self.shared
        write = Write.of(written, shared.resource)
        self.check(())
        with shared.writes.following(write) as followed:
            is_seen = partial(shared.writes.has_seen, followed)
            if not await self.until(is_seen, followed.wakeup, followed.terms, deadline_in(timeout)):
                reflectors = list(self._freshness.concerned(followed.terms))[:5]
                versions = ", ".join(self._freshness.progress(each).version for each in reflectors)
                raise WaitTimeout(
                    f"timed out after {timeout:g} s waiting for {write}; "
                    f"last saw version {versions} of {self._freshness.trouble(followed.terms).text}"
                )

    def __repr__(self) -> str:
        scope, freshness = self.table.scope, self._freshness
        namespaces = sorted(scope.namespaces or ())
        where = f" in {', '.join(namespaces)}" if len(namespaces) < 4 else f" in {len(namespaces):,} namespaces"
        selectors = ",".join(filter(None, (scope.label_selector, scope.field_selector)))
        parts = [f"{self.shared.resource}{where if namespaces else ''}"]
        parts += [quoted(selectors, 200)] * bool(selectors) + ["metadata only"] * scope.metadata_only
        parts += [str(scope.shard)] if scope.shard else []
        parts += ["closed" if self.closed else f"{self.table.sizes().objects:,} objects"]
        parts += ["stale"] * (not self.closed and now() > freshness.until)
        return f"<Informer for {', '.join(parts)}>"


def deadline_in(timeout: float | None) -> float:
    return math.inf if timeout is None else now() + timeout


def _terms_of(contents: Contents, request: Request) -> Terms:
    return request.terms(contents)
