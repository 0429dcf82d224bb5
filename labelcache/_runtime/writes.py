"""Read-your-writes, for `wait_for_write` and for `wrap`: whether a table has got past a write.

A write in the table's scope makes an event, so it is enough to wait for its version. One outside the scope makes
none, yet the watch may still owe earlier events about the object. To find out, a second, short watch replays that
object's history. Where that cannot be done, proof of freshness from after the write settles it.
"""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from labelcache._clock import now
from labelcache._kube.faults import Fault
from labelcache._kube.reflector import Reflector
from labelcache._kube.versions import has_reached, is_number
from labelcache._objects.codec import Codec, sections_of
from labelcache._objects.resource import Deleted, Resource, Update, state_in
from labelcache._runtime.freshness import Freshness, Namespace
from labelcache._runtime.write import Write
from labelcache._selectors.requirement import EVERYTHING, NAMESPACE, Terms, one_of
from labelcache._store.contents import Contents
from labelcache._store.table import Table
from labelcache._tasks import Tasks
from labelcache._wakeup import Wakeup, until

_USUAL_LAG = 0.05
_REMOVALS_KEPT = 1024
_MOST_NOTED = 100
_MOST_FOLLOWED = 10


class _Removal(NamedTuple):
    """Lets a wait for a deletion tell one that has been seen from one that is still to come."""

    namespace: str
    after_version: str


class Followed:
    """A write, and what has been found out about it."""

    def __init__(self, tracker: WriteTracker, write: Write, *, was_held: bool, makes_an_event: bool = False) -> None:
        self.write = write
        self.moment = now()  # it was made before this
        self.terms: Terms = ((one_of(NAMESPACE, [write.namespace]),),) if write.namespace else EVERYTHING
        self.was_held = was_held  # it deletes an object that the table had
        self.makes_an_event = makes_an_event  # the watch is sure to bring it, at its version
        self.needed_version = write.version  # the watch has nothing more to tell of it after this
        self.inquiry: asyncio.Task[None] | None = None
        self._tracker = tracker

    def is_seen(self) -> bool:
        return self._tracker.has_seen(self)

    def drop(self) -> None:
        if self.inquiry:
            self.inquiry.cancel()


class WriteTracker:
    def __init__(
        self,
        table: Table,
        freshness: Freshness,
        reflectors: Mapping[Namespace, Reflector],
        progressed: Wakeup,
        tasks: Tasks,
    ) -> None:
        self._table = table
        self._freshness = freshness
        self._reflectors = reflectors
        self._progressed = progressed
        self._tasks = tasks
        self._codec = Codec()
        self._removals: OrderedDict[str, _Removal] = OrderedDict()  # the latest, by uid
        self._noted: list[Followed] = []  # made through `wrap`, oldest first

    def note_removals(self, updates: list[Update], after_version: str) -> None:
        for update in updates:
            if type(update) is Deleted:
                self._removals[update.final.uid] = _Removal(update.final.namespace or "", after_version)
                if len(self._removals) > _REMOVALS_KEPT:
                    self._removals.popitem(last=False)

    @contextmanager
    def following(self, write: Write) -> Iterator[Followed]:
        """While this lasts, whatever requests it takes are made for the write to be seen."""
        followed = self._locate(write)
        try:
            if not followed.is_seen():
                self._inquire(followed)
            yield followed
        finally:
            followed.drop()

    def note(self, write: Write) -> None:
        """A write made through `wrap`. It is followed up, which can take a request, only once a list depends on it."""
        self._noted.append(self._locate(write))
        if len(self._noted) > _MOST_NOTED:
            self._thin_out()

    async def catch_up_with_noted(self, terms: Terms) -> bool:
        """Returns whether it did. It waits only for a moment: past that, the server is the quicker way."""
        if self._noted:
            self._thin_out()
        if not self._noted:
            return True
        asked = set(self._freshness.concerned(terms))
        awaited = [each for each in self._noted if asked.intersection(self._freshness.concerned(each.terms))]
        for each in awaited:
            self._inquire(each)
        deadline = self._noted[-1].moment + _USUAL_LAG

        def are_seen() -> bool:
            return all(each.is_seen() for each in awaited)

        await until(lambda: are_seen() or now() >= deadline, self._progressed, look_again=lambda: deadline)
        return are_seen()

    def has_seen(self, followed: Followed) -> bool:
        write = followed.write
        if write.removed_uid:
            # With a selector, the object may only have left it, and have come back before it was deleted.
            is_gone = write.removed_uid in self._removals or (followed.was_held and not self._holds_uid(write))
            if is_gone and not self._table.scope.filtered:
                return True
        if all(self._is_past(each, followed) for each in self._freshness.concerned(followed.terms)):
            return True
        held = self._held(write.key) if write.version else None  # the quickest sign where versions are opaque
        return held is not None and held.resource_version == write.version

    def _is_past(self, namespace: Namespace, followed: Followed) -> bool:
        progress = self._freshness.progress(namespace)
        if progress.as_of >= followed.moment and not followed.makes_an_event:
            return True
        # After a broken connection, a higher version proves nothing until a probe has ruled out a restored etcd.
        return not progress.interrupted and has_reached(progress.version, followed.needed_version)

    def _locate(self, write: Write) -> Followed:
        """The Status that answers a deletion does not say in which namespace."""
        if not write.removed_uid:
            return Followed(self, write, was_held=False, makes_an_event=self._makes_an_event(write))
        if removal := self._removals.get(write.removed_uid):
            write = replace(write, namespace=removal.namespace)
        held = self._table.read(_find_removed, write)
        return Followed(self, replace(write, namespace=held.namespace or "") if held else write, was_held=bool(held))

    def _thin_out(self) -> None:
        noted, self._noted = self._noted, []
        for each in noted:
            if each.is_seen():
                each.drop()
            else:
                self._noted.append(each)
        if len(self._noted) > _MOST_FOLLOWED:  # one wait for everything stands in for them all
            for each in self._noted:
                each.drop()
            namespaces = {each.write.namespace for each in self._noted}
            self._noted = [self._locate(Write(namespace=namespaces.pop() if len(namespaces) == 1 else ""))]

    # Asking the server

    def _inquire(self, followed: Followed) -> None:
        will_show = followed.makes_an_event or (followed.was_held and not self._table.scope.filtered)
        if not followed.inquiry and not will_show:
            followed.inquiry = self._tasks.spawn(self._find_out(followed))

    def _makes_an_event(self, write: Write) -> bool:
        scope = self._table.scope
        if not is_number(write.version) or (scope.namespaces and write.namespace not in scope.namespaces):
            return False
        if not scope.filtered:
            return True
        return write.body is not None and scope.selector.matches(self._codec.pack([sections_of(write.body)])[0])

    async def _find_out(self, followed: Followed) -> None:
        write, concerned = followed.write, list(self._freshness.concerned(followed.terms))
        has_history = is_number(write.version) or followed.was_held or write.removed_uid in self._removals
        if write.name and has_history and len(concerned) == 1:
            with suppress(Fault):
                if await self._replay(concerned[0], followed):
                    self._progressed.set()
                    return
        else:
            await asyncio.sleep(_USUAL_LAG)  # the watch often settles it by itself
        if not followed.is_seen():
            for namespace in concerned:
                self._reflectors[namespace].want_proof(followed.moment)

    async def _replay(self, namespace: Namespace, followed: Followed) -> bool:
        """Find the last event about the object that the watch owes. Returns whether the history got as far as that."""
        write, progress = followed.write, self._freshness.progress(namespace)
        if progress.interrupted or progress.must_list:
            return False
        removal = self._removals.get(write.removed_uid)
        owed = since = removal.after_version if removal else progress.version
        inside: dict[str, bool] = {}
        async with aclosing(self._reflectors[namespace].history(write.name, since)) as updates:
            async for update in updates:
                state = state_in(update)
                was_inside = inside.get(state.key, self._held(state.key) is not None)
                inside[state.key] = update is state and self._table.scope.selector.matches(state)
                if was_inside or inside[state.key]:
                    owed = state.resource_version
                if write.is_reached_by(update):
                    followed.needed_version = owed
                    return is_number(owed)
        return False

    def _held(self, key: str) -> Resource | None:
        return self._table.read(Contents.get, key)

    def _holds_uid(self, write: Write) -> bool:
        held = self._held(write.key)
        return held is not None and held.uid == write.removed_uid


def _find_removed(contents: Contents, write: Write) -> Resource | None:
    for namespace in [write.namespace] if write.namespace else contents.index.namespaces.postings:
        held = contents.get(f"{namespace}/{write.name}".lstrip("/"))
        if held is not None and held.uid == write.removed_uid:
            return held
    return None
