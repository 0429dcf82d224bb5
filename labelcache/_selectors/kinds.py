"""Where each kind keeps its selector, and what an absent or empty one means there."""

from __future__ import annotations

import re
from typing import Any

from labelcache._errors import SelectorError, quoted
from labelcache._objects.paths import Steps, parse_path, walk
from labelcache._objects.resource import Resource, find_values
from labelcache._objects.wire import is_model, kind_of_model, to_wire
from labelcache._selectors.requirement import NAMESPACE, Terms, one_of
from labelcache._selectors.structured import labels_term, parse_structure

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
_GROUPS = {"", "apps", "batch", "networking.k8s.io", "policy"}


def selector_of(obj: Any, path: str | None) -> Terms:
    document = document_of(obj)
    kind = _kind(obj, document)
    usual = SELECTOR_PATHS.get(kind)
    steps = selector_steps(kind, path)
    found = find(document, steps)
    if steps != usual and not found and (steps[-1] == "nodeSelector" or "nodeAffinity" in steps):
        found = [{}]  # no node selector means any node
    elif steps == usual:
        found = _by_the_rules_of(kind, document, found)
    terms = tuple(term for structure in found for term in parse_structure(structure))
    namespace = [document.namespace] if isinstance(document, Resource) else find(document, ("metadata", "namespace"))
    if not any(namespace):
        return terms
    # At another path the selector may be for nodes or namespaces, which are in no namespace.
    within = one_of(NAMESPACE, [str(namespace[0])] if steps == usual else [str(namespace[0]), ""])
    return tuple((*term, within) for term in terms)


def node_selector_of(pod: Any) -> Terms:
    document = document_of(pod)
    if not find(document, ("spec", "containers")):
        raise SelectorError("expected a pod or a pod template, with spec.containers")
    labels = labels_term(next(iter(find(document, ("spec", "nodeSelector"))), None))
    affinity = find(document, ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"))
    terms = parse_structure({"nodeSelectorTerms": None, **affinity[0]}) if affinity else ((),)
    return tuple(labels + term for term in terms)


def selector_steps(kind: str, path: str | None) -> Steps:
    if path is not None:
        return parse_path(path)
    if kind not in SELECTOR_PATHS:
        what = f"where {quoted(kind)} keeps its selector" if kind else "the kind of this object"
        raise SelectorError(f"cannot tell {what}; pass path=, such as path='spec.selector'")
    return SELECTOR_PATHS[kind]


def document_of(obj: Any) -> Resource | dict[str, Any]:
    if isinstance(obj, Resource):
        return obj
    try:
        return to_wire(obj)
    except ValueError as error:
        raise SelectorError(str(error)) from None


def find(document: Resource | dict[str, Any], steps: Steps) -> list[Any]:
    if isinstance(document, Resource):
        return find_values(document, steps)
    # A model's to_dict() spells its keys in snake_case.
    snake = tuple(re.sub("[A-Z]", r"_\g<0>", step).lower() if isinstance(step, str) else step for step in steps)
    return walk(document, steps) or walk(document, snake)


def _by_the_rules_of(kind: str, document: Resource | dict[str, Any], found: list[Any]) -> list[Any]:
    if kind == "Service":
        return found if any(found) and find(document, ("spec", "type")) != ["ExternalName"] else []
    if kind == "NetworkPolicy":
        return found or [{}]  # the server fills in an empty podSelector
    if kind == "ReplicationController" and not any(found):
        return [labels for labels in find(document, ("spec", "template", "metadata", "labels")) if labels]
    return found


def _kind(obj: Any, document: Resource | dict[str, Any]) -> str:
    if is_model(obj):
        return kind_of_model(obj)
    kind = "".join(map(str, find(document, ("kind",))))
    group = "".join(map(str, find(document, ("apiVersion",)))).rpartition("/")[0]
    return kind if group in _GROUPS else f"{kind}.{group}"  # Knative's Service is not a Service
