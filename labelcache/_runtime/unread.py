"""The events that a stream holds for its reader, and how they merge."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import Literal

import msgspec

from labelcache._objects.resource import Deleted, Resource, Update, packed_size

# Other events are bounded by the size of the cache. Objects that come and go between two reads are not.
MOST_PASSED = 100_000
MOST_PASSED_BYTES = 256 * 1024 * 1024


class Event(msgspec.Struct, frozen=True, gc=False):
    """`object` is the new state, or the final one. `old` is the state that this stream last gave for it.

    On a "deleted" event, `gone` is True if the object was deleted from the cluster, and False if it only left the
    query. It is None where the informer has a selector or fields of its own, since the server then does not say.
    """

    type: Literal["added", "modified", "deleted"]
    object: Resource
    old: Resource | None = None
    gone: bool | None = False


class Unread:
    """Each event has a numbered place in the line. A later one for the same object may take that place."""

    def __init__(self, members: Iterable[Resource] = ()) -> None:
        self._events = OrderedDict((place, Event("added", each)) for place, each in enumerate(members))
        self._last = {event.object.key: place for place, event in self._events.items()}
        self._initial = self._next_place = len(self._events)
        self._passed: dict[int, int] = {}  # the bytes of each object that came and went, by the place of its going
        self._passed_bytes = 0
        self._latest: tuple[Update, int, Event, int] | None = None

    def __len__(self) -> int:
        return len(self._events)

    @property
    def is_over_the_limit(self) -> bool:
        return len(self._passed) > MOST_PASSED or self._passed_bytes > MOST_PASSED_BYTES

    def add(self, before: Resource | None, after: Resource | None, update: Update) -> None:
        """Telling the latest update again changes nothing, so this can be interrupted."""
        if self._latest is None or self._latest[0] is not update:
            self._latest = update, *self._placed(_event_for(before, after, update))
        _, place, event, left = self._latest
        self._events[place] = event
        self._events.pop(left, None)
        if left in self._passed:
            self._passed[place] = self._passed.pop(left)
        self._last[event.object.key] = place

    def take(self) -> Event | None:
        if not self._events:
            return None
        place, event = self._events.popitem(last=False)
        self._latest = None
        if self._last.get(key := event.object.key) == place:
            del self._last[key]
        if self._passed:
            self._passed_bytes -= self._passed.pop(place, 0)
        return event

    def _placed(self, event: Event) -> tuple[int, Event, int]:
        """Its place, what to put there, and a place that it leaves."""
        place = self._last.get(event.object.key, -1)
        unread = self._events.get(place)
        merged = None if unread is None else _merged(unread, event)
        if merged and merged.type != "deleted":
            return place, merged, -1
        self._next_place += 1
        if merged:  # it goes last, so that it is not told before what came before it
            return self._next_place, merged, place
        if unread is not None and unread.type == "added" and place >= self._initial:
            size = self._passed[self._next_place] = packed_size(unread.object) + packed_size(event.object)
            self._passed_bytes += size
        return self._next_place, event, -1


def _event_for(before: Resource | None, after: Resource | None, update: Update) -> Event:
    if after is not None:
        return Event("added" if before is None else "modified", after, before)
    if isinstance(update, Deleted):
        return Event("deleted", update.final, before, update.certain or None)
    return Event("deleted", update, before)


def _merged(unread: Event, event: Event) -> Event | None:
    """One event that tells both, if there is one. An object's coming and its going are always told."""
    if unread.type == "added":
        return None if event.type == "deleted" else Event("added", event.object)
    if unread.type == "modified":
        return Event(event.type, event.object, unread.old, event.gone)
    if not unread.gone and unread.object.uid == event.object.uid:  # it left the query and came back
        return Event("modified", event.object, unread.old)
    return None
