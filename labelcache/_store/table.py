"""The objects and their index, and the one path by which they change."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, Protocol

from labelcache._objects.codec import Codec
from labelcache._objects.resource import Deleted, Resource, Update
from labelcache._selectors.fields import values_of
from labelcache._selectors.requirement import NAMESPACE, Key, Terms
from labelcache._store.derived import DerivedIndex
from labelcache._store.index import Column, Index
from labelcache._store.order import Order
from labelcache._store.router import Router
from labelcache._store.scope import Scope


class Subscriber(Protocol):
    def notify(self, row: int, before: Resource | None, after: Resource | None, update: Update) -> None:
        """`before` and `after` are None where the object is outside the subscriber's query."""


class Table:
    """Every access holds `lock`, and a read calls `settle()` first.

    Updates that are submitted together become visible together. The writer may apply them a slice at a time,
    to keep its event loop responsive; a read that comes in between applies the rest, so none sees a part.
    """

    def __init__(self, scope: Scope, codec: Codec) -> None:
        self.scope = scope
        self.codec = codec
        self.lock = threading.RLock()
        self.rows: dict[str, int] = {}  # by key; rows are small, reused integers
        self.order = Order()
        self.index = Index()
        self.router: Router[Subscriber] = Router()
        self.derived = DerivedIndex(self.index.rows, self.order.objects, in_use=self.router.keys)
        self.abandoned: deque[Subscriber] = deque()  # to be unsubscribed; may be added to without the lock
        self.reverse: dict[str | None, Any] = {}  # the indexes of selecting(), by path
        self.when_settled: set[Callable[[], None]] = set()
        self.pending: deque[Update] = deque()
        self.answers: dict[Any, Any] = {}  # small recent answers, good until the next change
        self._free_rows: list[int] = []

    def submit(self, updates: Iterable[Update]) -> None:
        with self.lock:
            self.pending.extend(updates)

    def settle(self, limit: int = -1) -> bool:
        """Apply what was submitted, or `limit` updates of it. Returns whether some are left."""
        with self.lock:
            self._drop_abandoned()
            pending = self.pending
            while pending and limit:
                self._apply(pending.popleft())
                limit -= 1
            while self.when_settled and not pending:
                self.when_settled.pop()()
            return bool(pending)

    def subscribe(self, subscriber: Subscriber, terms: Terms) -> None:
        self._drop_abandoned()
        self.router.add(subscriber, terms)

    def check(self, keys: Iterable[Key]) -> None:
        """Raise if an index on one of these keys has failed on some object."""
        for key in keys:
            self.column(key)

    def get(self, key: str) -> Resource | None:
        row = self.rows.get(key)
        return None if row is None else self.order.objects[row]

    def column(self, key: Key) -> Column | None:
        if type(key) is str:
            return self.index.columns.get(key)
        return self.index.namespaces if key == NAMESPACE else self.derived.column(key, self.scope)

    def values(self, row: int, key: Key) -> Collection[str]:
        derived = self.derived.get(key)
        return values_of(key, self.order.objects[row]) if derived is None else derived.by_row.get(row, ())

    def _apply(self, update: Update) -> None:
        if self.answers:
            self.answers.clear()
        if type(update) is Deleted:
            if (row := self.rows.get(update.final.key)) is not None:
                self._remove(row, update)
            return
        assert not isinstance(update, Deleted)
        row = self.rows.get(update.key)
        if row is None:
            self._insert(update)
        elif (old := self.order.objects[row]).uid != update.uid:  # deleted, and made again under its name
            self._remove(row, Deleted(old))
            self._insert(update)
        elif old != update:
            self._replace(row, old, update)

    def _insert(self, new: Resource) -> None:
        row = self.rows[new.key] = self._free_rows.pop() if self._free_rows else len(self.rows)
        self.order.add(row, new)
        self.index.add(row, new.namespace, new.labels)
        for column in self.derived.values():
            column.put(row, new)
        for subscriber in self._subscribers(row, new):
            subscriber.notify(row, None, new, new)

    def _replace(self, row: int, old: Resource, new: Resource) -> None:
        before = self._subscribers(row, old)
        self.order.replace(row, new)
        moved = old.labels is not new.labels
        if moved:
            self.index.relabel(row, old.labels, new.labels)
        for column in self.derived.values():
            moved |= column.put(row, new, old)
        after = self._subscribers(row, new) if moved else before
        for subscriber in after:
            subscriber.notify(row, old if subscriber in before else None, new, new)
        for subscriber in before:
            if subscriber not in after:
                subscriber.notify(row, old, None, new)

    def _remove(self, row: int, deleted: Deleted) -> None:
        old = self.order.objects[row]
        before = self._subscribers(row, old)
        self.index.remove(row, old.namespace, old.labels)
        for column in self.derived.values():
            column.drop(row)
        self.order.remove(row)
        del self.rows[old.key]
        self._free_rows.append(row)
        for subscriber in before:
            subscriber.notify(row, old, None, deleted)

    def _subscribers(self, row: int, resource: Resource) -> Collection[Subscriber]:
        return self.router.match(resource.labels, partial(self.values, row)) if self.router.targets else ()

    def _drop_abandoned(self) -> None:
        while self.abandoned:
            self.router.discard(self.abandoned.popleft())
