"""What a table covers, and so which questions it can answer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from labelcache._errors import ScopeError, quoted
from labelcache._objects.paths import parse_path
from labelcache._objects.resource import METADATA_SECTIONS, Resource
from labelcache._selectors.fields import ALL_FIELDS, parse_fields
from labelcache._selectors.requirement import NAMESPACE, Field, Terms, one_of
from labelcache._selectors.selector import Selector, selector_from
from labelcache._selectors.shard import Shard


@dataclass(frozen=True)
class Scope:
    """The defaults describe a Store, which may hold anything. Two scopes are equal if the same was asked for."""

    namespaces: frozenset[str] | None = None  # None is all of them
    label_selector: str = ""  # these two are in the server's syntax
    field_selector: str = ""
    metadata_only: bool = False
    shard: Shard | None = None

    # What the objects are:
    resource: str = field(default="the store", compare=False)
    kind: str | None = field(default=None, compare=False)
    namespaced: bool | None = field(default=None, compare=False)
    fields: Mapping[str, Field] = field(default_factory=lambda: ALL_FIELDS, compare=False)

    @property
    def filtered(self) -> bool:
        """Whether a change can take an object out of it. None can change an object's shard."""
        return bool(self.label_selector or self.field_selector)

    @cached_property
    def selector(self) -> Selector:
        """Both selectors in one. A custom resource's selectable fields are paths, and read as "" when absent."""
        term = tuple(
            one_of(self.fields.get(name, Field(name, "")), values, negated)
            for name, values, negated in parse_fields(self.field_selector)
        )
        return selector_from((term,)) & self.label_selector

    def selects(self, resource: Resource) -> bool:
        """Whether an object in one of its namespaces belongs in it."""
        return (self.shard is None or self.shard.holds(resource.uid)) and self.selector.matches(resource)

    def check_path(self, path: str) -> None:
        if parse_path(path)[0] not in METADATA_SECTIONS and self.metadata_only:
            raise ScopeError(f"{quoted(path)} is not cached: the informer was started with metadata_only=True")

    def check_namespace(self, namespace: str) -> None:
        if not isinstance(namespace, str):
            raise ScopeError(f"namespace= takes one name here, not {quoted(namespace)}")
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
