"""The steps of `wait_for`, apart, so that a blocking caller runs its predicate on its own thread."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Self

from labelcache._clock import now
from labelcache._errors import WaitTimeout, quoted
from labelcache._objects.resource import Resource
from labelcache._runtime.caller import Caller, deadline_in
from labelcache._runtime.inbox import Inbox
from labelcache._runtime.pacer import Pace
from labelcache._selectors.selector import selector_from
from labelcache._store.query import Query, list_objects
from labelcache._wakeup import Wakeup

Predicate = Callable[[list[Resource]], object]


class Wait:
    def __init__(self, caller: Caller, query: Query, predicate: Predicate, timeout: float | None, pace: Pace) -> None:
        self._pace = pace
        self._caller = caller
        self._query = query
        self._changes = Inbox(caller, query, initial=False, keeps_events=False)
        self._predicate = predicate
        self._timeout = timeout
        self._deadline = deadline_in(timeout)

    def __enter__(self) -> Self:
        self._changes.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._changes.close()

    def check(self) -> list[Resource] | None:
        """The list, if the predicate is true of it."""
        self._changes.skip_unread()
        with self._pace.charged():
            found = self._caller.read("list", list_objects, self._query, len)
            verdict = self._predicate(found)
        if inspect.iscoroutine(verdict):
            verdict.close()
            raise TypeError("the predicate must be a plain function, not a coroutine function")
        if verdict:
            return found
        if now() >= self._deadline:
            raise self._timed_out(found)
        return None

    async def changed(self) -> None:
        """Until `check` may go differently."""
        await self._changes.wait(while_fresh=True, deadline=self._deadline)
        if (rested := min(self._pace.rested_at, self._deadline)) > now():
            await self._caller.until(lambda: False, Wakeup(), self._changes.terms, rested)

    def _timed_out(self, found: list[Resource]) -> WaitTimeout:
        awaited = getattr(self._predicate, "__qualname__", "a predicate")
        asked = quoted(str(selector_from(self._changes.terms)), 200)
        seen = "".join(f", {each.key!r}" for each in found[:5]) + (", ..." if found[5:] else "")
        return WaitTimeout(
            f"timed out after {self._timeout:g} s waiting for {awaited} "
            f"on {self._caller.shared.resource} matching {asked}; last saw {len(found):,} objects{seen}"
        )
