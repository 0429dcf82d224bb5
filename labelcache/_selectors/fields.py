"""Field selectors: their syntax, the fields that each kind has, and reading them from an object."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec import Raw

from labelcache._errors import ObjectError, SelectorError, quoted
from labelcache._objects.paths import parse_path, walk
from labelcache._objects.resource import Resource, find_values
from labelcache._selectors.parser import MAX_LENGTH
from labelcache._selectors.requirement import NAME, NAMESPACE, OWNER, UID, Field, Joint, Key

Fields = str | Mapping[str, Any] | None
Clause = tuple[str, tuple[str, ...], bool]  # a field's name, the values it may have, and whether that is negated

is_field_name = re.compile(r"[\w./-]{1,253}").fullmatch

_TO_OWNERS = parse_path(OWNER.path)
_CLAUSES = re.compile(r"(?:[^,\\]|\\.?)++", re.DOTALL)
_OPERATOR = re.compile("!=|==|=")
_VALUE = re.compile(r"(?:[^=\\]|\\[\\,=])*+")


def _texts(*paths: str) -> dict[str, Field]:
    return {path: Field(path, "") for path in paths}


def _event_fields(subject: str) -> dict[str, Field]:
    parts = ("kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath")
    return _texts("reason", "type", *(f"{subject}.{part}" for part in parts))


COMMON_FIELDS = {"metadata.name": NAME, "metadata.namespace": NAMESPACE}
KIND_FIELDS: dict[tuple[str, str], dict[str, Field]] = {
    ("", "Event"): {
        **_event_fields("involvedObject"),
        **_texts("reportingComponent"),
        "source": Field("source.component", "", fallback="reportingComponent"),
    },
    ("", "Namespace"): _texts("status.phase"),
    ("", "Node"): {"spec.unschedulable": Field("spec.unschedulable", "false")},
    ("", "Pod"): {
        **_texts("spec.nodeName", "spec.restartPolicy", "spec.schedulerName", "spec.serviceAccountName"),
        **_texts("status.phase", "status.podIP", "status.nominatedNodeName"),
        "spec.host": Field("spec.nodeName", ""),
        "spec.hostNetwork": Field("spec.hostNetwork", "false"),
        "status.podIPs": Field("status.nowhere", ""),  # the server accepts it, and never fills it in
    },
    ("", "ReplicationController"): {"status.replicas": Field("status.replicas", "0")},
    ("", "Secret"): _texts("type"),
    ("", "Service"): _texts("spec.clusterIP", "spec.type"),
    ("batch", "Job"): {"status.successful": Field("status.succeeded", "0")},
    ("certificates.k8s.io", "CertificateSigningRequest"): _texts("spec.signerName"),
    ("certificates.k8s.io", "ClusterTrustBundle"): _texts("spec.signerName"),
    ("certificates.k8s.io", "PodCertificateRequest"): _texts("spec.signerName", "spec.podName", "spec.nodeName"),
    ("events.k8s.io", "Event"): {**_event_fields("regarding"), **_texts("reportingController")},
    ("resource.k8s.io", "ResourceSlice"): _texts("spec.nodeName", "spec.driver"),
}
_NO_NAMESPACE_FIELD = {("", "Namespace"), ("", "Node"), ("resource.k8s.io", "ResourceSlice")}
ALL_FIELDS = COMMON_FIELDS | {name: field for fields in KIND_FIELDS.values() for name, field in fields.items()}


def fields_of(group: str, kind: str) -> dict[str, Field]:
    name_only = group == "certificates.k8s.io" or (group, kind) in _NO_NAMESPACE_FIELD
    return ({"metadata.name": NAME} if name_only else COMMON_FIELDS) | KIND_FIELDS.get((group, kind), {})


def parse_fields(fields: Fields) -> list[Clause]:
    if fields is None:
        return []
    if isinstance(fields, Mapping):
        return [(name, _wanted(name, value), False) for name, value in fields.items()]
    if not isinstance(fields, str) or len(fields) > MAX_LENGTH:
        raise SelectorError(f"fields is a mapping, or text of up to {MAX_LENGTH:,} characters, not {quoted(fields)}")
    clauses: list[Clause] = []
    for clause in _CLAUSES.finditer(fields):
        operator = _OPERATOR.search(fields, *clause.span())
        if not operator:
            raise SelectorError(f"bad field selector {quoted(clause[0])}: expected =, == or !=", clause.end())
        value = fields[operator.end() : clause.end()]
        if not _VALUE.fullmatch(value):
            problem = r"in a value, write \\, \, and \= for those three characters"
            raise SelectorError(f"bad field selector {quoted(clause[0])}: {problem}", operator.end())
        name = fields[clause.start() : operator.start()]
        clauses.append((name, (re.sub(r"\\(.)", r"\1", value),), operator[0] == "!="))
    return clauses


def format_fields(clauses: Iterable[Clause]) -> str:
    """The server's syntax, in a fixed order."""
    texts = set()
    for name, values, negated in clauses:
        if not isinstance(name, str) or not is_field_name(name):
            raise SelectorError(f"{quoted(name)} is not a field's name")
        if len(values) != 1:
            raise SelectorError(f"the server takes exactly one value for the field {quoted(name)}")
        texts.add(name + ("!=" if negated else "=") + re.sub(r"[\\,=]", r"\\\g<0>", values[0]))
    return ",".join(sorted(texts))


def values_of(key: Key, resource: Resource) -> tuple[str, ...]:
    """An object's values for a key."""
    if isinstance(key, str):
        return (resource.labels[key],) if key in resource.labels else ()
    return reader_of(key)(resource)


@lru_cache(maxsize=256)
def reader_of(key: Key) -> Callable[[Resource], tuple[str, ...]]:
    """`values_of` for one key, with all that does not depend on the object done beforehand."""
    if key == NAMESPACE:
        return lambda resource: (resource.namespace or "",)
    if key == NAME:
        return lambda resource: (resource.name,)
    if key == UID:
        return lambda resource: (resource.uid,) if resource.uid else ()
    if isinstance(key, Joint):
        return lambda resource: key.join(lambda part: values_of(part, resource))
    if key == OWNER:
        return _owners_of
    assert isinstance(key, Field), "only its table knows a custom index"
    steps, fallback = parse_path(key.path), parse_path(key.fallback) if key.fallback else ()
    default = () if key.default is None else (key.default,)

    def read(resource: Resource) -> tuple[str, ...]:
        values = as_strings(find_values(resource, steps))
        if fallback and not any(values):
            values = as_strings(find_values(resource, fallback))
        return values or default

    return read


def _owners_of(resource: Resource) -> tuple[str, ...]:
    found = find_values(resource, _TO_OWNERS[:2], lambda references: _uids_in(bytes(references)))
    return found[0] if found else ()


@lru_cache(maxsize=64)  # replicas have the same references
def _uids_in(references: bytes) -> tuple[str, ...]:
    return as_strings(walk(Raw(references), _TO_OWNERS, 2))


def as_strings(value: Any) -> tuple[str, ...]:
    """None, a scalar or several, spelt as in a field selector."""
    if type(value) is list and len(value) == 1:  # as most paths give
        value = value[0]
    if isinstance(value, str):
        return (str.__str__(value),)
    if value is None:
        return ()
    if isinstance(value, bool | int):
        return (str(value).lower(),)
    if type(value) is list or (isinstance(value, Iterable) and not isinstance(value, Mapping | bytes)):
        return tuple([text for item in value for text in as_strings(item)])
    raise ObjectError(f"a {type(value).__name__} is not a string, an integer or a boolean")


def _wanted(name: str, value: Any) -> tuple[str, ...]:
    if value is None:
        raise SelectorError(f'the value for the field {quoted(name)} is None; an absent field is ""')
    if isinstance(value, Iterator):  # a wait or a stream reads its query more than once
        raise SelectorError(f"the values for the field {quoted(name)} must be a list or a set, not an iterator")
    try:
        return as_strings(value)
    except ObjectError as error:
        raise SelectorError(f"the value for the field {quoted(name)}: {error}") from None
