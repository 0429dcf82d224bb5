"""Puts rows in the server's order, by comparing kept ranks instead of keys."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from operator import attrgetter
from typing import TypeVar

from pyroaring import BitMap

from labelcache._objects.resource import Resource

T = TypeVar("T")

_KEY = attrgetter("key")
_FEW = 8


class Order:
    """Holds the objects by rank.

    An object that arrives in order, as those of a list do, is ranked at once. Any other is merged into each
    result by key, until that has cost about as much as ranking everything again.
    """

    def __init__(self, objects: list[Resource], rows: list[int]) -> None:
        """`objects` is the owner's list, by row. `rows` are sorted here, which is quickest if they nearly are."""
        rows.sort(key=lambda row: objects[row].key)
        self._objects = objects
        self._ranked = [objects[row] for row in rows]  # by rank; a free one holds None
        self._rows = array("I", rows)  # by rank
        self._occupied = bytearray(b"\1") * len(rows)  # by rank
        self._ranks = array("I", [0]) * len(objects)  # by row
        for rank, row in enumerate(rows):
            self._ranks[row] = rank
        self._ranked_rows = BitMap(rows)
        self._unranked = BitMap()
        self._last_key = self._ranked[-1].key if rows else ""
        self._merged = 0

    def add(self, row: int, resource: Resource) -> None:
        if row == len(self._ranks):
            self._ranks.append(0)
        # The second test keeps ever-rising names from growing the list for ever.
        if resource.key > self._last_key and len(self._ranked) < 2 * len(self._objects):
            self._ranks[row] = len(self._ranked)
            self._ranked.append(resource)
            self._rows.append(row)
            self._occupied.append(1)
            self._ranked_rows.add(row)
            self._last_key = resource.key
        else:
            self._unranked.add(row)

    def replace(self, row: int, resource: Resource) -> None:
        if row not in self._unranked:
            self._ranked[self._ranks[row]] = resource

    def remove(self, row: int) -> None:
        if row in self._unranked:
            self._unranked.remove(row)
        else:
            self._ranked[self._ranks[row]] = None  # type: ignore[call-overload]
            self._ranked_rows.remove(row)
            self._occupied[self._ranks[row]] = 0

    def sorted(self, rows: BitMap) -> Iterable[Resource] | None:
        """The objects in these rows, or None if it is time to ask `ranked_again()` instead."""
        return self._arranged(rows, self._objects, self._ranked, _KEY)

    def sorted_rows(self, rows: BitMap) -> Iterable[int] | None:
        """The same, but the rows themselves."""
        objects = self._objects
        return self._arranged(rows, range(len(objects)), self._rows, lambda row: objects[row].key)

    def _arranged(
        self, rows: BitMap, by_row: Sequence[T], by_rank: Sequence[T], key: Callable[[T], str]
    ) -> Iterable[T] | None:
        if len(rows) <= _FEW:
            return sorted([by_row[row] for row in rows], key=key)
        if not rows.intersect(self._unranked):
            return self._by_rank(rows, by_rank)
        unranked = rows & self._unranked
        self._merged += len(unranked)
        if self._merged * 8 > len(by_row):
            return None
        return _merge(
            [*self._by_rank(rows - unranked, by_rank)], sorted([by_row[row] for row in unranked], key=key), key
        )

    def ranked_again(self) -> Order:
        """A new Order, so that a read which is interrupted here leaves this one whole."""
        return Order(self._objects, [*sorted(self._ranked_rows, key=self._ranks.__getitem__), *self._unranked])

    def _by_rank(self, rows: BitMap, ranked: Sequence[T]) -> Iterable[T]:
        ranks = self._ranks
        if len(rows) * 10 < len(ranked):
            return [ranked[rank] for rank in sorted([ranks[row] for row in rows])]
        most = len(rows) * 2 > len(self._ranked_rows)  # then it is quicker to strike out the others
        wanted, mark = (self._occupied.copy(), 0) if most else (bytearray(len(ranked)), 1)
        for row in (self._ranked_rows - rows if most else rows).to_array():
            wanted[ranks[row]] = mark
        return compress(ranked, wanted)


def _merge(many: list[T], few: list[T], key: Callable[[T], str]) -> list[T]:
    merged: list[T] = []
    start = 0
    for each in few:
        stop = bisect_left(many, key(each), start, key=key)
        merged += many[start:stop]
        merged.append(each)
        start = stop
    merged += many[start:]
    return merged
