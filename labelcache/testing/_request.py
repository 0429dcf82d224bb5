"""What a request to a FakeCluster is about: the kind, the objects, and the form of the answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from labelcache._errors import SelectorError, quoted
from labelcache._objects.resource import Resource, raw_sections
from labelcache._selectors.fields import fields_of, parse_fields
from labelcache._selectors.requirement import NAMESPACE, one_of
from labelcache._selectors.selector import Selector, selector_from
from labelcache.testing._conversion import as_served, as_stored
from labelcache.testing._state import Json, Refusal, State, not_modelled

_KNOWN_PARAMETERS = {
    *("labelSelector", "fieldSelector", "limit", "continue", "watch", "resourceVersion", "allowWatchBookmarks"),
    "shardSelector",  # which it ignores, as a server without the feature does
    *("timeoutSeconds", "timeout", "pretty", "fieldManager", "gracePeriodSeconds", "propagationPolicy"),
}


class Target:
    def __init__(self, state: State, path: list[str], query: Mapping[str, str], accept: str) -> None:
        group, version, *parts = path
        self.namespace = ""
        if len(parts) > 2 and parts[0] == "namespaces" and parts[2] not in ("status", "finalize"):
            self.namespace, parts = parts[1], parts[2:]
        plural, self.name, self.subresource = [*parts, "", ""][:3]
        kind = state.kinds.get((group, plural))
        if not kind or version not in kind.versions or (self.namespace and not kind.namespaced):
            raise Refusal(404, "NotFound", f"FakeCluster does not serve {quoted(plural)} here; apply its CRD first")
        if self.subresource not in ("", "status") or len(parts) > 3:
            raise not_modelled(f"the subresource {quoted(self.subresource)}")
        if self.subresource and not kind.has_status:
            raise Refusal(404, "NotFound", f"{plural} have no status subresource")
        if unknown := sorted(query.keys() - _KNOWN_PARAMETERS):
            raise not_modelled(f"the parameter {quoted(unknown[0])}")
        self.kind = kind
        self._version = version
        self.key = f"{self.namespace}/{self.name}" if self.namespace else self.name
        self.query = query
        self._metadata_only = "as=PartialObjectMetadata" in accept
        self._type = {"kind": kind.name, "apiVersion": kind.api_version(version)}
        self._selector = self._parse_selectors()

    def selects(self, resource: Resource | None) -> bool:
        return resource is not None and self._selector.matches(resource)

    def present(self, resource: Resource) -> Json:
        return self.envelope() | self._body(resource)

    def editable(self, resource: Resource) -> Json:
        return self._type | as_served(self.kind, self._version, resource.to_dict())

    def present_list(self, resources: list[Resource], metadata: Json) -> Json:
        typed = self.kind.custom or self._metadata_only  # the items of built-in kinds do not say what they are
        return self.envelope("List") | {
            "metadata": {"continue": ""} | metadata if self.kind.custom else metadata,
            "items": [self.present(each) if typed else self._body(each) for each in resources],
        }

    def envelope(self, suffix: str = "") -> Json:
        if self._metadata_only:
            return {"kind": f"PartialObjectMetadata{suffix}", "apiVersion": "meta.k8s.io/v1"}
        return self._type | {"kind": self.kind.name + suffix}

    def locate(self, obj: Any) -> Json:
        """A request's body, checked against its URL."""
        if not isinstance(obj, dict) or not isinstance(obj.get("metadata"), dict):
            raise Refusal(400, "BadRequest", "the body must be an object with metadata")
        if self.kind.namespaced and not self.namespace:
            raise Refusal(405, "MethodNotAllowed", f"{self.kind.plural} are written within a namespace")
        metadata = obj["metadata"]
        if any((obj.get(name) or ("" if self.kind.custom else value)) != value for name, value in self._type.items()):
            raise Refusal(400, "BadRequest", "the kind or apiVersion of the object does not match the URL")
        if self.name and metadata.get("name") != self.name:
            raise Refusal(400, "BadRequest", "the name of the object does not match the URL")
        if self.namespace and (metadata.get("namespace") or self.namespace) != self.namespace:
            raise Refusal(400, "BadRequest", "the namespace of the object does not match the URL")
        metadata["namespace"] = self.namespace or None
        return as_stored(self.kind, self._version, obj)

    def _body(self, resource: Resource) -> Json:
        body = as_served(self.kind, self._version, raw_sections(resource))
        return {"metadata": body["metadata"]} if self._metadata_only else body

    def _parse_selectors(self) -> Selector:
        fields = fields_of(self.kind.group, self.kind.name)
        term = [one_of(NAMESPACE, [self.namespace])] if self.namespace else []
        try:
            for name, values, negated in parse_fields(self.query.get("fieldSelector")):
                if name not in fields:
                    raise SelectorError(f"field label not supported: {quoted(name)}")
                term.append(one_of(fields[name], values, negated))
            return selector_from((tuple(term),)) & self.query.get("labelSelector", "")
        except SelectorError as error:
            raise Refusal(400, "BadRequest", str(error)) from None
