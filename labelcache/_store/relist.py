"""Replaces a table's objects with a fresh list, keeping only what differs until the list is whole."""

from __future__ import annotations

from pyroaring import BitMap

from labelcache._objects.resource import Deleted, Resource, Update
from labelcache._store.contents import Contents
from labelcache._store.table import Table


class Relist:
    """Its `differences` are right for every object that nothing else has written since the first `add`."""

    def __init__(self, table: Table, namespace: str | None) -> None:
        self._table = table
        self._namespace = namespace
        self._seen = BitMap()
        self._changed: list[Update] = []

    def add(self, resources: list[Resource]) -> None:
        self._table.read(self._compare, resources)

    def differences(self) -> list[Update]:
        """The batch that makes the table equal to the list."""
        return self._table.read(self._deletions, None) + self._changed

    def _compare(self, contents: Contents, resources: list[Resource]) -> None:
        rows, objects = contents.rows, contents.objects
        for resource in resources:
            row = rows.get(resource.key)
            if row is not None:
                self._seen.add(row)
                if objects[row] == resource:  # by content: a CRD's new default changes no version
                    continue
            self._changed.append(resource)

    def _deletions(self, contents: Contents, _: None) -> list[Update]:
        certain = not contents.scope.filtered
        return [Deleted(contents.objects[row], certain) for row in contents.rows_in(self._namespace) - self._seen]
