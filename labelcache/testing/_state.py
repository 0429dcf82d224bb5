"""What a FakeCluster holds, and the API server's rules for changing it. No I/O."""

from __future__ import annotations

import base64
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from labelcache._errors import ObjectError, quoted
from labelcache._objects.catalog import Kind, built_in_kinds, kind_of_crd
from labelcache._objects.codec import Codec, sections_of
from labelcache._objects.resource import Resource
from labelcache._objects.wire import as_manifest
from labelcache._selectors.labels import is_label_key, is_label_value

Json = dict[str, Any]

HISTORY = 10_000  # writes that a watch can resume across

SERVER_OWNED = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generation")


class Refusal(Exception):
    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.status: Json = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
        self.status |= {"reason": reason, "message": message, "code": code}


def not_modelled(what: str) -> Refusal:
    return Refusal(501, "NotImplemented", f"FakeCluster does not model {what}")


class Change(NamedTuple):
    version: int
    kind: Kind
    old: Resource | None
    new: Resource | None


class State:
    """Objects are held without `kind` and `apiVersion`, which depend on the request."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.kinds = {kind.resource: kind for kind in built_in_kinds()}
        self.objects: defaultdict[tuple[str, str], dict[str, Resource]] = defaultdict(dict)
        self.version = 1
        self.history: deque[Change] = deque(maxlen=HISTORY)
        self._on_change = on_change
        self._codec = Codec()
        self._applied_finalizers: dict[tuple[tuple[str, str], str], list[str]] = {}

    def changes_after(self, version: int) -> list[Change]:
        count = self.version - version
        if count > len(self.history):
            raise Refusal(410, "Expired", f"too old resource version: {version}")
        return [self.history[-back] for back in range(count, 0, -1)]

    def get(self, kind: Kind, key: str) -> Resource:
        if key not in self.objects[kind.resource]:
            raise Refusal(404, "NotFound", f"{kind.plural} {quoted(key)} not found")
        return self.objects[kind.resource][key]

    def create(self, kind: Kind, obj: Json) -> Resource:
        obj = as_manifest(obj)
        metadata = obj["metadata"]
        if metadata.get("resourceVersion"):
            raise Refusal(500, "InternalError", "resourceVersion should not be set on objects to be created")
        if key_of(obj) in self.objects[kind.resource]:
            raise Refusal(409, "AlreadyExists", f"{kind.plural} {quoted(key_of(obj))} already exists")
        for name in SERVER_OWNED:
            metadata.pop(name, None)
        if kind.has_status and kind.name != "Node":
            obj.pop("status", None)
        return self.put(kind, obj)

    def update(self, kind: Kind, obj: Json, *, status: bool) -> Resource:
        current = self.get(kind, key_of(obj))
        metadata, held = obj["metadata"], current.to_dict()
        if kind.custom and not metadata.get("resourceVersion"):
            raise Refusal(422, "Invalid", "metadata.resourceVersion must be specified for an update")
        check_preconditions(current, metadata)
        for name in SERVER_OWNED:
            metadata.pop(name, None)
        if kind.has_status:
            obj, source = (held, obj) if status else (obj, held)
            obj.pop("status", None)
            obj |= {"status": source["status"]} if "status" in source else {}
        return self.put(kind, obj)

    def apply(self, kind: Kind, obj: Json) -> Resource:
        """As with `kubectl apply`, a finalizer that is left out goes only if an earlier apply put it there."""
        place, wanted = (kind.resource, key_of(obj)), obj["metadata"].get("finalizers") or []
        held = self.objects[kind.resource].get(key_of(obj))
        applied = [*wanted, *self._applied_finalizers.get(place, ())]
        others = [each for each in held.field("metadata.finalizers", []) if each not in applied] if held else []
        obj["metadata"]["finalizers"] = [*wanted, *others]
        stored = self.put(kind, obj)
        self._applied_finalizers.pop(place, None)
        if wanted:
            self._applied_finalizers[place] = wanted
        return stored

    def put(self, kind: Kind, obj: Json) -> Resource:
        """Store `obj` as it is, filling in what the server would. A write that changes nothing has no effect."""
        old = self.objects[kind.resource].get(key_of(obj))
        held: Json = old.to_dict() if old else {"metadata": {"uid": str(uuid.uuid4()), "creationTimestamp": _now()}}
        obj = {name: section for name, section in obj.items() if name not in ("kind", "apiVersion")}
        if kind.resource == ("", "secrets"):
            for name, text in (obj.pop("stringData", None) or {}).items():
                obj["data"] = (obj.get("data") or {}) | {name: base64.b64encode(str(text).encode()).decode()}
        inherited = {name: held["metadata"][name] for name in SERVER_OWNED if name in held["metadata"]}
        metadata = inherited | {name: value for name, value in obj["metadata"].items() if value not in (None, {}, [])}
        obj["metadata"] = metadata | {"resourceVersion": old.resource_version if old else ""}
        if kind.resource == ("", "namespaces"):
            obj["metadata"]["labels"] = {**metadata.get("labels", {}), "kubernetes.io/metadata.name": key_of(obj)}
        ignored = {"metadata", "status"} if kind.has_status else {"metadata"}
        if kind.has_generation and (not old or any(obj.get(n) != held.get(n) for n in {*obj, *held} - ignored)):
            obj["metadata"]["generation"] = max(inherited.get("generation", 0) + 1, metadata.get("generation", 0))
        if old and obj == held:
            return old
        if old and metadata.get("deletionTimestamp") and not metadata.get("finalizers"):
            self.remove(kind, old)
            return self._pack(obj, int(old.resource_version))
        new = self._pack(obj, self.version + 1)
        if kind.name == "CustomResourceDefinition":
            defined = _defined_by(new)
            self.kinds[defined.resource] = defined
        self.objects[kind.resource][new.key] = new
        self._record(kind, old, new)
        return new

    def delete(self, kind: Kind, current: Resource) -> tuple[Resource, bool]:
        """The object's last state, and whether it is gone. Finalizers hold it back."""
        obj = current.to_dict()
        if not obj["metadata"].get("finalizers"):
            return self.remove(kind, current), True
        obj["metadata"] = {"deletionTimestamp": _now(), "deletionGracePeriodSeconds": 0} | obj["metadata"]
        return self.put(kind, obj), False

    def remove(self, kind: Kind, current: Resource) -> Resource:
        if kind.name == "CustomResourceDefinition":
            defined = self.kinds.pop(_defined_by(current).resource)
            for each in list(self.objects[defined.resource].values()):
                self.remove(defined, each)
        del self.objects[kind.resource][current.key]
        self._applied_finalizers.pop((kind.resource, current.key), None)
        self._record(kind, current, None)
        return self.at_version(current, self.version)

    def at_version(self, resource: Resource, version: int) -> Resource:
        return self._pack(resource.to_dict(), version)

    def _pack(self, obj: Json, version: int) -> Resource:
        obj["metadata"]["resourceVersion"] = str(version)
        try:
            (resource,) = self._codec.pack([sections_of(obj)])
        except ObjectError as error:
            raise Refusal(422, "Invalid", str(error)) from None
        for key, value in resource.labels.items():
            if not is_label_key(key) or not is_label_value(value):
                raise Refusal(422, "Invalid", f"{quoted(resource.key)}: the label {quoted(key)} is not valid")
        return resource

    def _record(self, kind: Kind, old: Resource | None, new: Resource | None) -> None:
        self.version += 1
        self.history.append(Change(self.version, kind, old, new))
        self._on_change()


def key_of(obj: Json) -> str:
    name, namespace = obj["metadata"].get("name"), obj["metadata"].get("namespace")
    return f"{namespace}/{name}" if namespace else str(name)


def check_preconditions(current: Resource, expected: Json) -> None:
    for name, actual in (("uid", current.uid), ("resourceVersion", current.resource_version)):
        if (expected.get(name) or actual) != actual:
            raise Refusal(409, "Conflict", f"{quoted(current.key)} has been modified: its {name} differs")


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value)
    return merged


def _defined_by(crd: Resource) -> Kind:
    try:
        return kind_of_crd(crd.to_dict()["spec"])
    except (KeyError, TypeError):
        raise Refusal(422, "Invalid", f"{quoted(crd.key)} needs spec.group, names, scope and versions") from None


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
