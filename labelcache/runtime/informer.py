"""One caller's hold on a watch."""

from __future__ import annotations

import asyncio
import builtins
import inspect
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from labelcache.errors import WaitTimeout, quoted
from labelcache.objects.resource import Resource
from labelcache.runtime.events import EventStream
from labelcache.runtime.watch import Watch
from labelcache.runtime.writes import Write, until_seen
from labelcache.selectors.fields import Fields
from labelcache.selectors.selector import Selector, SelectorLike
from labelcache.store.guard import Lease
from labelcache.store.query import compile_query
from labelcache.store.reader import Reader

Predicate = Callable[[list[Resource]], object]


class Informer(Reader):
    """The cached objects of one resource. Get one from `Cache.informer`."""

    def __init__(self, watch: Watch, release: Callable[[Watch], Awaitable[None]]) -> None:
        super().__init__(watch.new_guard())
        self._watch = watch
        self._release = release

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
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        query: dict[str, Any] = {"namespace": namespace, "fields": fields, "owner": owner}
        async with self.events(selector, **query, initial=False) as changes:
            while True:
                changes.skip_unread()
                found = self.list(selector, **query)
                if inspect.iscoroutine(verdict := predicate(found)):
                    verdict.close()
                    raise TypeError("the predicate must be a plain function, not a coroutine function")
                if verdict:
                    return found
                if deadline is not None and asyncio.get_running_loop().time() >= deadline:
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await changes.wait()
        asked = str(Selector._from(compile_query(self._table, (selector, namespace, fields, owner))))
        seen = "".join(f", {each.key!r}" for each in found[:5]) + (", ..." if found[5:] else "")
        raise WaitTimeout(
            f"timed out after {timeout:g} s waiting for {getattr(predicate, '__qualname__', 'the predicate')} "
            f"on {self._watch.resource} matching {quoted(asked, 200)}; last saw {len(found):,} objects{seen}"
        )

    async def wait_for_write(self, written: Any, timeout: float | None = 60) -> None:
        """Wait until reads reflect a write. `written` is the server's answer to a create, replace, patch or delete."""
        watch = self._watch
        write = Write.of(written, watch.resource)
        try:
            async with asyncio.timeout(timeout):
                if self._guard.lease is watch.lease:
                    await until_seen(watch, write)
        except TimeoutError:
            versions = ", ".join(each.version for each in watch.reflectors[:5])
            raise WaitTimeout(
                f"timed out after {timeout:g} s waiting for {write}; last saw version {versions} of {watch.trouble()}"
            ) from None
        self._guard.read("wait_for_write", lambda *_: None, None, bool)  # raises if it is closed or stale

    async def close(self) -> None:
        """Give up this hold: reads raise and event streams end. The watch stops with its last informer."""
        if self._guard.lease is self._watch.lease:
            self._guard.lease = Lease(-math.inf, f"the informer for {self._watch.resource} is closed".__str__)
            for stream in list(self._watch.streams):
                if stream.guard is self._guard:
                    stream.close()
            await self._release(self._watch)

    def __repr__(self) -> str:
        return f"<Informer for {self._watch.resource}>"
