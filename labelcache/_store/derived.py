"""Columns of values that have to be read or computed from an object: fields, owners and users' own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pyroaring import BitMap

from labelcache._errors import LabelCacheError, ObjectError, is_interruption, origin, quoted
from labelcache._objects.paths import parse_path
from labelcache._objects.resource import Resource, find_values, packed_section
from labelcache._store.index import Column
from labelcache._store.scope import Scope

Extractor = Callable[[Resource], Any]

_TRACEBACKS_KEPT = 100  # each holds its frames, and all that they refer to


def extractor(source: str | Extractor, scope: Scope) -> Extractor:
    if callable(source):
        return source
    scope.check_path(source)
    steps = parse_path(source)
    return lambda resource: find_values(resource, steps)


class Failures(dict[int, tuple[str, BaseException]]):
    """The rows that a function failed on. Ingest goes on, but no answer may quietly leave them out."""

    def __init__(self, what: str) -> None:
        self._what = what
        self.rows = BitMap()

    def record(self, row: int, resource: Resource, error: BaseException) -> None:
        if is_interruption(error):  # no fault of the object's, and meant for the caller
            raise error
        cause = error if isinstance(error, LabelCacheError) else origin(error)
        kept = error if len(self) < _TRACEBACKS_KEPT else error.with_traceback(None)
        self[row] = f"{quoted(resource.key, 320)}: {cause}", kept
        self.rows.add(row)

    def forget(self, row: int) -> None:
        if self:
            self.rows.discard(row)
            self.pop(row, None)

    def check(self, among: BitMap | None = None) -> None:
        if self and (rows := self.rows if among is None else self.rows & among):
            others = f" (and on {len(rows) - 1:,} more)" if len(rows) > 1 else ""
            message, cause = self[rows.min()]
            raise ObjectError(f"{self._what} failed on {message}{others}") from cause


class Recipe(NamedTuple):
    """How a derived column gets its values."""

    what: str  # for messages
    extract: Callable[[Resource], tuple[str, ...]]
    section: str | None = None  # the only one that the values depend on, where that is known


class DerivedColumn(Column):
    """Remembers each row's values, so that removing a row never depends on the function giving them again.

    Rows may be left `unread` until a query needs them. Those must be filled before the postings are believed.
    """

    __slots__ = ("_is_torn", "by_row", "failures", "recipe", "unread")

    def __init__(self, recipe: Recipe, unread: BitMap) -> None:
        super().__init__()
        self.recipe = recipe
        self.by_row: dict[int, tuple[str, ...]] = {}
        self.failures = Failures(recipe.what)
        self.unread = unread
        self._is_torn = False  # set while `fill` changes the postings, and left set if that is cut short

    def fill(self, rows: BitMap, objects: list[Resource]) -> None:
        """It runs within reads, which nothing mends, so it can be interrupted anywhere and then repeated."""
        self._mend()
        if rows.intersect(self.unread):
            wanted = rows & self.unread
            read = [self._values_of(row, objects[row]) for row in wanted]
            self._is_torn = True
            for row, values in zip(wanted, read, strict=True):
                if values is not None:
                    self.set(row, values)
            self._is_torn = False
            self.unread -= wanted

    def put(self, row: int, resource: Resource, old: Resource | None) -> bool:
        """Returns whether the row's values changed."""
        if self.unread and (old is None or row in self.unread):
            self.drop(row)
            self.unread.add(row)
            return False
        section = self.recipe.section
        if old is not None and section and packed_section(old, section) == packed_section(resource, section):
            return False
        values = self._values_of(row, resource)
        # On a failure its last values stay, so that a stream or a view which has it still hears how it ends.
        if values is None or values == self.by_row.get(row):
            return False
        self.drop(row)
        self.set(row, values)
        return True

    def set(self, row: int, values: tuple[str, ...]) -> None:
        self.by_row[row] = values
        for value in values:
            self.add(value, row)

    def drop(self, row: int) -> None:
        self._mend()
        self.unread.discard(row)
        self.failures.forget(row)
        for value in self.by_row.pop(row, ()):
            self.remove(value, row)

    def _values_of(self, row: int, resource: Resource) -> tuple[str, ...] | None:
        try:
            values = self.recipe.extract(resource)
        except BaseException as error:
            self.failures.record(row, resource, error)
            return None
        self.failures.forget(row)
        return tuple(dict.fromkeys(values)) if len(values) > 1 else values

    def _mend(self) -> None:
        if self._is_torn:
            super().__init__()
            for row, values in self.by_row.items():
                self.set(row, values)
            self._is_torn = False
