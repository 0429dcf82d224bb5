"""Finds a resource by any name that kubectl takes."""

from __future__ import annotations

import asyncio
import difflib
import re
from collections.abc import Collection
from typing import NamedTuple, TypeVar

import msgspec

from labelcache._errors import SyncError, quoted
from labelcache._kube.faults import Fault
from labelcache._kube.resource_type import ResourceType, root_path
from labelcache._kube.transport import Transport

T = TypeVar("T")

_PATIENCE = 5.0
_MAX_BYTES = 32 * 1024 * 1024
_is_name = re.compile(r"[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)*\.?").fullmatch
_is_version = re.compile(r"v[0-9]+((alpha|beta)[0-9]+)?").fullmatch


class Served(NamedTuple):
    """How a resource is served."""

    type: ResourceType
    version_was_named: bool  # then no other version will do


class UnknownResource(Fault):
    def __init__(self, name: str, similar: list[str], unread: list[str]) -> None:
        message = f"the server has no resource {quoted(name)}; "
        message += f"did you mean {', '.join(similar)}?" if similar else "`kubectl api-resources` lists those it has"
        super().__init__("not_found", message + (f" (could not ask {', '.join(unread)})" if unread else ""))
        self.conclusive = not unread
        # A CRD's group always has a dot, so a name with such a group may be one that is yet to be installed.
        self.is_typo = bool(similar) and name.count(".") < 2 and not unread


class _Entry(msgspec.Struct, rename="camel"):
    name: str
    kind: str
    namespaced: bool
    singular_name: str = ""
    short_names: list[str] | None = None
    verbs: list[str] | None = None

    def names(self) -> tuple[str, ...]:
        return self.name, self.singular_name, self.kind.lower()


class _Entries(msgspec.Struct):
    resources: list[_Entry] | None = None


class _Version(msgspec.Struct):
    version: str


class _Group(msgspec.Struct):
    name: str
    versions: list[_Version]  # the preferred one first


class _Groups(msgspec.Struct):
    groups: list[_Group] | None = None


_Found = tuple[str, str, _Entry]  # group, version, resource


class Discovery:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._known: dict[str, Served] = {}
        self._answered: dict[str, int] = {}
        self._look_ups = 0
        self._lock = asyncio.Lock()

    def recall(self, text: str, watched: Collection[ResourceType]) -> Served | None:
        """An earlier answer stands only while it is watched, since only a watch would notice that a CRD has changed."""
        known = self._known.get(text)
        return known if known and known.type in watched else None

    async def resolve(self, text: str) -> Served:
        """Raises a Fault where trying again may help, and SyncError where it cannot."""
        asked = self._look_ups
        async with self._lock:
            if self._answered.get(text, 0) <= asked:  # otherwise another caller has asked meanwhile
                self._known[text] = await self._look_up(text)
                self._answered[text] = self._look_ups = self._look_ups + 1
            return self._known[text]

    async def resolve_again(self, before: Served) -> Served:
        """After a 404: how the resource is served now."""
        resource, version_was_named = before
        served, unread = await self._read_groups(resource.group, exact=True)
        found = [each for each in served if each[2].name == resource.plural]
        if not found:
            raise UnknownResource(str(resource), [], unread)
        same_version = [each for each in found if each[1] == resource.version]
        if not same_version and (version_was_named or unread):
            raise Fault("version_gone", f"{resource} is no longer served as {resource.version}, but as {found[0][1]}")
        return Served(_type_of((same_version or found)[0]), version_was_named)

    async def _look_up(self, text: str) -> Served:
        name, dot, rest = text.partition(".")
        version, _, group = rest.partition(".")
        if not _is_version(version):
            version, group = "", rest
        group = group.rstrip(".")
        served = [] if group else await self._read_version("", "v1")
        unread: list[str] = []
        if group or not (dot or any(name in (*entry.names(), *(entry.short_names or ())) for *_, entry in served)):
            more, unread = await self._read_groups(group, exact=False)
            served += more
        eligible = [each for each in served if version in ("", each[1])]
        found = [each for each in eligible if name in each[2].names()]
        found = found or [each for each in eligible if name in (each[2].short_names or ())]
        if not found:
            served = served or (await self._read_groups("", exact=False))[0]
            raise UnknownResource(text, _similar(name, served), unread)
        found = [each for each in found if each[0] == group] or found
        # The server lists built-in groups first, in order of priority. Custom ones have no such order.
        groups = sorted({each[0] for each in found})
        if len(groups) > 1 and "." in found[0][0] and not found[0][0].endswith(".k8s.io"):
            choices = ", ".join(f"{name}.{each}" for each in groups)
            raise SyncError(f"{quoted(text)} is ambiguous; write one of {choices}", reason="bad_request")
        if "watch" not in (found[0][2].verbs or ()):
            message = f"{quoted(text)} cannot be cached: the server does not let it be watched"
            raise SyncError(message, reason="not_watchable")
        return Served(_type_of(found[0]), bool(version))

    async def _read_groups(self, wanted: str, *, exact: bool) -> tuple[list[_Found], list[str]]:
        """The resources of the groups that start with `wanted`, and the groups that did not answer."""
        if exact and not wanted:
            return await self._read_version("", "v1"), []
        versions = [
            (group.name, each.version)
            for group in (await self._read("/apis", _Groups)).groups or ()
            if group.name == wanted or (not exact and (not wanted or group.name.startswith(f"{wanted}.")))
            for each in group.versions
            if _is_name(group.name) and _is_name(each.version)
        ]
        answers = await asyncio.gather(*(self._read_version(*each) for each in versions), return_exceptions=True)
        served = [each for answer in answers if isinstance(answer, list) for each in answer]
        unread = [group for (group, _), answer in zip(versions, answers, strict=True) if not isinstance(answer, list)]
        return served, unread

    async def _read_version(self, group: str, version: str) -> list[_Found]:
        entries = (await self._read(root_path(group, version), _Entries)).resources or ()
        return [(group, version, entry) for entry in entries if _is_name(entry.name)]  # not subresources

    async def _read(self, path: str, shape: type[T]) -> T:
        async with self._transport.spare_channel() as channel, channel.get(path, {}, patience=_PATIENCE) as response:
            body = await response.read_up_to(_MAX_BYTES)
        try:
            return msgspec.json.decode(body, type=shape)
        except (ValueError, RecursionError):
            host = self._transport.login.host
            raise Fault("malformed", f"{host} does not answer like a Kubernetes API server") from None


def resource_name(name: str) -> str:
    """What a user wrote, checked and in the form that Discovery takes."""
    text = name.strip().lower() if isinstance(name, str) else ""
    if len(text) > 400 or not _is_name(text):
        message = f"{quoted(name)} is not a resource name; write it like pods or deployments.apps"
        raise SyncError(message, reason="bad_request")
    return text


def _type_of(served: _Found) -> ResourceType:
    group, version, entry = served
    return ResourceType(group, version, entry.name, entry.kind, entry.namespaced)


def _similar(name: str, served: list[_Found]) -> list[str]:
    full_names = {alias: str(_type_of(each)) for each in reversed(served) for alias in each[2].names()}
    return list(dict.fromkeys(full_names[alias] for alias in difflib.get_close_matches(name, full_names, 4, 0.75)))
