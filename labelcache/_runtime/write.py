"""What the server's answer to a write says about it."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any

import msgspec

from labelcache._clock import now
from labelcache._errors import ObjectError, quoted
from labelcache._kube.resource_type import ResourceType
from labelcache._objects.wire import kind_of_model, to_wire
from labelcache._selectors.requirement import EVERYTHING, NAMESPACE, Terms, one_of
from labelcache._wakeup import Wakeup


class _Details(msgspec.Struct):
    name: str


class _Refusal(msgspec.Struct):
    reason: str
    details: _Details


@dataclass(frozen=True)
class Write:
    """With nothing known, it stands for every write so far."""

    name: str = ""
    namespace: str = ""
    version: str = ""
    removed_uid: str = ""
    last_version: str = ""  # of a removed object: nothing but its removal comes after that
    body: dict[str, Any] | None = None
    exists: bool = False  # nothing was written, but the server said that this object is there

    @classmethod
    def of(cls, written: Any, resource: ResourceType) -> Write:
        body = to_wire(written)
        kind = body.get("kind") or kind_of_model(written) or resource.kind
        if kind == "Status":
            return cls._of_status(body, resource)
        group = str(body.get("apiVersion") or resource.api_version).rpartition("/")[0]
        if group != resource.group or kind not in (resource.kind, f"{resource.kind}List"):
            raise _of_another_kind(kind, group, resource)
        if kind != resource.kind:
            return cls()  # a deleted collection
        metadata = body.get("metadata") or {}
        version = metadata.get("resourceVersion") or metadata.get("resource_version")
        if not version or not isinstance(version, str):
            raise ObjectError("the object has no resourceVersion; pass what the server answered, not what you sent")
        name, namespace = metadata.get("name") or "", metadata.get("namespace") or ""
        # Taking off the last finalizer deletes the object, but is answered with its previous version.
        held_back = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
        if metadata.get("deletionTimestamp") and not held_back and not (body.get("spec") or {}).get("finalizers"):
            return cls(name, namespace, removed_uid=metadata.get("uid") or "", last_version=version)
        return cls(name, namespace, version, body=body if name and "resourceVersion" in metadata else None)

    @classmethod
    def of_conflict(cls, body: str | bytes | None) -> Write:
        """From the body of a 409, which shows that the cache may be behind."""
        try:
            refusal = msgspec.json.decode(body or b"", type=_Refusal)
        except ValueError:
            return cls()
        return cls(refusal.details.name, exists=True) if refusal.reason == "AlreadyExists" else cls()

    @classmethod
    def _of_status(cls, status: dict[str, Any], resource: ResourceType) -> Write:
        if status.get("status") == "Failure":
            raise ObjectError("this Status reports a failure: there is no write to wait for")
        if not (details := status.get("details")):
            return cls()
        kind, group = details.get("kind"), details.get("group") or ""
        if kind not in (None, resource.plural, resource.kind) or group != resource.group:
            raise _of_another_kind(kind, group, resource)
        return cls(details.get("name") or "", removed_uid=details.get("uid") or "")

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}".lstrip("/")

    def __str__(self) -> str:
        what = quoted(self.key, 320) if self.name else "a write"
        return f"the deletion of {what}" if self.removed_uid else f"{what} at version {self.version or 'unknown'}"


class Followed:
    """A write, and what has been found out about it."""

    def __init__(self, write: Write, *, was_held: bool = False, makes_an_event: bool = False) -> None:
        self.write = write
        self.moment = now()  # it was made before this
        self.terms: Terms = ((one_of(NAMESPACE, [write.namespace]),),) if write.namespace else EVERYTHING
        self.was_held = was_held  # it deletes an object that the table had
        self.makes_an_event = makes_an_event  # the watch is sure to bring it, at its version
        self.needed_version = write.version  # the watch has nothing more to tell of it after this
        self.wakeup = Wakeup()
        self.last_resort: asyncio.TimerHandle | None = None  # set once the server is being asked about it
        self.needs_asking = True

    def needs_only(self, version: str) -> None:
        self.needed_version = version
        self.stop_asking()
        self.wakeup.set()

    def stop_asking(self) -> None:
        self.needs_asking = False
        if self.last_resort:
            self.last_resort.cancel()


def _of_another_kind(kind: object, group: object, resource: ResourceType) -> ObjectError:
    return ObjectError(f"the write is of {quoted(f'{kind}.{group}'.rstrip('.'))}, but this informer has {resource}")
