"""Puts rows in the server's order, by comparing kept ranks instead of keys."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from itertools import compress
from operator import attrgetter

from pyroaring import BitMap

from labelcache._objects.resource import Resource

_KEY = attrgetter("key")
_FEW = 8


class Order:
    """Holds the objects by row, and again by rank.

    An object that arrives in order, as those of a list do, is ranked at once. Any other is merged into each
    result by key, until that has cost about as much as ranking everything again.
    """

    def __init__(self) -> None:
        self.objects: list[Resource] = []  # by row; a free row holds None
        self._ranked: list[Resource] = []  # by rank; likewise
        self._ranks = array("I")  # by row
        self._occupied = bytearray()  # by rank
        self._ranked_rows = BitMap()
        self._unranked = BitMap()
        self._last_key = ""
        self._merged = 0

    def add(self, row: int, resource: Resource) -> None:
        if row == len(self.objects):
            self.objects.append(resource)
            self._ranks.append(0)
        else:
            self.objects[row] = resource
        # The second test keeps ever-rising names from growing the list for ever.
        if resource.key > self._last_key and len(self._ranked) < 2 * len(self.objects):
            self._ranks[row] = len(self._ranked)
            self._ranked.append(resource)
            self._occupied.append(1)
            self._ranked_rows.add(row)
            self._last_key = resource.key
        else:
            self._unranked.add(row)

    def replace(self, row: int, resource: Resource) -> None:
        self.objects[row] = resource
        if row not in self._unranked:
            self._ranked[self._ranks[row]] = resource

    def remove(self, row: int) -> None:
        self.replace(row, None)  # type: ignore[arg-type]
        if row in self._unranked:
            self._unranked.remove(row)
        else:
            self._ranked_rows.remove(row)
            self._occupied[self._ranks[row]] = 0

    def sorted(self, rows: BitMap) -> list[Resource]:
        objects = self.objects
        if len(rows) <= _FEW:
            return sorted([objects[row] for row in rows], key=_KEY)
        if not rows.intersect(self._unranked):
            return self._by_rank(rows)
        unranked = rows & self._unranked
        self._merged += len(unranked)
        if self._merged * 8 > len(objects):
            self._rank_all()
            return self._by_rank(rows)
        return _merge(self._by_rank(rows - unranked), sorted([objects[row] for row in unranked], key=_KEY))

    def _by_rank(self, rows: BitMap) -> list[Resource]:
        ranks, ranked = self._ranks, self._ranked
        if len(rows) * 10 < len(ranked):
            return [ranked[rank] for rank in sorted([ranks[row] for row in rows])]
        most = len(rows) * 2 > len(self._ranked_rows)  # then it is quicker to strike out the others
        wanted, mark = (self._occupied.copy(), 0) if most else (bytearray(len(ranked)), 1)
        for row in (self._ranked_rows - rows if most else rows).to_array():
            wanted[ranks[row]] = mark
        return list(compress(ranked, wanted))

    def _rank_all(self) -> None:
        objects = self.objects
        # One long run and a short tail, so that the second sort compares few keys.
        rows = [*sorted(self._ranked_rows, key=self._ranks.__getitem__), *self._unranked]
        rows.sort(key=lambda row: objects[row].key)
        for rank, row in enumerate(rows):
            self._ranks[row] = rank
        self._ranked = [objects[row] for row in rows]
        self._occupied = bytearray(b"\1") * len(rows)
        self._ranked_rows |= self._unranked
        self._unranked.clear()
        self._last_key = self._ranked[-1].key
        self._merged = 0


def _merge(many: list[Resource], few: list[Resource]) -> list[Resource]:
    merged: list[Resource] = []
    start = 0
    for resource in few:
        stop = bisect_left(many, resource.key, start, key=_KEY)
        merged += many[start:stop]
        merged.append(resource)
        start = stop
    merged += many[start:]
    return merged
