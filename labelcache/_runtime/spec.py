"""What a watch covers: the arguments of `Cache.informer`, checked and put in one form."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from labelcache._errors import ScopeError, SelectorError, quoted
from labelcache._kube.discovery import ResourceType
from labelcache._selectors.fields import Fields, fields_of, format_fields, parse_fields
from labelcache._selectors.parser import parse_labels
from labelcache._selectors.requirement import NAMESPACE, Field, one_of
from labelcache._selectors.selector import Selector, SelectorLike, terms_of
from labelcache._store.scope import Scope

MAX_NAMESPACES = 1000

_is_namespace = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?").fullmatch


@dataclass(frozen=True)
class Spec:
    """`labels` and `fields` are in the server's syntax."""

    namespaces: frozenset[str] | None
    labels: str
    fields: str
    metadata_only: bool

    @classmethod
    def of(
        cls, namespace: str | Iterable[str] | None, selector: SelectorLike, fields: Fields, metadata_only: bool
    ) -> Spec:
        namespaces = _namespaces(namespace)
        terms = terms_of(selector)
        labels = []
        for requirement in terms[0] if len(terms) == 1 else ():
            names = requirement.values
            if requirement.key == NAMESPACE and isinstance(names, frozenset) and not requirement.negated:
                namespaces = _namespaces(names - {""} if namespaces is None else names & namespaces)
            else:
                labels.append(requirement)
        text = str(Selector._from((tuple(labels),) if len(terms) == 1 else terms))
        try:
            parse_labels(text)
        except SelectorError:
            raise SelectorError(
                f"the server cannot watch {quoted(text)}; start a wider informer, and use this selector in its reads"
            ) from None
        return cls(namespaces, text, format_fields(parse_fields(fields)), bool(metadata_only))

    def scope(self, resource: ResourceType) -> Scope:
        fields = fields_of(resource.group, resource.kind)
        return Scope(str(resource), resource.namespaced, self.namespaces, self.metadata_only, resource.kind, fields)

    def selector(self, resource: ResourceType) -> Selector:
        """The labels and fields. A custom resource's selectable fields are paths, and read as "" when absent."""
        known = fields_of(resource.group, resource.kind)
        clauses = parse_fields(self.fields)
        term = tuple(one_of(known.get(name, Field(name, "")), values, negated) for name, values, negated in clauses)
        return Selector._from((term,)) & self.labels


def _namespaces(namespace: str | Iterable[str] | None) -> frozenset[str] | None:
    if namespace is None or namespace == "":
        return None
    names = list(namespace) if isinstance(namespace, Iterable) and not isinstance(namespace, str) else [namespace]
    if not 0 < len(names) <= MAX_NAMESPACES:
        raise ScopeError(f"an informer takes 1 to {MAX_NAMESPACES} namespaces, or None for all; not {len(names)}")
    for name in names:
        if not isinstance(name, str) or not _is_namespace(name):
            raise ScopeError(
                f"{quoted(name)} is not a namespace's name (up to 63 lower-case letters, digits and '-'); "
                "for several, pass a list"
            )
    return frozenset(names)
