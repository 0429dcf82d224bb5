"""The arguments of `Cache` and of `Cache.informer`, checked and put in one form."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import replace

from labelcache._errors import ScopeError, SelectorError, quoted
from labelcache._kube.policy import Policy
from labelcache._kube.resource_type import ResourceType
from labelcache._selectors.fields import Fields, fields_of, format_fields, parse_fields
from labelcache._selectors.parser import parse_labels
from labelcache._selectors.requirement import NAMESPACE, placed
from labelcache._selectors.selector import SelectorLike, selector_from, terms_of
from labelcache._selectors.shard import Shard
from labelcache._store.scope import Scope

MAX_NAMESPACES = 1000

_is_namespace = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?").fullmatch


def policy_of(watch_timeout: float, max_staleness: float | None, relist_interval: float | None) -> Policy:
    return Policy(
        _seconds("watch_timeout", watch_timeout, at_least=1),
        # The server times watches in whole seconds.
        math.inf if max_staleness is None else _seconds("max_staleness", max_staleness, at_least=1.5),
        math.inf if relist_interval is None else _seconds("relist_interval", relist_interval, at_least=1),
    )


def requested_scope(
    namespace: str | Iterable[str] | None, selector: SelectorLike, fields: Fields, metadata_only: bool, shard: object
) -> Scope:
    """It can be checked before the resource is known."""
    namespaces = _namespaces(namespace)
    terms = placed(terms_of(selector), is_settled=len(namespaces or ()) == 1)
    labels = []
    for requirement in terms[0] if len(terms) == 1 else ():
        names = requirement.values
        if requirement.key == NAMESPACE and isinstance(names, frozenset) and not requirement.negated:
            namespaces = _namespaces(names - {""} if namespaces is None else names & namespaces)
        else:
            labels.append(requirement)
    text = str(selector_from((tuple(labels),) if len(terms) == 1 else terms))
    try:
        parse_labels(text)
    except SelectorError:
        raise SelectorError(
            f"the server cannot watch {quoted(text)}; start a wider informer, and use this selector in its reads"
        ) from None
    share = None if shard is None else Shard.of(shard)
    return Scope(namespaces, text, format_fields(parse_fields(fields)), bool(metadata_only), share)


def scope_within(resource: ResourceType, requested: Scope) -> Scope:
    if requested.namespaces and not resource.namespaced:
        raise ScopeError(f"{resource} are in no namespace; leave namespace= out")
    fields = fields_of(resource.group, resource.kind)
    return replace(requested, resource=str(resource), kind=resource.kind, namespaced=resource.namespaced, fields=fields)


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


def _seconds(name: str, value: object, *, at_least: float) -> float:
    if not isinstance(value, int | float) or not at_least <= value < math.inf:
        raise ValueError(f"{name} must be a number of seconds, at least {at_least}, not {quoted(value)}")
    return value
