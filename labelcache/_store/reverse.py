"""Which objects select a given one: the Services of a pod, say."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyroaring import BitMap

from labelcache._errors import LabelCacheError, ObjectError, ScopeError
from labelcache._objects.resource import Resource, Update
from labelcache._objects.wire import metadata_of
from labelcache._selectors.kinds import selector_of, selector_steps
from labelcache._selectors.requirement import NAME, NAMESPACE
from labelcache._store.derived import Failures
from labelcache._store.router import Router
from labelcache._store.table import Table


class _Selectors:
    """A router of a table's rows, each under the selector that its object holds."""

    def __init__(self, table: Table, path: str | None) -> None:
        if table.scope.kind or path is not None:
            selector_steps(table.scope.kind or "", path)
        table.scope.check_path(path or "spec")
        self.router: Router[int] = Router()
        self.failures = Failures("reading the selector")
        self.bound_to_a_namespace = path is None and bool(table.scope.namespaced)
        self._path = path
        for row in table.index.rows:
            resource = table.order.objects[row]
            self.notify(row, None, resource, resource)
        table.subscribe(self, ((),))

    def notify(self, row: int, before: Resource | None, after: Resource | None, update: Update) -> None:
        self.router.discard(row)
        self.failures.pop(row, None)
        if after is not None:
            try:
                terms = selector_of(after, self._path)
            except LabelCacheError as error:
                self.failures.record(row, after, error)
            else:
                self.router.add(row, terms)
                self.bound_to_a_namespace |= any(
                    each.key == NAMESPACE and not each.holds(("",)) for term in terms for each in term
                )


def selecting(table: Table, request: tuple[Any, str | None]) -> list[Resource]:
    obj, path = request
    if isinstance(obj, Resource):
        labels, name, namespace = obj.labels, obj.name, obj.namespace
    else:
        metadata = metadata_of(obj)
        labels, name, namespace = metadata.get("labels") or {}, metadata.get("name", ""), metadata.get("namespace")
        if not isinstance(labels, Mapping) or not all(isinstance(value, str) for value in labels.values()):
            raise ObjectError("metadata.labels must map strings to strings")
    if namespace and table.scope.namespaced:
        table.scope.check_namespace(namespace)
    selectors = table.reverse.get(path)
    if selectors is None:
        selectors = table.reverse[path] = _Selectors(table, path)
    selectors.failures.check()
    if not namespace and selectors.bound_to_a_namespace:
        raise ScopeError("the object has no namespace, and a selector applies only within its own")
    # Selector.of tests nothing else: the name in node affinity's matchFields, and the namespace.
    rows = selectors.router.match(labels, lambda key: (name,) if key == NAME else (namespace or "",))
    return table.order.sorted(BitMap(rows))
