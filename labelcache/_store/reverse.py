"""Which objects select a given one: the Services of a pod, say."""

from __future__ import annotations

from collections.abc import Mapping

from pyroaring import BitMap

from labelcache._errors import ScopeError
from labelcache._objects.resource import Resource
from labelcache._selectors.kinds import selector_of, selector_steps
from labelcache._selectors.requirement import NAME, NAMESPACE
from labelcache._store.derived import Failures
from labelcache._store.router import Router
from labelcache._store.scope import Scope


class SelectorIndex:
    """A router of rows, each under the selector that its object holds."""

    def __init__(self, scope: Scope, path: str | None) -> None:
        if scope.kind or path is not None:
            selector_steps(scope.kind or "", path)
        scope.check_path(path or "spec")
        self._path = path
        self._router: Router[int] = Router()
        self._failures = Failures("reading the selector")
        self._bound_to_a_namespace = path is None and bool(scope.namespaced)

    def put(self, row: int, resource: Resource) -> None:
        self.drop(row)
        try:
            terms = selector_of(resource, self._path)
        except Exception as error:
            self._failures.record(row, resource, error)
            return
        self._router.add(row, terms)
        self._bound_to_a_namespace |= any(
            each.key == NAMESPACE and not each.holds(("",)) for term in terms for each in term
        )

    def drop(self, row: int) -> None:
        self._router.discard(row)
        self._failures.pop(row, None)

    def selecting(self, labels: Mapping[str, str], name: str, namespace: str | None) -> BitMap:
        self._failures.check()
        if not namespace and self._bound_to_a_namespace:
            raise ScopeError("the object has no namespace, and a selector applies only within its own")
        # Selector.of tests nothing else: the name in node affinity's matchFields, and the namespace.
        return BitMap(self._router.match(labels, lambda key: (name,) if key == NAME else (namespace or "",)))
