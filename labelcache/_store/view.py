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
from labelcache._store import planner
from labelcache._store.derived import Extractor, Failures, extractor
from labelcache._store.guard import Guard
from labelcache._store.query import Query, compile_query
from labelcache._store.router import keys_beyond_labels
from labelcache._store.table import Table

T = TypeVar("T")


class _Sum:
    def __init__(self, name: str, extract: Extractor) -> None:
        self.nanos = 0
        self.failures = Failures(f"the sum {quoted(name)}")
        self._extract = extract
        self._by_row: dict[int, int] = {}

    def put(self, row: int, resource: Resource | None) -> None:
        self.nanos -= self._by_row.pop(row, 0)
        self.failures.pop(row, None)
        if resource is not None:
            try:
                self._by_row[row] = nanos = _total(self._extract(resource))
            except Exception as error:
                self.failures.record(row, resource, error)
            else:
                self.nanos += nanos


def _total(value: Any) -> int:
    if value is None:
        return 0
    if (nanos := to_nanos(value)) is not None:
        return nanos
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return sum(map(_total, value))
    raise ObjectError("a value is not a quantity")


class _Members:
    """The part of a view that its table refers to, so that a view which is dropped can be collected."""

    def __init__(self, table: Table, query: Query, sums: Mapping[str, str | Extractor]) -> None:
        if not isinstance(sums, Mapping):
            raise SelectorError(f"sums maps names to paths or functions, and cannot be {quoted(sums)}")
        terms = compile_query(table, query)
        self.keys = keys_beyond_labels(terms)
        self.sums = {name: _Sum(name, extractor(source, table.scope)) for name, source in sums.items()}
        self.rows = BitMap(planner.select(table, terms))
        for each in self.sums.values():
            for row in self.rows:
                each.put(row, table.order.objects[row])
        table.subscribe(self, terms)

    def notify(self, row: int, before: Resource | None, after: Resource | None, update: Update) -> None:
        if after is None:
            self.rows.discard(row)
        else:
            self.rows.add(row)
        for each in self.sums.values():
            each.put(row, after)


class View:
    """A query whose members and sums are kept up to date. Close it, or use it in a `with`, when you are done."""

    def __init__(self, guard: Guard, query: Query, sums: Mapping[str, str | Extractor]) -> None:
        self._guard = guard
        self._members = guard.read("view", lambda table, _: _Members(table, query, sums), None, lambda m: len(m.rows))
        # The collector may run this in the middle of an update, so it only leaves a note for the table.
        self._finalizer = weakref.finalize(self, guard.table.abandoned.append, self._members)

    def list(self) -> builtins.list[Resource]:
        """The members, in the server's order."""
        return self._read("view_list", lambda table: table.order.sorted(self._members.rows), len)

    def __len__(self) -> int:
        return self._read("view_len", lambda _: len(self._members.rows), int)

    def sum(self, name: str) -> Decimal:
        """The exact sum over the members. O(1)."""
        if name not in self._members.sums:
            raise SelectorError(f"this view has no sum {quoted(name)}; it has {sorted(self._members.sums)}")
        total = self._members.sums[name]

        def answer(_: Table) -> Decimal:
            total.failures.check()
            return from_nanos(total.nanos)

        return self._read("view_sum", answer, lambda _: 1)

    def close(self) -> None:
        with self._guard.table.lock:
            self._finalizer.detach()
            self._guard.table.router.discard(self._members)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __bool__(self) -> bool:
        return True

    def _read(self, operation: str, answer: Callable[[Table], T], size_of: Callable[[T], int]) -> T:
        return self._guard.read(operation, self._checked, answer, size_of)

    def _checked(self, table: Table, answer: Callable[[Table], T]) -> T:
        if self._members not in table.router.targets:
            raise StaleError("the view is closed")
        table.check(self._members.keys)
        return answer(table)
