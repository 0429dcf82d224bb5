"""The one path by which objects change, and the lock around it."""

from __future__ import annotations

import logging
import threading
import traceback
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from labelcache._errors import LabelCacheError, quoted
from labelcache._objects.resource import Deleted, Resource, Update, is_stub, plain_labels
from labelcache._selectors.requirement import Key, Terms
from labelcache._store.contents import Contents
from labelcache._store.derived import Extractor
from labelcache._store.router import Router
from labelcache._store.scope import Scope

A = TypeVar("A")
T = TypeVar("T")

Callback = Callable[[], None]

log = logging.getLogger("labelcache")


class Subscriber(Protocol):
    def start(self, contents: Contents) -> Terms:
        """Take in the present members, and say which objects to hear about."""

    def notify(self, row: int, before: Resource | None, after: Resource | None, update: Update) -> None:
        """`before` and `after` are None where the object is outside the query.

        After an interruption the latest update may be told again, and must then count once.
        """


class Sizes(NamedTuple):
    objects: int
    keys: int
    postings: int


class _Subscription(NamedTuple):
    terms: Terms
    owner: object


class Table:
    """Updates that are applied together become visible together.

    The writer may settle them a slice at a time, to keep its event loop responsive. A read that comes in between
    settles the rest, so that none sees a part.

    Work can be cut short at any line, by Ctrl-C, a signal's timeout or a fork. So each step is noted before it is
    taken, and an update stays pending until it is done. Whoever comes next mends what was left, and carries on.
    """

    def __init__(self, scope: Scope, count_bad_selector: Callback = lambda: None) -> None:
        self._count_bad_selector = count_bad_selector
        self._lock = threading.RLock()
        self._contents = Contents(scope, [], self._is_subscribed, self._report_bad_selector)
        self._pending: deque[Update] = deque()
        self._subscriptions: dict[Subscriber, _Subscription] = {}
        self._router: Router[Subscriber] = Router()  # made from the subscriptions
        self._leaving: deque[Callback] = deque()  # added to without the lock
        self._when_settled: set[Callback] = set()
        self._working = False  # set while work is under way, and left set if it is cut short
        self._changing: tuple[int, Resource | None] | None = None  # a row, and what it held before
        self._rerouting = False

    @property
    def scope(self) -> Scope:
        return self._contents.scope

    @property
    def is_settled(self) -> bool:
        return not self._pending

    def read(self, answer: Callable[[Contents, A], T], request: A) -> T:
        """`answer` must not keep the contents, or anything in them that can change."""
        with self._lock:
            if self._pending or self._working or self._leaving:
                self._work(self._settle, -1)
            return answer(self._contents, request)

    def read_if_settled(self, answer: Callable[[Contents, A], T], request: A, wake: Callback) -> T | None:
        """For a reader who would rather not hurry the writer's slices: it gets None, and `wake` is called later."""
        with self._lock:
            if self._pending:
                self._when_settled.add(wake)
                return None
            return self.read(answer, request)

    def apply(self, updates: Sequence[Update], limit: int = -1) -> bool:
        """Take on a batch, and settle up to `limit` updates. Returns whether some are left for another call."""
        with self._lock:
            self._pending.extend(updates)
            self._work(self._settle, limit)
            return bool(self._pending)

    def rescope(self, **changes: Any) -> None:
        with self._lock:
            self._contents.scope = replace(self._contents.scope, **changes)

    def subscribe(self, subscriber: Subscriber, owner: object) -> None:
        self.read(lambda *_: self._work(self._subscribe, subscriber, owner), None)

    def add_index(self, name: str, source: str | Extractor, owner: object) -> None:
        self.read(
            lambda contents, _: self._work(contents.derived.add_custom, name, source, owner, contents.scope), None
        )

    def unsubscribe(self, subscriber: Subscriber) -> None:
        """It only leaves a note, so it is safe anywhere: in the garbage collector, a function or a forked child."""
        self._leaving.append(partial(self._drop, subscriber))

    def release(self, owner: object) -> None:
        """End an owner's subscriptions, and its claims on indexes. It too only leaves a note."""
        self._leaving.append(partial(self._let_go, owner))

    def has_failures(self) -> bool:
        """Whether a derived column has failed on some object."""
        derived = self._contents.derived
        return bool(derived) and any(column.failures for column in derived.copy().values())

    def sizes(self) -> Sizes:
        """For gauges. It takes no lock, so that a scrape never waits."""
        contents = self._contents
        columns = [*contents.index.columns.copy().values(), *contents.derived.copy().values()]
        return Sizes(len(contents.index.rows), len(columns), sum(len(column.postings) for column in columns))

    def after_fork(self) -> None:
        """A thread that held the lock does not exist in the child. Its work counts as cut short."""
        self._lock = threading.RLock()

    # All that follows runs under the lock.

    def _work(self, step: Callable[..., None], *arguments: object) -> None:
        """Every change, and so every call of a user's function, runs within this."""
        if self._working:
            self._refuse_if_nested()
            self._mend()
        self._working = True
        step(*arguments)
        self._working = False

    def _refuse_if_nested(self) -> None:
        """Work that is under way on this thread is on its stack; work that was cut short is not."""
        frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code is Table._work.__code__)
        if sum(frame.f_locals["self"] is self for frame in frames) > 1:
            raise LabelCacheError(
                f"{self.scope.resource} cannot be read or changed from within an update of it; "
                "an index or sum function must depend on its object alone"
            )

    def _mend(self) -> None:
        if self._rerouting:
            router: Router[Subscriber] = Router()
            for subscriber, subscription in self._subscriptions.items():
                router.add(subscriber, subscription.terms)
            self._router = router
            self._rerouting = False
        if self._changing:
            self._contents = self._contents.rebuilt(*self._changing)
            self._changing = None
        self._contents.derived.drop_unowned()

    def _settle(self, limit: int) -> None:
        while self._leaving:
            self._leaving[0]()
            self._leaving.popleft()
        pending = self._pending
        while pending and limit:
            if self._apply(pending[0]):
                pending.popleft()
            limit -= 1
        if self._when_settled and not pending:
            for callback in self._when_settled:
                callback()
            self._when_settled.clear()

    def _apply(self, update: Update) -> bool:
        """Returns whether the update is done. Applying one a second time changes nothing."""
        contents = self._contents
        if isinstance(update, Deleted):
            if (row := contents.row_of(update.final.key)) is not None:
                self._remove(row, Deleted(contents.objects[row]) if is_stub(update.final) else update)
        elif (row := contents.row_of(update.key)) is None:
            if not is_stub(update):
                self._insert(contents.free_row(), update)
        elif (old := contents.objects[row]).uid != update.uid:  # deleted, and made again under its name
            self._pending.appendleft(Deleted(old))
            return False
        elif old != update:
            self._replace(row, old, update)
        self._changing = None
        return True

    def _insert(self, row: int, new: Resource) -> None:
        self._changing = row, None
        self._contents.insert(row, new)
        for subscriber in self._subscribers(row, new):
            subscriber.notify(row, None, new, new)

    def _replace(self, row: int, old: Resource, new: Resource) -> None:
        before = self._subscribers(row, old)
        self._changing = row, old
        moved = self._contents.replace(row, old, new)
        after = self._subscribers(row, new) if moved else before
        for subscriber in after:
            subscriber.notify(row, old if subscriber in before else None, new, new)
        for subscriber in before:
            if subscriber not in after:
                subscriber.notify(row, old, None, new)

    def _remove(self, row: int, deleted: Deleted) -> None:
        old = self._contents.objects[row]
        before = self._subscribers(row, old)
        self._changing = row, old
        self._contents.remove(row, old)
        for subscriber in before:
            subscriber.notify(row, old, None, deleted)

    def _subscribers(self, row: int, resource: Resource) -> Collection[Subscriber]:
        if not self._subscriptions:
            return ()
        return self._router.match(plain_labels(resource), partial(self._contents.values, row))

    def _subscribe(self, subscriber: Subscriber, owner: object) -> None:
        terms = subscriber.start(self._contents)
        self._rerouting = True
        self._subscriptions[subscriber] = _Subscription(terms, owner)
        self._router.add(subscriber, terms)
        self._rerouting = False

    def _drop(self, subscriber: Subscriber) -> None:
        self._rerouting = True
        self._subscriptions.pop(subscriber, None)
        self._router.discard(subscriber)
        self._rerouting = False

    def _let_go(self, owner: object) -> None:
        for subscriber in [each for each, held in self._subscriptions.items() if held.owner is owner]:
            self._drop(subscriber)
        self._contents.derived.disown(owner)

    def _report_bad_selector(self, resource: Resource, flaw: str) -> None:
        self._count_bad_selector()
        first_line = flaw.partition("\n")[0]
        log.warning("%s: %s selects nothing: %s", self.scope.resource, quoted(resource.key, 320), first_line)

    def _is_subscribed(self, key: Key) -> bool:
        return key in self._router.keys
