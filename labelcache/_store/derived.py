"""Columns of values that have to be read or computed from an object: fields, owners and users' own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pyroaring import BitMap

from labelcache._errors import LabelCacheError, ObjectError, SelectorError, is_interruption, origin, quoted
from labelcache._objects.paths import parse_path
from labelcache._objects.resource import Resource, find_values, packed_section
from labelcache._selectors.fields import as_strings, is_field_name
from labelcache._selectors.requirement import Custom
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
    extract: Extractor
    section: str | None = None  # the only one that the values depend on, where that is known


class DerivedColumn(Column):
    """Remembers each row's values, so that removing a row never depends on the function giving them again."""

    __slots__ = ("by_row", "failures", "recipe")

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.by_row: dict[int, tuple[str, ...]] = {}
        self.failures = Failures(recipe.what)

    def put(self, row: int, resource: Resource, old: Resource | None = None) -> bool:
        """Returns whether the row's values changed."""
        _, extract, section = self.recipe
        if old is not None and section and packed_section(old, section) == packed_section(resource, section):
            return False
        try:
            values = as_strings(extract(resource))
        except BaseException as error:
            # Its last values stay, so that a stream or a view which has it still hears how it ends.
            self.failures.record(row, resource, error)
            return False
        self.failures.forget(row)
        if len(values) > 1:
            values = tuple(dict.fromkeys(values))
        if values == self.by_row.get(row):
            return False
        self.drop(row)
        self.set(row, values)
        return True

    def set(self, row: int, values: tuple[str, ...]) -> None:
        self.by_row[row] = values
        for value in values:
            self.add(value, row)

    def drop(self, row: int) -> None:
        self.failures.forget(row)
        for value in self.by_row.pop(row, ()):
            self.remove(value, row)


class CustomIndex(NamedTuple):
    """An index that users added. It lasts while it has an owner."""

    key: Custom
    source: str | Extractor
    owners: frozenset[object]


def check_index_name(name: str, scope: Scope) -> None:
    if not isinstance(name, str) or not is_field_name(name):
        raise SelectorError(f"an index's name has only letters, digits, '_', '-', '.' and '/', not {quoted(name)}")
    if name in scope.fields:
        raise SelectorError(f"{quoted(name)} is one of the server's fields; query it as it is, or use another name")
