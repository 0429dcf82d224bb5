"""Standing queries."""

from __future__ import annotations

import builtins
import weakref
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, Self, TypeVar

from pyroaring import BitMap

from labelcache._errors import ObjectError, SelectorError, StaleError, quoted
from labelcache._objects.resource import Resource, Update
from labelcache._quantity import from_nanos, to_nanos
from labelcache._selectors.requirement import Terms, keys_beyond_labels
from labelcache._selectors.selector import selector_from
from labelcache._store import planner
from labelcache._store.access import Access
from labelcache._store.contents import Contents
from labelcache._store.derived import Extractor, Failures, extractor
from labelcache._store.query import Query

T = TypeVar("T")


class _Sum:
    def __init__(self, name: str, extract: Extractor) -> None:
        self._extract = extract
        self._failures = Failures(f"the sum {quoted(name)}")
        self._by_row: dict[int, int] = {}  # in billionths
        self._total: int | None = 0  # None while a row is changing, and if that was interrupted

    def put(self, row: int, resource: Resource | None) -> None:
        self._failures.forget(row)
        nanos = 0
        if resource is not None:
            try:
                nanos = _in_nanos(self._extract(resource))
            except BaseException as error:
                self._failures.record(row, resource, error)
        total, self._total = self._total, None
        previous = self._by_row.pop(row, 0)
        if nanos:
            self._by_row[row] = nanos
        if total is not None:
            self._total = total - previous + nanos

    def value(self) -> Decimal:
        self._failures.check()
        if self._total is None:
            self._total = sum(self._by_row.values())
        return from_nanos(self._total)


def _in_nanos(value: Any) -> int:
    if value is None:
        return 0
    if (nanos := to_nanos(value)) is not None:
        return nanos
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return sum(map(_in_nanos, value))
    raise ObjectError("a value is not a quantity")


class _Members:
    """The part of a view that its table refers to, so that a view which is dropped can be collected."""

    def __init__(self, query: Query, sums: dict[str, _Sum]) -> None:
        self.sums = sums
        self.rows = BitMap()
        self.can_fail = False  # it tests something that is computed
        self._query = query
        self._terms: Terms = ()

    def terms(self, contents: Contents) -> Terms:
        return self._terms

    def start(self, contents: Contents) -> Terms:
        self._terms = self._query.terms(contents)
        self.can_fail = bool(keys_beyond_labels(self._terms))
        self.rows = BitMap(planner.select(contents, self._terms))
        for each in self.sums.values():
            for row in self.rows:
                each.put(row, contents.objects[row])
        return self._terms

    def __str__(self) -> str:
        return f"matching {quoted(str(selector_from(self._terms)), 200)} with {len(self.rows):,} objects"

    def notify(self, row: int, before: Resource | None, after: Resource | None, update: Update) -> None:
        if after is None:
            self.rows.discard(row)
        else:
            self.rows.add(row)
        for each in self.sums.values():
            each.put(row, after)


class View:
    """A query whose members and sums are kept up to date. Get one from `view()`, and close it when you are done."""

    def __init__(self, access: Access, query: Query, sums: Mapping[str, str | Extractor]) -> None:
        if not isinstance(sums, Mapping):
            raise SelectorError(f"sums maps names to paths or functions, and cannot be {quoted(sums)}")
        table = access.table
        members = _Members(query, {name: _Sum(name, extractor(source, table.scope)) for name, source in sums.items()})
        self._access = access
        self._members = members
        self._release = weakref.finalize(self, table.unsubscribe, members)
        access.read("view", lambda *_: table.subscribe(members, access), query, lambda _: len(members.rows))

    def list(self) -> builtins.list[Resource]:
        """The members, in the server's order."""
        return self._read("view_list", lambda contents: contents.sorted(self._members.rows), len)

    def __len__(self) -> int:
        return self._read("view_len", lambda _: len(self._members.rows), int)

    def sum(self, name: str) -> Decimal:
        """The exact sum over the members. O(1)."""
        if name not in self._members.sums:
            raise SelectorError(f"this view has no sum {quoted(name)}; it has {sorted(self._members.sums)}")
        return self._read("view_sum", lambda _: self._members.sums[name].value(), lambda _: 1)

    def close(self) -> None:
        """Stop keeping it up to date. Its reads then raise."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"<View of {self._access.table.scope.resource} {self._members}{'' if self._release.alive else ', closed'}>"
        )

    def __bool__(self) -> bool:
        return True

    def _read(self, operation: str, answer: Callable[[Contents], T], size_of: Callable[[T], int]) -> T:
        def checked(contents: Contents, members: _Members) -> T:
            if not self._release.alive:
                raise StaleError("the view is closed", reason="client_closed")
            if members.can_fail:
                contents.check(members.terms(contents))
            return answer(contents)

        return self._access.read(operation, checked, self._members, size_of)
