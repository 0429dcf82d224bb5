"""Answers a selector from the index: start from the smallest posting, stop on empty, subtract negatives last."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Protocol

from pyroaring import BitMap

from labelcache._selectors.requirement import NAME, NAMESPACE, Key, Range, Requirement, Term, Terms, namespaces_within
from labelcache._store.columns import DerivedColumns
from labelcache._store.index import Column, Index

_SIZE = itemgetter(0)
_NONE = BitMap()
_MANY = 8  # requirements

# The rows that a requirement's postings hold, the requirement, and those postings. They are None for a
# pattern where it is cheaper to test the remaining rows than the key's distinct values.
_Sized = tuple[int, Requirement, "list[BitMap] | None"]


class Source(Protocol):
    index: Index
    derived: DerivedColumns

    def column(self, key: Key) -> Column | None: ...

    def has_unread(self, key: Key) -> bool: ...

    def fill(self, key: Key, rows: BitMap) -> None: ...

    def named(self, names: Collection[str], namespaces: Collection[str], among: BitMap) -> BitMap: ...

    def check_failures(self, terms: Terms) -> None: ...

    def values(self, row: int, key: Key) -> Collection[str]: ...


@dataclass(frozen=True)
class Step:
    """`action` is start, intersect, subtract, test or unite."""

    action: str
    requirement: str
    posting_size: int
    rows_left: int


@dataclass(frozen=True)
class Plan:
    """The steps that a query really took, and how many rows it found. Print it for a table."""

    steps: tuple[Step, ...]
    rows: int

    def __str__(self) -> str:
        table = [("step", "requirement", "posting", "rows left")]
        table += [(s.action, s.requirement, f"{s.posting_size:,}", f"{s.rows_left:,}") for s in self.steps]
        width = min(60, max(len(line[1]) for line in table))
        return "\n".join(f"{action:<9}  {what:<{width}}  {size:>9}  {left:>9}" for action, what, size, left in table)


def explain(source: Source, terms: Terms) -> Plan:
    steps: list[Step] = []
    rows = select(source, terms, lambda action, what, size, left: steps.append(Step(action, str(what), size, left)))
    return Plan(tuple(steps), len(rows))


_Record = Callable[[str, object, int, int], None]


def select(source: Source, terms: Terms, record: _Record | None = None) -> BitMap:
    """The matching rows. They may be one of the index's own postings: do not change them."""
    if len(terms) == 1:
        rows = select_term(source, terms[0], record)
    else:
        rows = BitMap()
        for number, term in enumerate(terms, 1):
            found = select_term(source, term, record)
            rows |= found
            if record:
                record("unite", f"alternative {number}", len(found), len(rows))
    if source.derived:
        source.derived.drop_spare(terms)
        source.check_failures(terms)
    return rows


def select_term(source: Source, term: Term, record: _Record | None = None, among: BitMap | None = None) -> BitMap:
    """A row that a derived column has failed on counts as having the values that it last had."""
    for each in term:
        if type(each.key) is not str and each.key is not NAMESPACE and _is_unindexed(source, each):
            return _select_in_stages(source, term, record, among)
    return _select_indexed(source, term, record, among)


def _is_by_name(requirement: Requirement) -> bool:
    return requirement.key == NAME and isinstance(requirement.values, frozenset)


def _is_unindexed(source: Source, requirement: Requirement) -> bool:
    return _is_by_name(requirement) or source.has_unread(requirement.key)


def _select_in_stages(source: Source, term: Term, record: _Record | None, among: BitMap | None) -> BitMap:
    """What is indexed goes first, so that only the objects that are left have to be decoded. Names are in the keys."""
    stages: tuple[list[Requirement], ...] = [], [], []
    for each in term:
        stages[1 if _is_by_name(each) else 2 if source.has_unread(each.key) else 0].append(each)
    indexed, by_name, unread = stages
    rows = _select_indexed(source, tuple(indexed), record, among)
    namespaces = namespaces_within((term,), source.index.namespaces.postings) if by_name else ()
    for each in by_name:
        assert isinstance(each.values, frozenset)
        named = source.named(each.values, namespaces, rows)
        rows = rows - named if each.negated else named
        if record:
            record("subtract" if each.negated else "intersect", each, len(named), len(rows))
    for each in sorted(unread, key=attrgetter("negated")):
        source.fill(each.key, rows)
        rows = _select_indexed(source, (each,), record, rows)
    return rows


def _select_indexed(source: Source, term: Term, record: _Record | None, among: BitMap | None) -> BitMap:
    positives, negatives = _size(source, term, math.inf if among is None else len(among))
    if among is not None:
        rows = among
    elif positives:
        size, first, postings = positives.pop(0)
        assert postings is not None
        rows = _union(postings)
    else:
        rows = source.index.rows
        size = len(rows)
    if record and among is None:
        record("start", first if len(term) > len(negatives) else "every object", size, len(rows))
    for size, requirement, postings in positives + negatives:
        if not rows:
            break
        if postings is None:
            rows = BitMap([row for row in rows if requirement.holds(source.values(row, requirement.key))])
        elif requirement.negated:
            for posting in postings if len(postings) < 8 else (_union(postings),):
                rows = rows - posting
        elif len(postings) > 1 and len(rows) * len(postings) < size:  # few rows: the union is not worth building
            rows = _union([rows & posting for posting in postings])
        else:
            rows = rows & _union(postings)
        if record:
            action = "test" if postings is None else "subtract" if requirement.negated else "intersect"
            record(action, requirement, size, len(rows))
    return rows


def _size(source: Source, term: Term, most_rows: float) -> tuple[list[_Sized], list[_Sized]]:
    """The positive requirements, smallest first, and the negative ones."""
    positives: list[_Sized] = []
    negatives: list[_Sized] = []
    patterns = []
    for requirement in term if len(term) < _MANY else _without_looser_ranges(term):
        column = source.column(requirement.key)
        values = requirement.values
        postings: list[BitMap] | None
        if column is None:
            size, postings = 0, []
        elif values is None:
            size, postings = len(column.present), [column.present]
        elif isinstance(values, frozenset):
            size, postings = column.rows_with(values)
        else:
            patterns.append((*column.candidates(values), requirement, column, values))
            continue
        (negatives if requirement.negated else positives).append((size, requirement, postings))
    positives.sort(key=_SIZE)
    if not patterns:
        return positives, negatives
    smallest = min(positives[0][0], most_rows) if positives else most_rows
    for count, candidates, requirement, column, pattern in sorted(patterns, key=_SIZE):
        if count > smallest:
            size, postings = len(column.present), None
        else:
            size, postings = column.rows_with(filter(pattern.__contains__, candidates))
            smallest = smallest if requirement.negated else min(smallest, size)
        (negatives if requirement.negated else positives).append((size, requirement, postings))
    positives.sort(key=lambda each: (each[2] is None, each[0]))
    return positives, negatives


def _without_looser_ranges(term: Term) -> list[Requirement]:
    """Each range goes through its key's values, and of several on one side of a key only the tightest matters."""
    others = []
    tightest: dict[tuple[Key, str], tuple[int, Requirement]] = {}
    for requirement in term:
        if isinstance(span := requirement.values, Range):
            side, tightness = (requirement.key, span.operator), span.bound if span.operator == ">" else -span.bound
            if side not in tightest or tightness > tightest[side][0]:
                tightest[side] = tightness, requirement
        else:
            others.append(requirement)
    return others + [requirement for _, requirement in tightest.values()]


def _union(postings: list[BitMap]) -> BitMap:
    return postings[0] if len(postings) == 1 else BitMap.union(*postings) if postings else _NONE
