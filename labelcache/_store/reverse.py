"""Which objects select a given one: the Services of a pod, say."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from pyroaring import BitMap

from labelcache._errors import LabelCacheError, ObjectError, ScopeError, SelectorError, quoted
from labelcache._objects.resource import Resource
from labelcache._selectors.kinds import HeldSelector, selector_steps
from labelcache._selectors.requirement import EVERYTHING, NAME, NAMESPACE, UNPLACED, Key, Terms, one_of
from labelcache._store.router import Router
from labelcache._store.scope import Scope

Report = Callable[[Resource, str], None]  # of a bad selector: its object, and what is wrong

NO_NAMESPACE = (
    "the object has no namespace, and a selector applies only within its own; "
    "set metadata.namespace, or pass any_namespace=True"
)


class Subject(NamedTuple):
    """The object that may be selected."""

    labels: Mapping[str, str]
    name: str
    namespace: str | None  # "" if it is cluster-scoped, and None if that is not settled


class SelectorIndex:
    """A router of rows, each under the selector that its object holds."""

    def __init__(self, scope: Scope, path: str | None, any_namespace: bool, report: Report) -> None:
        if scope.kind or path is not None:
            selector_steps(scope.kind or "", path)
        scope.check_path(path or "spec")
        self._path = path
        self._any_namespace = any_namespace
        self._report = report
        self._router: Router[int] = Router()
        self._in_a_namespace = BitMap()
        self._bad: dict[int, str] = {}  # what was reported
        self._doubts: dict[int, tuple[type[LabelCacheError], str]] = {}  # rows filed under all that they might select

    def put(self, row: int, resource: Resource) -> None:
        reported = self._bad.get(row)
        self.drop(row)
        try:
            terms = self._terms_of(row, resource)
        except (SelectorError, ObjectError) as error:  # it selects nothing, as in Kubernetes' own controllers
            self._bad[row] = str(error)
            if reported != self._bad[row]:
                self._report(resource, self._bad[row])
            return
        self._router.add(row, terms)
        if resource.namespace and not self._any_namespace:
            self._in_a_namespace.add(row)

    def drop(self, row: int) -> None:
        self._router.discard(row)
        self._in_a_namespace.discard(row)
        self._bad.pop(row, None)
        self._doubts.pop(row, None)

    def selecting(self, subject: Subject, objects: list[Resource]) -> BitMap:
        labels, name, namespace = subject
        if self._in_a_namespace and (namespace is None or (not namespace and self._path is None)):
            raise ScopeError(NO_NAMESPACE)

        def lookup(key: Key) -> Collection[str]:
            return (name,) if key == NAME else ("?",) if key == UNPLACED.key else (namespace or "",)

        rows = self._router.match(labels, lookup)
        for row in rows if self._doubts or (namespace and UNPLACED.key in self._router.keys) else ():
            kind, doubt = self._doubts.get(row, (ScopeError, ""))
            if not doubt and namespace and any(UNPLACED in term for term in self._router.targets[row][0]):
                doubt = "it has no namespace, so where it selects is not known; set one, or pass any_namespace=True"
            if doubt:
                raise kind(f"cannot tell what {quoted(objects[row].key, 320)} selects: {doubt}")
        return BitMap(rows)

    def _terms_of(self, row: int, resource: Resource) -> Terms:
        try:
            held = HeldSelector(resource, self._path)
        except SelectorError as error:  # the path does not suit this object, which may be the caller's mistake
            self._doubts[row] = ObjectError, str(error)
            is_anywhere = self._any_namespace or not resource.namespace
            return EVERYTHING if is_anywhere else ((one_of(NAMESPACE, [resource.namespace or "", ""]),),)
        terms = held.terms(any_namespace=self._any_namespace)
        if doubt := held.doubt(any_namespace=self._any_namespace):
            self._doubts[row] = ScopeError, doubt
        return terms
