"""Indexes on values that have to be read or computed from an object: fields, owners and users' own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from labelcache.errors import LabelCacheError, ObjectError, origin, quoted
from labelcache.objects.resource import Resource
from labelcache.selectors.fields import as_strings
from labelcache.store.index import Column

Extractor = Callable[[Resource], Any]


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
