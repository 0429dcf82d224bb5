"""One query's subscription to a table, from which a stream or a wait takes its events."""

from __future__ import annotations

import logging
import math
from typing import Literal

from labelcache._errors import StaleError, quoted
from labelcache._objects.resource import Resource, Update
from labelcache._runtime import unread
from labelcache._runtime.caller import Caller
from labelcache._runtime.unread import Event, Unread
from labelcache._selectors.requirement import EVERYTHING, Terms, keys_beyond_labels
from labelcache._selectors.selector import selector_from
from labelcache._store import planner
from labelcache._store.contents import Contents
from labelcache._store.query import Query
from labelcache._wakeup import Wakeup

log = logging.getLogger("labelcache")


class Inbox:
    """Its events are touched only under the table's lock: in `notify`, or within a read."""

    def __init__(self, caller: Caller, query: Query, *, initial: bool, keeps_events: bool = True) -> None:
        """A wait needs to know only that there has been one."""
        self.terms: Terms = ()
        self._caller = caller
        self._table = caller.table
        self._query = query
        self._initial = initial
        self._keeps_events = keeps_events
        self._can_fail = False  # it tests something that is computed
        self._unread = Unread()
        self._overflow = ""
        self._arrived = Wakeup()
        self._state: Literal["new", "open", "closed"] = "new"

    @property
    def closed(self) -> bool:
        return self._state == "closed" or self._caller.closed

    @property
    def is_new(self) -> bool:
        return self._state == "new"

    @property
    def has_unread(self) -> bool:
        return not self.closed and (bool(self._unread) or not self._table.is_settled)

    @property
    def has_overflowed(self) -> bool:
        return bool(self._overflow)

    def again(self, *, initial: bool) -> Inbox:
        """A new one, for the same query."""
        return Inbox(self._caller, self._query, initial=initial)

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
        self._unread = Unread()  # not cleared, since another thread may be taking from it
        self._arrived.set()

    def take(self) -> Event | None:
        return self._table.read(self._take, None) if self._is_readable() else None

    def take_if_settled(self) -> Event | None:
        """Lets a relist be applied in slices, instead of hurrying it."""
        return self._table.read_if_settled(self._take, None, self._arrived.set) if self._is_readable() else None

    def skip_unread(self) -> None:
        if self._is_readable():
            self._table.read(self._forget, None)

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
        self._can_fail = bool(keys_beyond_labels(self.terms))
        if self._initial:
            self._unread = Unread(contents.sorted(planner.select(contents, self.terms)))
        elif self._can_fail:
            planner.select(contents, self.terms)  # it raises if a member is in doubt
        return self.terms

    def notify(self, row: int, before: Resource | None, after: Resource | None, update: Update) -> None:
        events = self._unread
        if not self._overflow and (self._keeps_events or not events):
            events.add(before, after, update)
            if after is None and events.is_over_the_limit:
                self._give_up()
        self._arrived.set()

    def __repr__(self) -> str:
        asked = quoted(str(selector_from(self.terms)), 200)
        standing = "not open yet" if self.is_new else "closed" if self.closed else f"{len(self._unread):,} unread"
        matching = "" if self.is_new or self.terms == EVERYTHING else f" matching {asked}"
        return f"<EventStream of {self._caller.shared.resource}{matching}, {standing}>"

    def _give_up(self) -> None:
        self._overflow = (
            f"a stream of {self._caller.shared.resource} lost its events: more than {unread.MOST_PASSED:,} objects, "
            f"or {unread.MOST_PASSED_BYTES >> 20} MiB of them, came and went unread; open another, and keep reading it"
        )
        self._unread = Unread()
        self._table.unsubscribe(self)
        log.warning("%s", self._overflow)

    def _subscribe(self, _: Contents, __: Query) -> int:
        self._table.subscribe(self, self._caller)
        return len(self._unread)

    def _is_readable(self) -> bool:
        if self._state == "new":
            raise RuntimeError("open the stream first, in `async with`, or in `with` if it is a blocking one")
        if self.closed:
            return False
        if self._caller.process.fork_flag.raised:
            self._caller.process.check()
        return True

    def _has_news(self) -> bool:
        if self.closed or not (self._unread or self._can_fail or self._overflow):
            return self.closed
        return bool(self._table.read_if_settled(self._peek, None, self._arrived.set))

    def _peek(self, contents: Contents, _: None) -> bool:
        if self._overflow:
            raise StaleError(self._overflow, reason="behind")
        if self._can_fail:
            contents.check(self.terms)
        return bool(self._unread)

    def _take(self, contents: Contents, _: None) -> Event | None:
        return self._unread.take() if (self._unread or self._overflow) and self._peek(contents, None) else None

    def _forget(self, _: Contents, __: None) -> None:
        self._unread = Unread()
