"""Read-your-writes: waits until a watch has got past a write.

A write in the watch's scope produces an event, so it is enough to wait for its resourceVersion. One outside the scope
produces none, yet the watch may still owe earlier events about the object. To find out, a second, short watch replays
the object's history from where the first has got to.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from labelcache._backoff import Backoff
from labelcache._errors import ObjectError, quoted
from labelcache._kube.collection import precedes
from labelcache._kube.discovery import ResourceType
from labelcache._kube.faults import Fault
from labelcache._kube.reflector import Reflector
from labelcache._objects.codec import Codec, sections_of
from labelcache._objects.resource import Deleted, Resource, Update
from labelcache._objects.wire import kind_of_model, to_wire
from labelcache._runtime.watch import Watch
from labelcache._selectors.fields import format_fields


@dataclass(frozen=True)
class Write:
    """What is known of a write. With nothing known, it stands for every write so far."""

    name: str = ""
    namespace: str = ""
    version: str = ""
    removed_uid: str = ""
    body: dict[str, Any] | None = None

    @classmethod
    def of(cls, written: Any, resource: ResourceType) -> Write:
        """From what the server answered to it."""
        body = to_wire(written)
        metadata, details = body.get("metadata") or {}, body.get("details") or {}
        kind = body.get("kind") or kind_of_model(written) or resource.kind
        group = str(body.get("apiVersion") or resource.api_version).rpartition("/")[0]
        if kind == "Status":
            if body.get("status") == "Failure":
                raise ObjectError("this Status reports a failure: there is no write to wait for")
            kind, group = (details.get("kind"), details.get("group") or "") if details else (None, resource.group)
            if kind in (None, resource.plural, resource.kind) and group == resource.group:
                return cls(details.get("name") or "", removed_uid=details.get("uid") or "")
        if group != resource.group or kind not in (resource.kind, f"{resource.kind}List"):
            raise ObjectError(
                f"the write is of {quoted(f'{kind}.{group}'.rstrip('.'))}, but this informer has {resource}"
            )
        if kind != resource.kind:
            return cls()  # a deleted collection
        version = metadata.get("resourceVersion") or metadata.get("resource_version")
        if not version or not isinstance(version, str):
            raise ObjectError("the object has no resourceVersion; pass what the server answered, not what you sent")
        name, namespace = metadata.get("name") or "", metadata.get("namespace") or ""
        # Taking off the last finalizer deletes the object, but is answered with its previous version.
        held_back = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
        if metadata.get("deletionTimestamp") and not held_back and not (body.get("spec") or {}).get("finalizers"):
            return cls(name, namespace, removed_uid=metadata.get("uid") or "")
        return cls(name, namespace, version, body=body if name and "resourceVersion" in metadata else None)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}".lstrip("/")

    def __str__(self) -> str:
        what = quoted(self.key, 320) if self.name else "a write"
        return f"the deletion of {what}" if self.removed_uid else f"{what} at version {self.version or 'unknown'}"

    def is_reached_by(self, update: Update) -> bool:
        if self.removed_uid:
            return isinstance(update, Deleted) and update.final.uid == self.removed_uid
        return precedes(_state(update).resource_version, self.version) is False


def is_seen(watch: Watch, write: Write) -> bool:
    """As far as can be told without asking the server."""
    if write.removed_uid in watch.removals and not watch.reflectors[0].collection.filtered:
        return True
    return all(_has_reached(each, write.version) for each in _concerned(watch, write)) or _holds_version(watch, write)


async def until_seen(watch: Watch, write: Write) -> None:
    if write.removed_uid:
        with watch.table.lock:
            watch.table.settle()
            # A Status does not say in which namespace.
            places = (replace(write, namespace=each) for each in watch.table.index.namespaces.postings)
            held = next((each for each in places if _holds_uid(watch, each)), None)
        if held:
            write = held
            await watch.until(lambda: not _holds_uid(watch, write))
            if not watch.reflectors[0].collection.filtered:
                return
    if not is_seen(watch, write):
        await asyncio.gather(*(_until_seen_by(watch, each, write) for each in _concerned(watch, write)))


async def _until_seen_by(watch: Watch, reflector: Reflector, write: Write) -> None:
    await watch.until(lambda: reflector.version)
    owed = write.version if write.version and _makes_an_event(watch, reflector, write) else None
    backoff = Backoff(ceiling=2)
    while owed is None and not watch.stopped and not _has_reached(reflector, write.version):
        retry_after = 0.0
        try:
            if not reflector.broke_at:
                owed = await (_replay(watch, reflector, write) if write.name else _catch_up(reflector))
        except Fault as fault:
            retry_after = fault.retry_after
            if fault.reason in ("forbidden", "expired"):
                write = Write(version=write.version)
        if owed is None:
            await asyncio.sleep(backoff.delay(retry_after))
    if owed:
        await watch.until(lambda: _has_reached(reflector, owed) or _holds_version(watch, write))


def _concerned(watch: Watch, write: Write) -> list[Reflector]:
    removal = watch.removals.get(write.removed_uid)
    namespace = removal.namespace if removal else write.namespace
    return [each for each in watch.reflectors if not namespace or each.collection.namespace in (None, namespace)]


def _has_reached(reflector: Reflector, version: str) -> bool:
    """After a broken connection, a higher version proves nothing until a probe has ruled out a restored etcd."""
    return bool(version) and not reflector.broke_at and precedes(reflector.version, version) is False


def _makes_an_event(watch: Watch, reflector: Reflector, write: Write) -> bool:
    if not reflector.collection.filtered:
        return bool(write.namespace) or reflector.collection.namespace is None
    return write.body is not None and watch.selector.matches(watch.table.codec.pack([sections_of(write.body)])[0])


async def _replay(watch: Watch, reflector: Reflector, write: Write) -> str | None:
    """The version of the last event that the reflector owes about the object; "" if none, None to ask again."""
    by_name = format_fields([("metadata.name", (write.name,), False)])
    unfiltered = replace(reflector.collection, labels="", fields=by_name, codec=Codec())
    removal = watch.removals.get(write.removed_uid)
    owed, inside = "", dict[str, bool]()
    async with unfiltered.watch(removal.after_version if removal else reflector.version, 1) as batches:
        async for batch in batches:
            for update in batch.updates:
                state = _state(update)
                was_inside = inside.get(state.key, watch.table.get(state.key) is not None)
                inside[state.key] = update is state and watch.selector.matches(state)
                if was_inside or inside[state.key]:
                    owed = state.resource_version
                if write.is_reached_by(update):
                    return owed
    # A deletion that does not show is one that the reflector has passed, or in a namespace that it does not watch.
    return owed if write.removed_uid or not write.version else None


async def _catch_up(reflector: Reflector) -> str:
    """The version of the last event that the reflector owes about anything, or ""."""
    collection, owed = reflector.collection, ""
    await collection.probe(collection.patience)  # a consistent read, which waits for the server's own cache
    async with collection.watch(reflector.version, 1) as batches:
        async for batch in batches:
            owed = _state(batch.updates[-1]).resource_version if batch.updates else owed
    return owed


def _holds_uid(watch: Watch, write: Write) -> bool:
    held = watch.table.get(write.key)
    return held is not None and held.uid == write.removed_uid


def _holds_version(watch: Watch, write: Write) -> bool:
    """The only sign where versions are opaque."""
    held = watch.table.get(write.key)
    return held is not None and held.resource_version == write.version


def _state(update: Update) -> Resource:
    return update.final if isinstance(update, Deleted) else update
