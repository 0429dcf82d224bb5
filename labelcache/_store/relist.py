"""Replaces a table's objects with a fresh list, keeping only what differs until the list is whole."""

from __future__ import annotations

from pyroaring import BitMap

from labelcache._objects.resource import Deleted, Resource, Update, is_stub
from labelcache._store.contents import Contents
from labelcache._store.table import Table

_DELETIONS_AT_ONCE = 2000


class Relist:
    """Its `differences` are right for every object that nothing else has written since the first `add`."""

    def __init__(self, table: Table, namespace: str | None, *, is_first: bool = False) -> None:
        """Nobody can read what a first list covers, so its objects are applied while the rest are on their way."""
        self._table = table
        self._namespace = namespace
        # What an earlier try has left is compared, as in any other list.
        self._applies_at_once = is_first and not table.read(lambda contents, _: bool(contents.rows_in(namespace)), None)
        self._seen = BitMap()
        self._changed: list[Update] = []
        self._deleted: list[Update] = []

    def add(self, resources: list[Resource]) -> None:
        if self._table.scope.shard:
            resources = [each for each in resources if not is_stub(each)]
        if self._applies_at_once:
            self._table.apply(resources)
        else:
            self._table.read(self._compare, resources)

    def find_some_deletions(self) -> bool:
        """After the last `add`. Returns whether there may be more."""
        return not self._applies_at_once and self._table.read(self._find_deletions, _DELETIONS_AT_ONCE)

    def differences(self) -> list[Update]:
        """The batch that makes the table equal to the list. It is handed over, so that each can be freed in turn."""
        while self.find_some_deletions():
            pass
        batch, self._changed = self._changed, []
        batch[:0], self._deleted = self._deleted, []
        return batch

    def _compare(self, contents: Contents, resources: list[Resource]) -> None:
        objects = contents.objects
        for resource in resources:
            row = contents.row_of(resource.key)
            if row is not None:
                self._seen.add(row)
                if objects[row] == resource:  # by content: a CRD's new default changes no version
                    continue
            self._changed.append(resource)

    def _find_deletions(self, contents: Contents, limit: int) -> bool:
        certain = not contents.scope.filtered
        missing = contents.rows_in(self._namespace) - self._seen
        rows = missing[:limit] if len(missing) > limit else missing
        self._deleted += [Deleted(contents.objects[row], certain) for row in rows]
        self._seen |= rows
        return len(missing) > limit
