"""What a table holds, and so which questions it can answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from labelcache._errors import ScopeError, quoted
from labelcache._objects.paths import parse_path
from labelcache._objects.resource import METADATA_SECTIONS
from labelcache._selectors.fields import ALL_FIELDS
from labelcache._selectors.requirement import NAMESPACE, Field, Terms


@dataclass(frozen=True)
class Scope:
    """The defaults describe a Store, which may hold anything."""

    resource: str = "the store"
    namespaced: bool | None = None
    namespaces: frozenset[str] | None = None  # None is all of them
    metadata_only: bool = False
    kind: str | None = None
    fields: Mapping[str, Field] = field(default_factory=lambda: ALL_FIELDS)

    def check_path(self, path: str) -> None:
        if parse_path(path)[0] not in METADATA_SECTIONS and self.metadata_only:
            raise ScopeError(f"{quoted(path)} is not cached: the informer was started with metadata_only=True")

    def check_namespace(self, namespace: str) -> None:
        if not isinstance(namespace, str):
            raise ScopeError(f"namespace= takes one name, not {quoted(namespace)}")
        if self.namespaced is False:
            raise ScopeError(f"{self.resource} are in no namespace, but the query is for {quoted(namespace)}")
        if self.namespaces is not None and namespace not in self.namespaces:
            raise ScopeError(
                f"the namespace {quoted(namespace)} is not watched; "
                f"this informer has {self.resource} in {_some(self.namespaces)}"
            )

    def check_terms(self, terms: Terms) -> None:
        """Refuse a selector that names a namespace which is not watched."""
        if self.namespaced is not False and self.namespaces is None:
            return
        for term in terms:
            for requirement in term:
                names = requirement.values
                if requirement.key == NAMESPACE and isinstance(names, frozenset) and not requirement.negated:
                    if self.namespaced is False and "" in names:
                        continue
                    for namespace in names - {""}:
                        self.check_namespace(namespace)


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:10]) + (", ..." if len(ordered) > 10 else "")
