"""The indexed store, without a cluster."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

from labelcache._errors import ObjectError, quoted
from labelcache._objects.codec import Codec, Sections, sections_of
from labelcache._objects.resource import Deleted, Resource, packed_section
from labelcache._objects.wire import objects_in
from labelcache._selectors.fields import ALL_FIELDS, fields_of
from labelcache._store import query
from labelcache._store.access import Access
from labelcache._store.contents import Contents
from labelcache._store.reader import Reader
from labelcache._store.scope import Scope
from labelcache._store.table import Table


class Store(Reader):
    """Objects that you supply, with the same reads as an informer.

    >>> store = Store([{"metadata": {"name": "web-0", "labels": {"app": "web"}}}])
    >>> store.count("app=web")
    1
    """

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        self._table = Table(Scope())
        self._codec = Codec()
        self._kinds: set[object] = set()
        super().__init__(Access(self._table))
        remaining = objects_in(objects)
        while batch := [sections_of(obj) for obj in islice(remaining, 256)]:
            self._add(batch)

    def upsert(self, obj: Any) -> None:
        """Add or replace an object. A malformed one raises ObjectError and changes nothing."""
        self._add([sections_of(obj)])

    def delete(self, name_or_key: str, *, namespace: str | None = None) -> Resource | None:
        """Remove an object by name or key, and return it; None if there was none."""
        return self._table.read(self._remove, query.ByName(name_or_key, namespace))

    def _add(self, batch: list[Sections]) -> None:
        for resource in self._codec.pack(batch):
            self._table.read(self._put, resource)

    # These two write from within a read, so that no other thread comes between looking and writing.

    def _put(self, contents: Contents, resource: Resource) -> None:
        old = contents.get(resource.key)
        if old is not None and (was := old.get("kind")) and (now := resource.get("kind")) and was != now:
            raise ObjectError(
                f"{quoted(resource.key)} is a {quoted(was)} here, and cannot also be a {quoted(now)}; "
                "use a Store for each kind"
            )
        self._learn_fields(resource)
        self._table.apply([resource])

    def _remove(self, contents: Contents, request: query.ByName) -> Resource | None:
        found = query.get(contents, request)
        if found is not None:
            self._table.apply([Deleted(found)])
        return found

    def _learn_fields(self, resource: Resource) -> None:
        """A store has the fields of the kinds that it has held. An object that names no kind may have any."""
        packed = packed_section(resource, "apiVersion"), packed_section(resource, "kind")
        if packed not in self._kinds:
            group, kind = str(resource.get("apiVersion", "")).rpartition("/")[0], resource.get("kind")
            known = self._table.scope.fields if self._kinds else {}
            self._table.rescope(fields={**known, **(fields_of(group, str(kind)) if kind else ALL_FIELDS)})
            self._kinds.add(packed)

    def __repr__(self) -> str:
        return f"<Store of {self._table.sizes().objects:,} objects>"
