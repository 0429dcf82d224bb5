"""The async Informer."""

from __future__ import annotations

import builtins
from typing import Any, Self

from labelcache._clock import now
from labelcache._objects.resource import Resource
from labelcache._runtime.caller import Caller
from labelcache._runtime.events import EventStream
from labelcache._runtime.factory import InformerFactory
from labelcache._runtime.inbox import Inbox
from labelcache._runtime.pacer import Pace
from labelcache._runtime.waiting import Predicate, Wait
from labelcache._selectors.fields import Fields
from labelcache._selectors.selector import SelectorLike
from labelcache._store.query import Namespaces, Query
from labelcache._store.reader import Reader


class Informer(Reader):
    """The cached objects of one resource. Get one from `Cache.informer`. In `async with`, it closes at the end."""

    def __init__(self, caller: Caller, factory: InformerFactory) -> None:
        super().__init__(caller)
        self._caller = caller
        self._factory = factory

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def events(
        self,
        selector: SelectorLike = "",
        *,
        namespace: Namespaces = None,
        fields: Fields = None,
        owner: Any = None,
        initial: bool = True,
    ) -> EventStream:
        """The changes to a query, starting with an "added" for each present member unless `initial` is false.

        >>> async with pods.events("app=web") as events:
        ...     async for event in events:
        ...         print(event.type, event.object.key)
        """
        return EventStream(Inbox(self._caller, Query(selector, namespace, fields, owner), initial=initial))

    async def wait_for(
        self,
        predicate: Predicate,
        selector: SelectorLike = "",
        *,
        namespace: Namespaces = None,
        fields: Fields = None,
        owner: Any = None,
        timeout: float | None = 60,
    ) -> builtins.list[Resource]:
        """Wait until `predicate` is true of the query's list, and return that list.

        >>> await pods.wait_for(lambda found: not found, "app=web")  # until they are gone
        """
        pace = Pace(self._factory.pacer, now)  # it holds the event loop for all the time that it takes
        with Wait(self._caller, Query(selector, namespace, fields, owner), predicate, timeout, pace) as wait:
            while (found := wait.check()) is None:
                await wait.changed()
            return found

    async def wait_for_write(self, written: Any, timeout: float | None = 60) -> None:
        """Wait until reads reflect a write. `written` is the server's answer to a create, replace, patch or delete."""
        await self._caller.wait_for_write(written, timeout)

    async def close(self) -> None:
        """End this informer, and its views, streams, waits and indexes. The watch stops with its last informer."""
        await self._factory.release(self._caller)

    def __repr__(self) -> str:
        return repr(self._caller)
