"""What a table holds: the objects by row, and everything that is derived from them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable

from pyroaring import BitMap

from labelcache._objects.resource import Resource, have_same_labels, plain_labels
from labelcache._selectors.fields import values_of
from labelcache._selectors.requirement import NAME, NAMESPACE, Custom, Key, Term, Terms, keys_beyond_labels
from labelcache._store import planner
from labelcache._store.columns import DerivedColumns
from labelcache._store.derived import DerivedColumn, Failures
from labelcache._store.index import Column, Index
from labelcache._store.order import Order
from labelcache._store.reverse import Report, SelectorIndex
from labelcache._store.scope import Scope

_DICTS_OF_ROWS = 16


class Contents:
    """A table lends this to one function at a time, and is alone in changing which objects it has.

    `objects` and users' own indexes are the truth, and `rebuilt()` makes all the rest from them. What a read adds (a
    column, ranks, an answer) is put in place only when finished, or mends itself, so an interrupted read harms nothing.
    """

    def __init__(
        self, scope: Scope, objects: list[Resource], is_subscribed: Callable[[Key], bool], report: Report
    ) -> None:
        self.scope = scope
        self.objects = objects  # by row. Rows are small, reused integers, and a free one holds None
        # By key. One dict would hold the event loop each time that it doubled.
        self._rows: list[dict[str, int]] = [{} for _ in range(_DICTS_OF_ROWS)]
        self.index = Index()
        occupied = [row for row, resource in enumerate(objects) if resource is not None]
        for row in occupied:
            self._rows[hash(objects[row].key) % _DICTS_OF_ROWS][objects[row].key] = row
            self.index.add(row, objects[row].namespace, plain_labels(objects[row]))
        self.derived = DerivedColumns(objects, self.index.rows, is_subscribed)
        self.answers: dict[Hashable, list[Resource]] = {}  # small recent ones, good until the next change
        self._order = Order(objects, occupied)
        self._selectors: dict[tuple[str | None, bool], SelectorIndex] = {}  # by the arguments of `selecting`
        self._free_rows = [row for row, resource in enumerate(objects) if resource is None]
        self._is_subscribed = is_subscribed
        self._report = report

    def rebuilt(self, row: int, resource: Resource | None) -> Contents:
        """A sound copy, after a change to `row` was interrupted. `resource` is what the row held before. O(n)."""
        objects = self.objects.copy()
        objects[row : row + 1] = [resource]  # type: ignore[list-item]
        copy = Contents(self.scope, objects, self._is_subscribed, self._report)
        copy.derived = self.derived.rebuilt(objects, copy.index.rows)
        return copy

    # Reading

    def row_of(self, key: str) -> int | None:
        return self._rows[hash(key) % _DICTS_OF_ROWS].get(key)

    def get(self, key: str) -> Resource | None:
        row = self.row_of(key)
        return None if row is None else self.objects[row]

    def rows_in(self, namespace: str | None) -> BitMap:
        """None is every namespace. Do not change the result."""
        if namespace is None:
            return self.index.rows
        _, parts = self.index.namespaces.rows_with((namespace,))
        return parts[0] if parts else BitMap()

    def sorted(self, rows: BitMap) -> list[Resource]:
        """The objects in these rows, in the server's order."""
        while (found := self._order.sorted(rows)) is None:
            self._order = self._order.ranked_again()
        return [*found]

    def sorted_rows(self, rows: BitMap) -> Iterable[int]:
        """Go through them before anything changes."""
        while (found := self._order.sorted_rows(rows)) is None:
            self._order = self._order.ranked_again()
        return found

    def column(self, key: Key) -> Column | None:
        if type(key) is str:
            return self.index.columns.get(key)
        return self.index.namespaces if key == NAMESPACE else self.derived.column(key, self.scope)

    def has_unread(self, key: Key) -> bool:
        column = self.column(key)
        return isinstance(column, DerivedColumn) and bool(column.unread)

    def fill(self, key: Key, rows: BitMap) -> None:
        """Make a key's column right for these rows. It decodes each that has not been read before."""
        if isinstance(column := self.column(key), DerivedColumn):
            column.fill(rows, self.objects)

    def named(self, names: Collection[str], namespaces: Collection[str], among: BitMap) -> BitMap:
        """Those of some rows whose objects have one of the names. The rows are all in these namespaces."""
        if len(among) <= len(names) * len(namespaces):
            return BitMap([row for row in among if self.objects[row].name in names])
        bare = [name for name in names if "/" not in name]
        keys = [f"{namespace}/{name}" if namespace else name for namespace in namespaces for name in bare]
        return among & BitMap([row for row in map(self.row_of, keys) if row is not None])

    def check(self, terms: Terms) -> None:
        """Raise if a standing query cannot be answered."""
        for key in keys_beyond_labels(terms) - {NAME}:
            self.column(key)
        self.check_failures(terms)

    def check_failures(self, terms: Terms) -> None:
        """Raise if the answer depends on a value that could not be computed."""
        for column in self.derived.values():
            if column.failures:
                break
        else:
            return
        if not self._failures_in(terms):
            return
        for term in terms:  # an object that one column has failed on may not have been read for the others
            self._fill_all(term)
        failures = self._failures_in(terms)
        keys = failures.keys()
        certain, doubts = BitMap(), dict.fromkeys(keys, BitMap())
        for term in terms:
            unsure = [each for each in term if each.key in keys]
            possible = planner.select_term(self, tuple(each for each in term if each.key not in keys))
            for each in unsure:
                possible = planner.select_term(self, (each,), among=possible) | (possible & failures[each.key].rows)
            for each in unsure:
                doubts[each.key] = doubts[each.key] | possible
            certain |= possible.difference(*(failures[each.key].rows for each in unsure), BitMap())
        for key, rows in doubts.items():
            failures[key].check(rows - certain)

    def _failures_in(self, terms: Terms) -> dict[Key, Failures]:
        keys = keys_beyond_labels(terms)
        return {key: each.failures for key, each in self.derived.items() if each.failures and key in keys}

    def _fill_all(self, term: Term) -> None:
        rows = planner.select_term(self, tuple(each for each in term if each.key not in self.derived))
        for key in self.derived.keys() & {each.key for each in term}:
            self.fill(key, rows)

    def values(self, row: int, key: Key) -> Collection[str]:
        if column := self.derived.get(key):
            if row in column.unread:
                column.fill(BitMap((row,)), self.objects)
            return column.by_row.get(row, ())
        return () if isinstance(key, Custom) else values_of(key, self.objects[row])

    def selectors(self, path: str | None, any_namespace: bool) -> SelectorIndex:
        """The index of the selectors that the objects have at a path. Built on first use, in O(n)."""
        if (path, any_namespace) not in self._selectors:
            selectors = SelectorIndex(self.scope, path, any_namespace, self._report)
            for row in self.index.rows:
                selectors.put(row, self.objects[row])
            self._selectors[path, any_namespace] = selectors
        return self._selectors[path, any_namespace]

    # Changing the objects

    def free_row(self) -> int:
        """The row that the next `insert` takes."""
        return self._free_rows[-1] if self._free_rows else len(self.objects)

    def insert(self, row: int, new: Resource) -> None:
        if self._free_rows:
            self.objects[self._free_rows.pop()] = new
        else:
            self.objects.append(new)
        self._rows[hash(new.key) % _DICTS_OF_ROWS][new.key] = row
        self._order.add(row, new)
        self.index.add(row, new.namespace, plain_labels(new))
        self._derive(row, None, new)

    def replace(self, row: int, old: Resource, new: Resource) -> bool:
        """Returns whether anything that a query can test has changed."""
        self.objects[row] = new
        self._order.replace(row, new)
        relabelled = not have_same_labels(old, new)
        if relabelled:
            self.index.relabel(row, plain_labels(old), plain_labels(new))
        return self._derive(row, old, new) or relabelled

    def remove(self, row: int, old: Resource) -> None:
        self.answers.clear()
        self.index.remove(row, old.namespace, plain_labels(old))
        for column in self.derived.values():
            column.drop(row)
        for selectors in self._selectors.values():
            selectors.drop(row)
        self._order.remove(row)
        self.objects[row] = None  # type: ignore[call-overload]
        del self._rows[hash(old.key) % _DICTS_OF_ROWS][old.key]
        self._free_rows.append(row)

    def _derive(self, row: int, old: Resource | None, new: Resource) -> bool:
        changed = False
        if self.answers:
            self.answers.clear()
        if self.derived:
            for column in self.derived.values():
                changed |= column.put(row, new, old)
        if self._selectors:
            for selectors in self._selectors.values():
                selectors.put(row, new)
        return changed
