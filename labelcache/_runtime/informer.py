"""One caller's hold on a watch."""

from __future__ import annotations

import asyncio
import builtins
import math
from collections.abc import Awaitable, Callable
from typing import Any

from labelcache._errors import WaitTimeout
from labelcache._objects.resource import Resource
from labelcache._runtime.events import EventStream
from labelcache._runtime.waiting import Predicate, Wait
from labelcache._runtime.watch import Watch
from labelcache._runtime.writes import Write, until_seen
from labelcache._selectors.fields import Fields
from labelcache._selectors.selector import SelectorLike
from labelcache._store.guard import Lease
from labelcache._store.reader import Reader


class Informer(Reader):
    """The cached objects of one resource. Get one from `Cache.informer`."""

    def __init__(self, watch: Watch, release: Callable[[Watch], Awaitable[None]]) -> None:
        super().__init__(watch.new_guard())
        self._watch = watch
        self._release = release
        self._waits: set[asyncio.Timeout] = set()

    def events(
        self,
        selector: SelectorLike = "",
        *,
        namespace: str | None = None,
        fields: Fields = None,
        owner: Any = None,
        initial: bool = True,
    ) -> EventStream:
        """The changes to a query, starting with an "added" for each present member unless `initial` is false.

        >>> async with pods.events("app=web") as events:
        ...     async for event in events:
        ...         print(event.type, event.object.key)
        """
        return EventStream(self._guard, (selector, namespace, fields, owner), initial, self._watch.streams)

    async def wait_for(
        self,
        predicate: Predicate,
        selector: SelectorLike = "",
        *,
        namespace: str | None = None,
        fields: Fields = None,
        owner: Any = None,
        timeout: float | None = 60,
    ) -> builtins.list[Resource]:
        """Wait until `predicate` is true of the query's list, and return that list.

        >>> await pods.wait_for(lambda found: not found, "app=web")  # until they are gone
        """
        changes = self.events(selector, namespace=namespace, fields=fields, owner=owner, initial=False)
        with Wait(changes, predicate, timeout) as wait:
            while (found := wait.check()) is None:
                await wait.changed()
            return found

    async def wait_for_write(self, written: Any, timeout: float | None = 60) -> None:
        """Wait until reads reflect a write. `written` is the server's answer to a create, replace, patch or delete."""
        watch = self._watch
        write = Write.of(written, watch.resource)
        self._guard.check()
        try:
            async with asyncio.timeout(timeout) as waiting:
                self._waits.add(waiting)
                await until_seen(watch, write)
        except TimeoutError:
            self._guard.check()
            versions = ", ".join(each.version for each in watch.reflectors[:5])
            raise WaitTimeout(
                f"timed out after {timeout:g} s waiting for {write}; last saw version {versions} of {watch.trouble()}"
            ) from None
        finally:
            self._waits.discard(waiting)
        self._guard.check()

    async def close(self) -> None:
        """Give up this hold: reads raise and event streams end. The watch stops with its last informer."""
        if self._guard.lease is self._watch.lease:
            self._guard.lease = Lease(-math.inf, f"the informer for {self._watch.resource} is closed".__str__)
            for stream in list(self._watch.streams):
                if stream.guard is self._guard:
                    stream.close()
            for waiting in self._waits:
                if not waiting.expired():
                    waiting.reschedule(0)
            await self._release(self._watch)

    def __repr__(self) -> str:
        return f"<Informer for {self._watch.resource}>"
