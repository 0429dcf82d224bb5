"""Where each kind keeps its selector, what an absent or empty one means there, and in which namespace it selects."""

from __future__ import annotations

import json
import keyword
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from labelcache._errors import ObjectError, ScopeError, SelectorError, quoted
from labelcache._objects.catalog import BUILT_IN_GROUPS, IS_NAMESPACED
from labelcache._objects.paths import Steps, parse_path, walk
from labelcache._objects.rawjson import UNDECODABLE, open_level
from labelcache._objects.resource import Resource, find_values, packed_size, raw_section
from labelcache._objects.wire import is_model, kind_of_model, to_wire
from labelcache._selectors.requirement import NAMESPACE, UNPLACED, Term, Terms, one_of
from labelcache._selectors.structured import parse_held, sequence

Document = Resource | dict[str, Any]

_SELECTOR = ("spec", "selector")
SELECTOR_PATHS: dict[str, Steps] = {
    "DaemonSet": _SELECTOR,
    "Deployment": _SELECTOR,
    "Job": _SELECTOR,
    "NetworkPolicy": ("spec", "podSelector"),
    "PodDisruptionBudget": _SELECTOR,
    "ReplicaSet": _SELECTOR,
    "ReplicationController": _SELECTOR,
    "Service": _SELECTOR,
    "StatefulSet": _SELECTOR,
}
_WORTH_REMEMBERING = 8192  # bytes, as packed
_KEYS = {"matchLabelKeys": False, "mismatchLabelKeys": True}  # whether each negates
_MODIFIERS = ("namespaceSelector", "namespaces", *_KEYS)


class _Written(NamedTuple):
    structure: Any
    beside: dict[str, Any] | None = None  # the settings next to it that change what it selects


class HeldSelector:
    """The selector in an object. Making one raises for a bad path, and only `terms` for a bad selector."""

    def __init__(self, obj: Any, path: str | None) -> None:
        self._document = document = document_of(obj)
        self._kind = kind_of_model(obj) if is_model(obj) else kind_of(document)
        steps = selector_steps(self._kind, path)
        self._is_usual = steps == SELECTOR_PATHS.get(self._kind)
        self._is_affinity = "nodeAffinity" in steps
        self._is_for_nodes = self._is_affinity or steps[-1] == "nodeSelector"
        self._is_for_namespaces = any(str(step).lower().endswith("namespaceselector") for step in steps)
        self._modifiers: list[str] = []
        found = find(document, steps)
        if self._is_usual:
            found = _by_the_rules_of(self._kind, document, found)
        elif self._is_for_nodes:
            found = found or [{}]  # no node selector means any node
        self._written = [_Written(each) for each in found]
        if not (self._is_usual or self._is_for_nodes or self._is_for_namespaces):
            try:
                self._look_beside(steps)
            except UNDECODABLE:
                key = quoted(document.key, 320) if isinstance(document, Resource) else "the object"
                raise ObjectError(f"{key} has a setting beside its selector that cannot be decoded") from None

    def doubt(self, *, any_namespace: bool) -> str:
        """Why `terms` may be wider than what the object selects, if it may."""
        keys = [name for name in self._modifiers if name in _KEYS]
        if keys and self._kind != "Pod":
            return (
                f"{keys[0]} stands beside the selector, and takes its values from a pod's own labels; "
                "pass a Pod, with any_namespace=True"
            )
        if self._modifiers and not any_namespace:
            return (
                f"{self._modifiers[0]} stands beside the selector, and changes what it selects; "
                "pass any_namespace=True, and then say where to look with namespace=[...] on the read"
            )
        return ""

    def terms(self, *, any_namespace: bool) -> Terms:
        terms = tuple(
            term + self._from_label_keys(beside, term)
            for structure, beside in self._written
            for term in parse_held(structure, skip_bad_terms=self._is_affinity)
        )
        home = () if any_namespace or set(self._modifiers) - _KEYS.keys() else self._home()
        return tuple(term + home for term in terms) if home else terms

    def _home(self) -> Term:
        namespace = namespace_of(self._document, self._kind)
        if namespace is None:
            return () if self._is_for_nodes or self._is_for_namespaces else (UNPLACED,)
        if not namespace:
            return ()
        # At another path the selector may be for nodes or namespaces, which are in no namespace.
        return (one_of(NAMESPACE, [namespace] if self._is_usual else [namespace, ""]),)

    def _look_beside(self, steps: Steps) -> None:
        names = [at for at, step in enumerate(steps) if isinstance(step, str) and step != "matchLabels"]
        at = names[-1] if names else 0
        holders = find(self._document, steps[:at], open_level) if at else [self._document]
        # As in the Prometheus operator's ruleSelector and ruleNamespaceSelector.
        names_beside = *_MODIFIERS, str(steps[at]).removesuffix("Selector") + "NamespaceSelector"
        spellings = {*names_beside, *map(_in_snake_case, names_beside)}
        if all(not isinstance(each, Resource | dict) or spellings.isdisjoint(each) for each in holders):
            return
        written = []
        for holder in holders:
            if isinstance(holder, Resource | dict):
                beside = {name: found[0] for name in names_beside if (found := _member(holder, name)) not in ([], [[]])}
                self._modifiers += beside
                # A NetworkPolicy's peer with only a namespaceSelector is every pod there.
                absent: list[Any] = [{}] if steps[at] == "podSelector" and "namespaceSelector" in beside else []
                written += [_Written(each, beside) for each in find(holder, steps[at:]) or absent]
        if self._modifiers:
            self._written = written

    def _from_label_keys(self, beside: dict[str, Any] | None, term: Term) -> Term:
        """Newer servers have written these into the selector already, as the labels were when the pod was made."""
        if not beside or self._kind != "Pod":
            return ()
        (labels,) = find(self._document, ("metadata", "labels")) or [{}]
        tested = {each.key for each in term}
        return tuple(
            one_of(key, [labels[key]], negated)
            for name, negated in _KEYS.items()
            for key in map(str, sequence(beside.get(name), name))
            if key in labels and key not in tested
        )


def selector_of(obj: Any, path: str | None, *, any_namespace: bool) -> Terms:
    """A reconciler asks about one unchanged object again and again, and a Resource cannot change."""
    can_remember = isinstance(obj, Resource) and isinstance(path, str | None) and packed_size(obj) < _WORTH_REMEMBERING
    return (_remembered_selector_of if can_remember else _selector_of)(obj, path, bool(any_namespace))


def _selector_of(obj: Any, path: str | None, any_namespace: bool) -> Terms:
    held = HeldSelector(obj, path)
    if doubt := held.doubt(any_namespace=any_namespace):
        raise ScopeError(doubt)
    return held.terms(any_namespace=any_namespace)


_remembered_selector_of = lru_cache(maxsize=512)(_selector_of)


def node_selector_of(pod: Any) -> Terms:
    document = document_of(pod)
    if not find(document, ("spec", "containers"), open_level):
        raise SelectorError("expected a pod or a pod template, with spec.containers")
    (labels,) = parse_held({"matchLabels": next(iter(find(document, ("spec", "nodeSelector"))), None)})
    affinity = find(document, ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"))
    terms = parse_held({"nodeSelectorTerms": None, **affinity[0]}, skip_bad_terms=True) if affinity else ((),)
    return tuple(labels + term for term in terms)


def selector_steps(kind: str, path: str | None) -> Steps:
    if path is not None:
        return parse_path(path)
    if kind not in SELECTOR_PATHS:
        what = f"where {quoted(kind)} keeps its selector" if kind else "the kind of this object"
        raise SelectorError(f"cannot tell {what}; pass path=, such as path='spec.selector'")
    return SELECTOR_PATHS[kind]


def document_of(obj: Any) -> Document:
    if isinstance(obj, Resource):
        return obj
    try:
        return to_wire(obj)
    except ValueError as error:
        raise SelectorError(str(error)) from None


def find(document: Document, steps: Steps, decode: Callable[[Any], Any] = msgspec.json.decode) -> list[Any]:
    if isinstance(document, Resource):
        return find_values(document, steps, decode)
    # A model's to_dict() spells its keys in snake_case.
    return walk(document, steps, 0, decode) or walk(document, tuple(map(_in_snake_case, steps)), 0, decode)


def kind_of(document: Document) -> str:
    if isinstance(document, Resource):
        return _kind_in(raw_section(document, "kind"), raw_section(document, "apiVersion"))
    return _qualified(document.get("kind"), document.get("apiVersion") or document.get("api_version"))


@lru_cache(maxsize=256)
def _kind_in(kind: bytes, api_version: bytes) -> str:
    return _qualified(json.loads(kind), json.loads(api_version))


def _qualified(name: object, api_version: object) -> str:
    kind, group = str(name or ""), str(api_version or "").rpartition("/")[0]
    return kind if group in BUILT_IN_GROUPS else f"{kind}.{group}"  # Knative's Service is not a Service


def namespace_of(document: Document, kind: str) -> str | None:
    """It is "" for a cluster-scoped object, and None for a manifest that leaves it to whoever applies it."""
    if isinstance(document, Resource):
        namespace, uid = document.namespace or "", document.uid
    else:
        metadata = document["metadata"] if isinstance(document.get("metadata"), dict) else {}
        namespace, uid = str(metadata.get("namespace") or ""), metadata.get("uid") or ""
    if IS_NAMESPACED.get(kind) is False:
        return ""
    return namespace or ("" if uid and kind not in IS_NAMESPACED else None)


def _member(holder: Document, name: str) -> list[Any]:
    if isinstance(holder, Resource):
        return find(holder, (name,)) if name in set(holder) else []
    return find(holder, (name,)) if name in holder or _in_snake_case(name) in holder else []


@lru_cache(maxsize=1024)
def _in_snake_case(step: Any) -> Any:
    if not isinstance(step, str):
        return step
    return f"_{step}" if keyword.iskeyword(step) else re.sub("[A-Z]", r"_\g<0>", step).lower()


def _by_the_rules_of(kind: str, document: Document, found: list[Any]) -> list[Any]:
    if kind == "Service":
        return found if any(found) and find(document, ("spec", "type")) != ["ExternalName"] else []
    if kind == "NetworkPolicy":
        return found or [{}]  # the server fills in an empty podSelector
    if kind == "ReplicationController" and not any(found):
        return [labels for labels in find(document, ("spec", "template", "metadata", "labels")) if labels]
    return found
