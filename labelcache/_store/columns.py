"""Which derived columns a table has: when each is made, who claims it, and when it goes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pyroaring import BitMap

from labelcache._errors import SelectorError, quoted
from labelcache._objects.paths import parse_path
from labelcache._objects.resource import Resource
from labelcache._selectors.fields import as_strings, is_field_name, reader_of
from labelcache._selectors.requirement import Counted, Custom, Field, Joint, Key, Terms, keys_beyond_labels
from labelcache._store.derived import DerivedColumn, Extractor, Recipe, extractor
from labelcache._store.scope import Scope

_SPARE_COLUMNS_KEPT = 16


class CustomIndex(NamedTuple):
    """An index that users added. It lasts while it has an owner."""

    key: Custom
    source: str | Extractor
    owners: frozenset[object]


class DerivedColumns(dict[Key, DerivedColumn]):
    """`objects` and `rows` are those of the contents, which alone changes them."""

    def __init__(self, objects: list[Resource], rows: BitMap, is_subscribed: Callable[[Key], bool]) -> None:
        self.custom: dict[str, CustomIndex] = {}
        self._objects = objects
        self._rows = rows
        self._is_subscribed = is_subscribed
        self._indexes_added = 0
        self._has_new_column = False

    def rebuilt(self, objects: list[Resource], rows: BitMap) -> DerivedColumns:
        """The same columns, read afresh. A row that fails keeps the values that it last had."""
        copy = DerivedColumns(objects, rows, self._is_subscribed)
        copy.custom, copy._indexes_added = self.custom, self._indexes_added
        for key, column in self.items():
            copy._build(key, column.recipe)
            for failed in copy[key].failures:
                copy[key].set(failed, column.by_row.get(failed, ()))
        return copy

    def column(self, key: Key, scope: Scope) -> DerivedColumn:
        """It is made on first use, with every row unread."""
        if key not in self:
            self[key] = DerivedColumn(_recipe_for(key, scope), self._rows.copy())
            self._has_new_column = True
        return self[key]

    def add_custom(self, name: str, source: str | Extractor, owner: object, scope: Scope) -> None:
        _check_index_name(name, scope)
        if existing := self.custom.get(name):
            if existing.source != source:
                raise SelectorError(f"there is already another index named {quoted(name)}")
            self.custom[name] = existing._replace(owners=existing.owners | {owner})
            return
        extract = extractor(source, scope)
        self._indexes_added += 1
        key = Custom(name, self._indexes_added)
        self._build(key, Recipe(f"the index {quoted(name)}", lambda resource: as_strings(extract(resource))))
        self.custom[name] = CustomIndex(key, source, frozenset((owner,)))

    def disown(self, owner: object) -> None:
        for name, index in list(self.custom.items()):
            if others := index.owners - {owner}:
                self.custom[name] = index._replace(owners=others)
            else:
                del self.custom[name]
        self.drop_unowned()

    def drop_unowned(self) -> None:
        owned = {index.key for index in self.custom.values()}
        for key in [key for key in self if isinstance(key, Custom) and key not in owned]:
            del self[key]

    def drop_spare(self, in_use: Terms) -> None:
        """There is no end to joint keys and counted paths, so only the latest stay, and those of standing queries."""
        if self._has_new_column:
            self._has_new_column, kept = False, keys_beyond_labels(in_use)
            spare = [key for key in self if isinstance(key, Joint | Counted) and not self._is_subscribed(key)]
            for key in set(spare[:-_SPARE_COLUMNS_KEPT]) - kept:
                del self[key]

    def _build(self, key: Key, recipe: Recipe) -> None:
        column = DerivedColumn(recipe, self._rows.copy())
        column.fill(self._rows, self._objects)
        self[key] = column


def _recipe_for(key: Key, scope: Scope) -> Recipe:
    if isinstance(key, Custom):
        raise SelectorError(
            f"the index {quoted(key.name)} ended with the informer that added it; add it on this informer too"
        )
    for part in key.keys if isinstance(key, Joint) else (key,):
        if isinstance(part, Field):
            scope.check_path(part.path)
    section = str(parse_path(key.path)[0]) if isinstance(key, Field) and not key.fallback else None
    return Recipe(f"reading {key}", reader_of(key), section)


def _check_index_name(name: str, scope: Scope) -> None:
    if not isinstance(name, str) or not is_field_name(name):
        raise SelectorError(f"an index's name has only letters, digits, '_', '-', '.' and '/', not {quoted(name)}")
    if name in scope.fields:
        raise SelectorError(f"{quoted(name)} is one of the server's fields; query it as it is, or use another name")
