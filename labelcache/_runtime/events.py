"""A stream of the changes to a query."""

from __future__ import annotations

import asyncio
import math
from collections import OrderedDict
from time import perf_counter
from typing import Literal, Self

import msgspec

from labelcache._errors import StaleError
from labelcache._objects.resource import Deleted, Resource, Update
from labelcache._selectors.requirement import Key
from labelcache._store import planner
from labelcache._store.guard import Guard
from labelcache._store.query import Query, compile_query
from labelcache._store.router import keys_beyond_labels
from labelcache._store.table import Table
from labelcache._wakeup import Wakeup

_LONGEST_TURN = 0.005


class Event(msgspec.Struct, frozen=True, gc=False):
    """`object` is the new state, or the final one. `old` is the state that this stream last gave for it.

    On a "deleted" event, `gone` is True if the object was deleted from the cluster, and False if it only left the
    query. It is None where the informer has a selector or fields of its own, since the server then does not say.
    """

    type: Literal["added", "modified", "deleted"]
    object: Resource
    old: Resource | None = None
    gone: bool | None = False


class EventStream:
    """Unread events are merged per object, so a slow reader costs at most two events an object."""

    def __init__(self, guard: Guard, query: Query, initial: bool, registry: set[EventStream]) -> None:
        self.guard = guard
        self.wakeup = Wakeup()
        self.query = query
        self._initial = initial
        self._registry = registry
        self._unread: OrderedDict[str, list[Event]] = OrderedDict()
        self._keys: set[Key] = set()
        self._state: Literal["new", "open", "closed"] = "new"
        self._turn_ends = 0.0

    async def __aenter__(self) -> Self:
        self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if perf_counter() > self._turn_ends:  # a reader that never awaits must not starve the watch
            await asyncio.sleep(0)
            self._turn_ends = perf_counter() + _LONGEST_TURN
        while (event := self.take_if_settled()) is None:
            if not await self.wait():
                raise StopAsyncIteration
        return event

    @property
    def closed(self) -> bool:
        return self._state == "closed"

    def open(self) -> None:
        if self._state != "new":
            raise RuntimeError("an event stream is used once; call events() again")
        self.guard.read("events", self._subscribe, None, int)

    def close(self) -> None:
        with self.guard.table.lock:
            self._state = "closed"
            self.guard.table.router.discard(self)
            self._registry.discard(self)
            self._unread.clear()
        self.wakeup.set()

    def take(self) -> Event | None:
        """The next event without waiting, or None once the stream is level with what reads show."""
        self.guard.table.settle()
        return self.take_if_settled()

    def take_if_settled(self) -> Event | None:
        """Lets a relist be applied in slices, instead of hurrying it."""
        table = self.guard.table
        with table.lock:
            if self._state == "new":
                raise RuntimeError("open the stream first: `async with informer.events(...) as events`")
            if not self._unread or table.pending:
                return None
            table.check(self._keys)
            key, events = next(iter(self._unread.items()))
            if len(events) == 1:
                del self._unread[key]
            return events.pop(0)

    def skip_unread(self) -> None:
        with self.guard.table.lock:
            self._unread.clear()

    async def wait(self) -> bool:
        """Until there is an event to take; False if the stream has been closed."""
        while True:
            with self.wakeup.listening() as woken:
                with self.guard.table.lock:
                    if self.closed or (self._unread and not self.guard.table.pending):
                        return not self.closed
                    self.guard.table.check(self._keys)
                if self.guard.lease.expires == -math.inf:  # no event will ever come
                    raise StaleError(self.guard.lease.why_not())
                await woken
                self._turn_ends = perf_counter() + _LONGEST_TURN

    def notify(self, row: int, before: Resource | None, after: Resource | None, update: Update) -> None:
        if after is not None:
            event = Event("added" if before is None else "modified", after, before)
        elif isinstance(update, Deleted):
            event = Event("deleted", update.final, before, update.certain or None)
        else:
            event = Event("deleted", update, before)
        key = event.object.key
        events = self._unread.setdefault(key, [])
        events[-1:] = _merged(events[-1], event) if events else [event]
        if not events:
            del self._unread[key]
        self.guard.table.when_settled.add(self.wakeup.set)

    def _subscribe(self, table: Table, _: None) -> int:
        terms = compile_query(table, self.query)
        self._keys = keys_beyond_labels(terms)
        table.check(self._keys)
        if self._initial:
            for resource in table.order.sorted(planner.select(table, terms)):
                self._unread[resource.key] = [Event("added", resource)]
        table.subscribe(self, terms)
        self._registry.add(self)
        self._state = "open"
        return len(self._unread)


def _merged(unread: Event, event: Event) -> list[Event]:
    """What to tell a reader who has seen neither."""
    if unread.type == "added":
        return [] if event.type == "deleted" else [Event("added", event.object)]
    if unread.type == "modified":
        return [Event(event.type, event.object, unread.old, event.gone)]
    if not unread.gone and unread.object.uid == event.object.uid:  # it left the query and came back
        return [Event("modified", event.object, unread.old)]
    return [unread, event]
