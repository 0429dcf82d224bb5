"""Reads that give the caller's own frozen types."""

from __future__ import annotations

import builtins
import weakref
from typing import Any, Generic, TypeVar, cast

from pyroaring import BitMap

from labelcache._objects.decode import record_decoder, section_names
from labelcache._objects.immutable import check_immutable, frozen
from labelcache._objects.resource import Resource, Update, as_record, check_sections, wanted_text
from labelcache._selectors.fields import Fields
from labelcache._selectors.requirement import EVERYTHING, Terms
from labelcache._selectors.selector import SelectorLike
from labelcache._store import query
from labelcache._store.access import Access
from labelcache._store.contents import Contents
from labelcache._store.query import ByName, Compiled, Namespaces, Query

T = TypeVar("T")

_UNPACKED_AT_ONCE = 16  # a run of unpacking and then one of decoding are quicker than the two in turn


class _Decoded(Generic[T]):
    """The part that its table refers to, so that a `Typed` which is dropped can be collected."""

    def __init__(self, target: type[T]) -> None:
        self.target = target
        self._needs_freezing = check_immutable(target)
        self._decoder = record_decoder(cast(Any, target))
        self._values: builtins.list[Any] = []  # by row
        self._rows = BitMap()  # a row is here only while its value is kept

    def start(self, contents: Contents) -> Terms:
        return EVERYTHING

    def notify(self, row: int, before: Resource | None, after: Resource | None, update: Update) -> None:
        if row < len(self._values):
            self._rows.discard(row)
            self._values[row] = None

    def list(self, contents: Contents, asked: Query) -> builtins.list[T]:
        rows = query.select(contents, asked)
        if missing := rows - self._rows:
            self._decode(contents, [*contents.sorted_rows(missing)])  # so that they lie in memory in that order
        values = self._values
        return [values[row] for row in contents.sorted_rows(rows)]

    def get(self, contents: Contents, asked: ByName) -> T | None:
        if (found := query.get(contents, asked)) is None or (row := contents.row_of(found.key)) is None:
            return None
        if row not in self._rows:
            self._decode(contents, [row])
        return self._values[row]  # type: ignore[no-any-return]

    def _decode(self, contents: Contents, rows: builtins.list[int]) -> None:
        objects, values, decoder = contents.objects, self._values, self._decoder
        values += [None] * (len(objects) - len(values))
        for start in range(0, len(rows), _UNPACKED_AT_ONCE):
            some = rows[start : start + _UNPACKED_AT_ONCE]
            for row, text in zip(some, [wanted_text(objects[row], decoder) for row in some], strict=True):
                value = as_record(objects[row], decoder, text)
                values[row] = frozen(value) if self._needs_freezing else value
                self._rows.add(row)


class Typed(Generic[T]):
    """A reader's objects as one frozen type. Each is decoded when it is first read, and kept until it changes.

    Get one from `typed()`, and keep it: what it has decoded goes with it.
    """

    def __init__(self, access: Access, target: type[T]) -> None:
        decoded, table = _Decoded(target), access.table
        if table.scope.metadata_only:
            check_sections(section_names(target))
        self._decoded = decoded
        self._read = access.read
        self._resource = table.scope.resource
        weakref.finalize(self, table.unsubscribe, decoded)
        access.read("typed", lambda *_: table.subscribe(decoded, access), Compiled(()), bool)

    def list(
        self, selector: SelectorLike = "", *, namespace: Namespaces = None, fields: Fields = None, owner: Any = None
    ) -> builtins.list[T]:
        """The matching objects, in the server's order. It raises ObjectError if one of them does not fit."""
        return self._read("typed_list", self._decoded.list, Query(selector, namespace, fields, owner), len)

    def get(self, name_or_key: str, *, namespace: str | None = None) -> T | None:
        """The object with this name, or this `namespace/name` key; None if there is none."""
        return self._read("typed_get", self._decoded.get, ByName(name_or_key, namespace), _is_there)

    def __repr__(self) -> str:
        return f"<Typed[{self._decoded.target.__name__}] of {self._resource}>"


def _is_there(value: object) -> bool:
    return value is not None
