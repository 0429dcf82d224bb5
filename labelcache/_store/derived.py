"""Indexes on values that have to be read or computed from an object: fields, owners and users' own."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import partial
from typing import Any

from pyroaring import BitMap

from labelcache._errors import LabelCacheError, ObjectError, SelectorError, origin, quoted
from labelcache._objects.paths import parse_path
from labelcache._objects.resource import Resource
from labelcache._selectors.fields import as_strings, is_field_name, values_of
from labelcache._selectors.requirement import Custom, Field, Joint, Key
from labelcache._store.index import Column
from labelcache._store.scope import Scope

Extractor = Callable[[Resource], Any]

_JOINT_KEYS_KEPT = 16


class Failures(dict[int, str]):
    """The rows that a function failed on. Ingest goes on, but no answer may quietly leave them out."""

    def __init__(self, what: str) -> None:
        self._what = what

    def record(self, row: int, resource: Resource, error: Exception) -> None:
        cause = error if isinstance(error, LabelCacheError) else origin(error)
        self[row] = f"{quoted(resource.key, 320)}: {cause}"

    def check(self) -> None:
        if self:
            others = f" (and on {len(self) - 1:,} more)" if len(self) > 1 else ""
            raise ObjectError(f"{self._what} failed on {next(iter(self.values()))}{others}")


class DerivedColumn(Column):
    """Remembers each row's values, so that removing a row never depends on the function giving them again."""

    __slots__ = ("_extract", "_section", "by_row", "failures")

    def __init__(self, what: str, extract: Extractor, section: str | None = None) -> None:
        super().__init__()
        self.by_row: dict[int, tuple[str, ...]] = {}
        self.failures = Failures(what)
        self._extract = extract
        self._section = section  # the only one that the values depend on, where that is known

    def put(self, row: int, resource: Resource, old: Resource | None = None) -> bool:
        """Returns whether the row's values changed."""
        section = self._section
        if old is not None and section and old._sections.get(section) == resource._sections.get(section):
            return False
        try:
            values = as_strings(self._extract(resource))
        except Exception as error:
            self.drop(row)
            self.failures.record(row, resource, error)
            return True
        if len(values) > 1:
            values = tuple(dict.fromkeys(values))
        if values == self.by_row.get(row):
            return False
        self.drop(row)
        self.by_row[row] = values
        for value in values:
            self.add(value, row)
        return True

    def drop(self, row: int) -> None:
        self.failures.pop(row, None)
        for value in self.by_row.pop(row, ()):
            self.remove(value, row)


class DerivedIndex(dict[Key, DerivedColumn]):
    """A table's derived columns. Building one is O(n)."""

    def __init__(self, rows: BitMap, objects: list[Resource], in_use: Container[Key]) -> None:
        self.custom: dict[str, str | Extractor] = {}  # what each added index was made from
        self._rows = rows
        self._objects = objects
        self._in_use = in_use

    def column(self, key: Key, scope: Scope) -> DerivedColumn:
        """Built on first use. Raises if it has failed on some object."""
        if key not in self:
            for part in key.keys if isinstance(key, Joint) else (key,):
                if isinstance(part, Field):
                    scope.check_path(part.path)
            # There is no end to joint keys, so only the latest stay, and those of standing queries.
            spare = [each for each in self if isinstance(each, Joint) and each not in self._in_use]
            for each in spare[:-_JOINT_KEYS_KEPT]:
                del self[each]
            section = str(parse_path(key.path)[0]) if isinstance(key, Field) and not key.fallback else None
            self._build(key, DerivedColumn(f"reading {key}", partial(values_of, key), section))
        column = self[key]
        column.failures.check()
        return column

    def add_custom(self, name: str, source: str | Extractor, scope: Scope) -> None:
        if not isinstance(name, str) or not is_field_name(name):
            raise SelectorError(f"an index's name has only letters, digits, '_', '-', '.' and '/', not {quoted(name)}")
        if name in scope.fields:
            raise SelectorError(f"{quoted(name)} is one of the server's fields; query it as it is, or use another name")
        if name not in self.custom:
            self._build(Custom(name), DerivedColumn(f"the index {quoted(name)}", extractor(source, scope)))
            self.custom[name] = source
        elif self.custom[name] != source:
            raise SelectorError(f"there is already another index named {quoted(name)}")

    def _build(self, key: Key, column: DerivedColumn) -> None:
        for row in self._rows:
            column.put(row, self._objects[row])
        self[key] = column


def extractor(source: str | Extractor, scope: Scope) -> Extractor:
    if callable(source):
        return source
    scope.check_path(source)
    steps = parse_path(source)
    return lambda resource: resource._find(steps)
