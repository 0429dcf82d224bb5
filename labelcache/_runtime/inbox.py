"""The events of one query that have not been read yet."""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Literal

import msgspec

from labelcache._errors import StaleError
from labelcache._objects.resource import Deleted, Resource, Update
from labelcache._runtime.caller import Caller
from labelcache._selectors.requirement import Key, Terms, keys_beyond_labels
from labelcache._store import planner
from labelcache._store.contents import Contents
from labelcache._store.query import Query
from labelcache._wakeup import Wakeup


class Event(msgspec.Struct, frozen=True, gc=False):
    """`object` is the new state, or the final one. `old` is the state that this stream last gave for it.

    On a "deleted" event, `gone` is True if the object was deleted from the cluster, and False if it only left the
    query. It is None where the informer has a selector or fields of its own, since the server then does not say.
    """

    type: Literal["added", "modified", "deleted"]
    object: Resource
    old: Resource | None = None
    gone: bool | None = False


Events = tuple[Event, ...]


class Inbox:
    """A subscriber of a table. Its events are touched only under the table's lock: in `notify`, or within a read."""

    def __init__(self, caller: Caller, query: Query, *, initial: bool) -> None:
        self.terms: Terms = ()
        self._caller = caller
        self._table = caller.table
        self._query = query
        self._initial = initial
        self._keys: set[Key] = set()
        self._unread: OrderedDict[str, Events] = OrderedDict()
        self._latest: tuple[Update | None, Events] = None, ()  # the last update told, and its object's events after it
        self._arrived = Wakeup()
        self._state: Literal["new", "open", "closed"] = "new"

    @property
    def closed(self) -> bool:
        return self._state == "closed" or self._caller.closed

    def open(self) -> None:
        if self._state != "new":
            raise RuntimeError("an event stream is used once; call events() again")
        try:
            self._caller.read("events", self._subscribe, self._query, int)
        except BaseException:
            self._table.unsubscribe(self)
            raise
        self._state = "open"

    def close(self) -> None:
        if self._state == "open":
            self._table.unsubscribe(self)
        self._state = "closed"
        self._unread = OrderedDict()  # not cleared, since another thread may be taking from it
        self._arrived.set()

    def take(self) -> Event | None:
        return self._table.read(self._take, None) if self._is_readable() else None

    def take_if_settled(self) -> Event | None:
        """Lets a relist be applied in slices, instead of hurrying it."""
        return self._table.read_if_settled(self._take, None, self._arrived.set) if self._is_readable() else None

    def skip_unread(self) -> None:
        if self._is_readable():
            self._table.read(lambda *_: self._unread.clear(), None)

    async def wait(self, *, while_fresh: bool = False, deadline: float = math.inf) -> bool:
        """Until there is an event to take, or the deadline. Returns False if the stream has been closed."""
        try:
            await self._caller.until(self._has_news, self._arrived, self.terms if while_fresh else (), deadline)
        except StaleError:
            if not self.closed:
                raise
        return not self.closed

    def start(self, contents: Contents) -> Terms:
        self.terms = self._query.terms(contents)
        self._keys = keys_beyond_labels(self.terms)
        contents.check(self._keys)
        if self._initial:
            members = contents.sorted(planner.select(contents, self.terms))
            self._unread = OrderedDict((each.key, (Event("added", each),)) for each in members)
        return self.terms

    def notify(self, row: int, before: Resource | None, after: Resource | None, update: Update) -> None:
        event = _event_for(before, after, update)
        key = event.object.key
        if self._latest[0] is not update:
            unread = self._unread.get(key)
            self._latest = update, (*unread[:-1], *_merged(unread[-1], event)) if unread else (event,)
        self._keep(key, self._latest[1])
        self._arrived.set()

    def _subscribe(self, _: Contents, __: Query) -> int:
        self._table.subscribe(self, self._caller)
        return len(self._unread)

    def _is_readable(self) -> bool:
        if self._state == "new":
            raise RuntimeError("open the stream first: `async with informer.events(...) as events`")
        if self.closed:
            return False
        if self._caller.process.fork_flag.raised:
            self._caller.process.check()
        return True

    def _has_news(self) -> bool:
        if self.closed or not (self._unread or self._keys):
            return self.closed
        return bool(self._table.read_if_settled(self._peek, None, self._arrived.set))

    def _peek(self, contents: Contents, _: None) -> tuple[str, Events] | None:
        contents.check(self._keys)
        return next(iter(self._unread.items()), None)

    def _take(self, contents: Contents, _: None) -> Event | None:
        if not self._unread or not (oldest := self._peek(contents, None)):
            return None
        key, events = oldest
        self._keep(key, events[1:])
        return events[0]

    def _keep(self, key: str, events: Events) -> None:
        if events:
            self._unread[key] = events
        else:
            self._unread.pop(key, None)


def _event_for(before: Resource | None, after: Resource | None, update: Update) -> Event:
    if after is not None:
        return Event("added" if before is None else "modified", after, before)
    if isinstance(update, Deleted):
        return Event("deleted", update.final, before, update.certain or None)
    return Event("deleted", update, before)


def _merged(unread: Event, event: Event) -> Events:
    """What to tell a reader who has seen neither."""
    if unread.type == "added":
        return () if event.type == "deleted" else (Event("added", event.object),)
    if unread.type == "modified":
        return (Event(event.type, event.object, unread.old, event.gone),)
    if not unread.gone and unread.object.uid == event.object.uid:  # it left the query and came back
        return (Event("modified", event.object, unread.old),)
    return unread, event
