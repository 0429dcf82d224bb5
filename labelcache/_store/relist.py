"""Stages a fresh list beside the table, keeping only what differs from it."""

from __future__ import annotations

from collections.abc import Iterable

from pyroaring import BitMap

from labelcache._objects.resource import Deleted, Resource, Update
from labelcache._store.table import Table


class Relist:
    """Nothing else may write to the same namespace between the first `add` and `commit`."""

    def __init__(self, table: Table, namespace: str | None, *, certain: bool) -> None:
        self._table = table
        self._namespace = namespace
        self._certain = certain
        self._seen = BitMap()
        self._changed: list[Update] = []

    def add(self, resources: Iterable[Resource]) -> None:
        table = self._table
        with table.lock:
            rows, objects = table.rows, table.order.objects
            for resource in resources:
                row = rows.get(resource.key)
                if row is not None:
                    self._seen.add(row)
                    if objects[row] == resource:  # by content: a CRD's new default changes no version
                        continue
                self._changed.append(resource)

    def commit(self) -> None:
        table = self._table
        with table.lock:
            index = table.index
            held = index.rows if self._namespace is None else index.namespaces.postings.get(self._namespace, BitMap())
            objects = table.order.objects
            table.submit([Deleted(objects[row], self._certain) for row in held - self._seen])
            table.submit(self._changed)
        self._changed = []
