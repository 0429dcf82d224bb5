"""The inverted index: key -> value -> the rows that have it."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, starmap

from pyroaring import BitMap
from sortedcontainers import SortedList

from labelcache._selectors.glob import Globs
from labelcache._selectors.requirement import NAMESPACE, Key, Range, as_int64


class Column:
    """The postings of one key. An empty posting is dropped.

    Many values belong to one object alone. Such a posting is just the row, since a bitmap takes 180 bytes.
    """

    __slots__ = ("_numbers", "_texts", "postings", "present")

    def __init__(self) -> None:
        self.postings: dict[str, BitMap | int] = {}
        self.present = BitMap()
        self._numbers: SortedList[tuple[int, str]] | None = None  # built by the first range query
        self._texts: SortedList[str] | None = None  # and by the first glob

    def add(self, value: str, row: int) -> None:
        posting = self.postings.get(value)
        if type(posting) is BitMap:
            posting.add(row)
        elif posting is None:
            self.postings[value] = row
            if self._numbers is not None:
                self._numbers.update(_numbered((value,)))
            if self._texts is not None:
                self._texts.add(value)
        else:
            both = self.postings[value] = BitMap()  # quicker than making it from a tuple
            both.add(posting)  # type: ignore[arg-type]
            both.add(row)
        self.present.add(row)

    def remove(self, value: str, row: int) -> None:
        posting = self.postings[value]
        self.present.discard(row)
        if type(posting) is BitMap and len(posting) > 1:
            posting.remove(row)
            return
        del self.postings[value]
        if self._numbers is not None:
            for entry in _numbered((value,)):
                self._numbers.remove(entry)
        if self._texts is not None:
            self._texts.remove(value)

    def rows_with(self, values: Iterable[str]) -> tuple[int, list[BitMap]]:
        """The total size of the values' postings, and their rows, in parts. Do not change those."""
        size, parts, lone, postings = 0, [], [], self.postings
        for value in values:
            if type(posting := postings.get(value)) is BitMap:
                parts.append(posting)
                size += len(posting)
            elif posting is not None:
                lone.append(posting)
        if lone:
            parts.append(BitMap(lone))  # type: ignore[arg-type]
        return size + len(lone), parts

    def counts_among(self, rows: BitMap) -> Iterator[tuple[str, int]]:
        """For each value, how many of the rows have it."""
        for value, posting in self.postings.items():
            yield value, int(posting in rows) if isinstance(posting, int) else posting.intersection_cardinality(rows)

    def candidates(self, pattern: Range | Globs) -> tuple[int, Iterator[str]]:
        """How many distinct values could match, and those values. O(log n) until they are iterated."""
        return self._in_range(pattern) if isinstance(pattern, Range) else self._with_prefixes(pattern.prefixes)

    def _with_prefixes(self, prefixes: list[str]) -> tuple[int, Iterator[str]]:
        if self._texts is None:
            self._texts = SortedList(self.postings)
        texts, spans = self._texts, []
        for prefix in prefixes:
            stem = prefix.rstrip(chr(sys.maxunicode))
            stop = texts.bisect_left(stem[:-1] + chr(ord(stem[-1]) + 1)) if stem else len(texts)
            spans.append((texts.bisect_left(prefix), stop))
        return sum(stop - start for start, stop in spans), chain.from_iterable(starmap(texts.islice, spans))

    def _in_range(self, pattern: Range) -> tuple[int, Iterator[str]]:
        if self._numbers is None:
            self._numbers = SortedList(_numbered(self.postings))
        if pattern.operator == ">":
            start, stop = self._numbers.bisect_left((pattern.bound + 1, "")), len(self._numbers)
        else:
            start, stop = 0, self._numbers.bisect_left((pattern.bound, ""))
        return stop - start, (value for _, value in self._numbers.islice(start, stop))


def _numbered(values: Iterable[str]) -> list[tuple[int, str]]:
    return [(number, value) for value in values if (number := as_int64(value)) is not None]


class Index:
    """A column for the namespace and for each label key in use."""

    def __init__(self) -> None:
        self.rows = BitMap()
        self.namespaces = Column()
        self.columns: dict[Key, Column] = {NAMESPACE: self.namespaces}

    def add(self, row: int, namespace: str | None, labels: Mapping[str, str]) -> None:
        self.rows.add(row)
        self.namespaces.add(namespace or "", row)
        self._add_labels(row, labels.items())

    def remove(self, row: int, namespace: str | None, labels: Mapping[str, str]) -> None:
        self.rows.remove(row)
        self.namespaces.remove(namespace or "", row)
        self._remove_labels(row, labels.items())

    def relabel(self, row: int, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        self._remove_labels(row, old.items() - new.items())
        self._add_labels(row, new.items() - old.items())

    def _add_labels(self, row: int, labels: Iterable[tuple[str, str]]) -> None:
        columns = self.columns
        for key, value in labels:
            column = columns.get(key)
            if column is None:
                column = columns[key] = Column()
            column.add(value, row)

    def _remove_labels(self, row: int, labels: Iterable[tuple[str, str]]) -> None:
        for key, value in labels:
            column = self.columns[key]
            column.remove(value, row)
            if not column.postings:
                del self.columns[key]
