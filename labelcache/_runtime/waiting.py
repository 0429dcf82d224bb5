"""The steps of `wait_for`, apart, so that a blocking caller runs its predicate on its own thread."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Self

from labelcache._errors import WaitTimeout, quoted
from labelcache._objects.resource import Resource
from labelcache._runtime.events import EventStream
from labelcache._selectors.selector import Selector
from labelcache._store.query import compile_query, list_objects

Predicate = Callable[[list[Resource]], object]


class Wait:
    def __init__(self, changes: EventStream, predicate: Predicate, timeout: float | None) -> None:
        self._changes = changes
        self._predicate = predicate
        self._timeout = math.inf if timeout is None else timeout
        self._deadline = perf_counter() + self._timeout

    def __enter__(self) -> Self:
        self._changes.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._changes.close()

    def check(self) -> list[Resource] | None:
        """The list, if the predicate is true of it."""
        guard, query = self._changes.guard, self._changes.query
        self._changes.skip_unread()
        found = guard.read("list", list_objects, query, len)
        if inspect.iscoroutine(verdict := self._predicate(found)):
            verdict.close()
            raise TypeError("the predicate must be a plain function, not a coroutine function")
        if verdict:
            return found
        if perf_counter() < self._deadline:
            return None
        awaited = getattr(self._predicate, "__qualname__", "a predicate")
        asked = quoted(str(Selector._from(compile_query(guard.table, query))), 200)
        seen = "".join(f", {each.key!r}" for each in found[:5]) + (", ..." if found[5:] else "")
        raise WaitTimeout(
            f"timed out after {self._timeout:g} s waiting for {awaited} "
            f"on {guard.table.scope.resource} matching {asked}; last saw {len(found):,} objects{seen}"
        )

    async def changed(self) -> None:
        """Until `check` may go differently: after a change, at the deadline, or when the cache would go stale."""
        left = min(self._deadline, self._changes.guard.lease.expires) - perf_counter()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if left == math.inf else max(left, 0)):
                await self._changes.wait()
