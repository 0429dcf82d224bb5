"""Read-your-writes, for `wait_for_write` and for `wrap`: whether a table has got past a write.

A write in the table's scope makes an event, so it is enough to wait for its version. One outside the scope makes
none, yet the watch may still owe earlier events about the object; a `Replay` finds out which. Where neither will do,
proof of freshness from after the write settles it. Waiters share both kinds of evidence.
"""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, TypeVar

from labelcache._clock import now
from labelcache._errors import ObjectError
from labelcache._kube.reflector import Reflector
from labelcache._kube.versions import has_reached, is_number
from labelcache._objects.codec import Codec, sections_of
from labelcache._objects.resource import Deleted, Resource, Update, state_in
from labelcache._runtime.freshness import Freshness, Namespace
from labelcache._runtime.replay import Replay
from labelcache._runtime.write import Followed, Write
from labelcache._selectors.requirement import Terms, namespaces_within
from labelcache._selectors.selector import selector_from
from labelcache._store.contents import Contents
from labelcache._store.table import Table
from labelcache._tasks import Tasks
from labelcache._wakeup import Wakeup, until

K = TypeVar("K")
V = TypeVar("V")

_USUAL_LAG = 0.05
_PATIENCE_WITH_A_REPLAY = 0.25  # seconds, after which proof is asked for as well
_PATIENCE_AFTER_A_REFUSAL = 1.0  # a controller that keeps creating the object would outdate the proof at once
_SERVER_REMEMBERS = 60  # seconds of history
_FEW_REFLECTORS = 3
_REMEMBERED = 10_000  # removals, and opaque versions
_MOST_NOTED = 1000


class _Removal(NamedTuple):
    """Lets a wait for a deletion tell one that has been seen from one that is still to come."""

    namespace: str
    after_version: str  # "" if a list showed it
    moment: float


class WriteTracker:
    def __init__(
        self, table: Table, freshness: Freshness, reflectors: Mapping[Namespace, Reflector], tasks: Tasks
    ) -> None:
        self._table = table
        self._freshness = freshness
        self._reflectors = reflectors
        self._tasks = tasks
        self._codec = Codec()
        self._replays: dict[Namespace, Replay] = {}
        self._removals: OrderedDict[str, _Removal] = OrderedDict()  # the latest, by uid
        self._opaque_versions: OrderedDict[tuple[str, str], None] = OrderedDict()  # the latest, each with its key
        self._waiting: dict[str, set[Followed]] = {}  # by name, so that an event wakes only its own waiters
        self._noted: dict[object, Followed] = {}  # made through `wrap`
        self._progressed = Wakeup()

    # What the reflectors report

    def note_updates(self, updates: list[Update], after_version: str) -> None:
        if finals := [update.final for update in updates if type(update) is Deleted]:
            self._note_removals(finals[-_REMEMBERED:], after_version)
        if after_version and not is_number(after_version):
            for state in map(state_in, updates):
                _remember(self._opaque_versions, (state.key, state.resource_version), None)
        if not updates or not after_version:  # a bookmark, or a list
            self.wake_all()
        elif self._waiting:
            for update in updates:
                for followed in self._waiting.get(state_in(update).name, ()):
                    followed.wakeup.set()
        self._progressed.set()

    def _note_removals(self, finals: list[Resource], after_version: str) -> None:
        namespaces = {final.namespace for final in finals}
        removals = {namespace: _Removal(namespace or "", after_version, now()) for namespace in namespaces}
        for final in finals:
            _remember(self._removals, final.uid, removals[final.namespace])

    def wake_all(self) -> None:
        for waiting in self._waiting.values():
            for followed in waiting:
                followed.wakeup.set()
        self._progressed.set()

    # For wait_for_write

    @contextmanager
    def following(self, write: Write) -> Iterator[Followed]:
        """While this lasts, whatever requests it takes are made for the write to be seen."""
        followed = self._locate(write)
        waiting = self._waiting.setdefault(write.name, set())
        try:
            waiting.add(followed)
            if not self.has_seen(followed):
                self._inquire(followed)
            yield followed
        finally:
            followed.stop_asking()
            waiting.discard(followed)
            if not waiting:
                self._waiting.pop(write.name, None)

    def has_seen(self, followed: Followed) -> bool:
        write = followed.write
        if write.removed_uid:
            # With a selector, the object may only have left it, and have come back before it was deleted.
            is_gone = write.removed_uid in self._removals or (followed.was_held and not self._holds_uid(write))
            if is_gone and not self._table.scope.filtered:
                return True
        if all(self._is_past(each, followed) for each in self._freshness.concerned(followed.terms)):
            return True
        if not write.version:
            return False
        if (write.key, write.version) in self._opaque_versions:
            return True
        held = self._held(write.key)
        return held is not None and held.resource_version == write.version

    # For wrap

    @property
    def has_noted(self) -> bool:
        return bool(self._noted)

    def note(self, write: Write) -> None:
        """It is followed up, which can take a request, only once a list depends on it."""
        followed = self._locate(write)
        key = ("exists", write.key) if write.exists else followed
        if earlier := self._noted.get(key):
            earlier.stop_asking()
        self._noted[key] = followed
        if len(self._noted) > 2 * _MOST_NOTED:
            self._thin_out()

    async def catch_up_with_noted(self, terms: Terms) -> bool:
        """Returns whether it did. It waits only for a moment: past that, the server is the quicker way."""
        if not self._noted:
            return True
        asked = namespaces_within(terms, {each.write.namespace for each in self._noted.values()}) | {""}
        concerning = {key: each for key, each in self._noted.items() if each.write.namespace in asked}
        self._forget_seen(concerning)

        def unseen() -> list[Followed]:
            return [each for each in concerning.values() if not self.has_seen(each) and not self._gives(terms, each)]

        awaited = unseen()
        if not awaited:
            return True
        for each in awaited:
            self._inquire(each)
        deadline = max(each.moment for each in awaited) + _USUAL_LAG
        await until(lambda: now() >= deadline or not unseen(), self._progressed, look_again=lambda: deadline)
        return not unseen()

    def _gives(self, terms: Terms, followed: Followed) -> bool:
        """Whether a list has the object that was said to exist. If not, what is held may be an earlier state of it."""
        held = self._held(followed.write.key) if followed.write.exists else None
        return held is not None and selector_from(terms).matches(held)

    def _forget_seen(self, noted: dict[object, Followed]) -> None:
        for key in [key for key, each in noted.items() if self.has_seen(each)]:
            noted.pop(key).stop_asking()
            self._noted.pop(key, None)

    def _thin_out(self) -> None:
        self._forget_seen(self._noted)
        if len(self._noted) > _MOST_NOTED:  # one wait for each watch then stands in for them all
            noted = self._noted.values()
            namespaces = {namespace for each in noted for namespace in self._freshness.concerned(each.terms)}
            for each in noted:
                each.stop_asking()
            self._noted = {namespace: Followed(Write(namespace=namespace or "")) for namespace in namespaces}

    # What can be told without asking

    def _is_past(self, namespace: Namespace, followed: Followed) -> bool:
        progress = self._freshness.progress(namespace)
        if progress.as_of >= followed.moment and not followed.makes_an_event:
            return True
        # After a broken connection, a higher version proves nothing until a probe has ruled out a restored etcd.
        if progress.interrupted:
            return False
        if has_reached(progress.version, followed.write.last_version) and not self._holds_uid(followed.write):
            return True
        return has_reached(progress.version, followed.needed_version)

    def _locate(self, write: Write) -> Followed:
        if not write.removed_uid:
            return Followed(write, makes_an_event=self._makes_an_event(write))
        # The Status that answers a deletion does not say in which namespace.
        if removal := self._removals.get(write.removed_uid):
            write = replace(write, namespace=removal.namespace)
        held = self._table.read(_find_removed, write)
        return Followed(replace(write, namespace=held.namespace or "") if held else write, was_held=bool(held))

    def _makes_an_event(self, write: Write) -> bool:
        scope = self._table.scope
        if not is_number(write.version) or (scope.namespaces and write.namespace not in scope.namespaces):
            return False
        if not scope.filtered and not scope.shard:
            return True
        try:
            return write.body is not None and scope.selects(self._codec.pack([sections_of(write.body)])[0])
        except ObjectError:  # something in it cannot be encoded, so it is not sure
            return False

    def _held(self, key: str) -> Resource | None:
        return self._table.read(Contents.get, key)

    def _holds_uid(self, write: Write) -> bool:
        held = self._held(write.key)
        return held is not None and held.uid == write.removed_uid

    # Asking the server

    def _inquire(self, followed: Followed) -> None:
        concerned = list(self._freshness.concerned(followed.terms))
        for namespace in concerned:
            self._reflectors[namespace].expect_write()
        will_show = followed.makes_an_event or (followed.was_held and not self._table.scope.filtered)
        if will_show or followed.last_resort or not followed.needs_asking:
            return
        since = self._replay_from(concerned[0], followed) if len(concerned) == 1 else None

        def want_proof() -> None:
            if not self.has_seen(followed):
                for namespace in concerned:
                    self._reflectors[namespace].want_proof(followed.moment, among_many=len(concerned) > _FEW_REFLECTORS)

        delay = _PATIENCE_WITH_A_REPLAY if since else _USUAL_LAG  # in which the watch often settles it by itself
        delay = _PATIENCE_AFTER_A_REFUSAL if followed.write.exists else delay
        followed.last_resort = asyncio.get_running_loop().call_later(delay, want_proof)
        if since:
            (namespace,) = concerned
            if namespace not in self._replays:
                replay = Replay(self._reflectors[namespace], self._table, self._tasks, self._progressed.set)
                self._replays[namespace] = replay
            self._replays[namespace].ask(followed, since, self._before_recent_removals)

    def _replay_from(self, namespace: Namespace, followed: Followed) -> str | None:
        """None where a replay cannot help, or is unlikely to be needed."""
        write, progress = followed.write, self._freshness.progress(namespace)
        if followed.was_held and write.last_version:
            return None
        if not self._table.scope.filtered or not write.name or not (write.removed_uid or is_number(write.version)):
            return None
        if progress.interrupted or progress.must_list or not is_number(progress.version):
            return None
        removal = self._removals.get(write.removed_uid)
        return removal.after_version if removal else progress.version

    def _before_recent_removals(self) -> str:
        recent = takewhile(lambda each: each.moment > now() - _SERVER_REMEMBERS, reversed(self._removals.values()))
        return min((each.after_version for each in recent if is_number(each.after_version)), key=int, default="")


def _remember(latest: OrderedDict[K, V], key: K, value: V) -> None:
    latest[key] = value
    if len(latest) > _REMEMBERED:
        latest.popitem(last=False)


def _find_removed(contents: Contents, write: Write) -> Resource | None:
    for namespace in [write.namespace] if write.namespace else contents.index.namespaces.postings:
        held = contents.get(f"{namespace}/{write.name}".lstrip("/"))
        if held is not None and held.uid == write.removed_uid:
            return held
    return None
