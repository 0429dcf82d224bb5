"""Turns the bytes of a watch into updates."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from labelcache._kube.faults import Fault, parsing, status_fault
from labelcache._kube.versions import after_bookmark, after_change
from labelcache._objects.codec import Codec, Sections
from labelcache._objects.layout import Stamp
from labelcache._objects.rawjson import UNDECODABLE, members_of
from labelcache._objects.resource import Deleted, Update

MAX_OBJECT_BYTES = 32 * 1024 * 1024  # a legal object can make a line of 10 MB
SLICE = 250  # objects handled between two turns of the event loop


class _Event(msgspec.Struct, gc=False):
    type: str
    object: Sections


class _Bookmark(msgspec.Struct, rename="camel"):
    resource_version: str = ""


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_bookmark = msgspec.json.Decoder(_Bookmark).decode


def _event_by_hand(line: bytes) -> _Event:
    members = members_of(line)
    return _Event(msgspec.json.decode(members.get("type", b""), type=str), members_of(members.get("object", b"")))


class Batch(NamedTuple):
    updates: list[Update]
    version: str  # the resourceVersion to resume from after it
    counts: dict[str, int]  # of events by type, bookmarks included


class LineSplitter:
    """Gives whole lines only, so a fragment at the end of a stream is never seen. Only LF ends a line."""

    def __init__(self) -> None:
        self._fragment = bytearray()

    @property
    def has_fragment(self) -> bool:
        return bool(self._fragment.strip())

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if len(self._fragment) + len(lines[0] if lines else rest) > MAX_OBJECT_BYTES:
            raise Fault("malformed", f"a watch event is larger than the limit of {MAX_OBJECT_BYTES >> 20} MiB")
        if lines and self._fragment:
            lines[0] = b"".join((self._fragment, lines[0]))
            self._fragment = bytearray()
        self._fragment += rest
        return [line for line in lines if line and not line.isspace()]


class Batches:
    """The events that have arrived, up to a slice at a time. Those before an ERROR are given before it is raised."""

    def __init__(
        self,
        read: Callable[[], Awaitable[bytes]],
        codec: Codec,
        stamp: Stamp,
        version: str,
        *,
        certain: bool,
        fault_in: Callable[[bytes], Fault] = status_fault,
    ) -> None:
        self._read = read
        self._codec = codec
        self._stamp = stamp
        self._certain = certain
        self._fault_in = fault_in
        self._splitter = LineSplitter()
        self._lines: list[bytes] = []
        self._version = version

    @property
    def is_within_an_event(self) -> bool:
        return self._splitter.has_fragment

    def __aiter__(self) -> Batches:
        return self

    async def __anext__(self) -> Batch:
        if self._lines:
            await asyncio.sleep(0)
        while not self._lines:
            chunk = await self._read()
            if not chunk:
                if self._splitter.has_fragment:
                    raise Fault("disconnected", "the watch ended in the middle of an event")
                raise StopAsyncIteration
            self._lines = self._splitter.feed(chunk)
        with parsing("a watch event"):
            return self._batch_of(self._take_events())

    def _take_events(self) -> list[_Event]:
        events: list[_Event] = []
        for line in self._lines[:SLICE]:
            try:
                event = _decode_event(line)
            except UNDECODABLE:
                event = _event_by_hand(line)
            if event.type not in ("MODIFIED", "ADDED", "DELETED", "BOOKMARK"):
                if events:
                    break
                if event.type == "ERROR":
                    raise self._fault_in(msgspec.json.encode(event.object))
                raise ValueError("its type is unknown")
            events.append(event)
        del self._lines[: len(events)]
        return events

    def _batch_of(self, events: list[_Event]) -> Batch:
        counts: dict[str, int] = {}
        for event in events:
            counts[event.type] = counts.get(event.type, 0) + 1
        changes = [event for event in events if event.type != "BOOKMARK"] if "BOOKMARK" in counts else events
        resources = self._codec.pack([event.object for event in changes], self._stamp)
        updates: list[Update] = [
            Deleted(resource, self._certain) if event.type == "DELETED" else resource
            for event, resource in zip(changes, resources, strict=True)
        ]
        if resources:
            if not resources[-1].resource_version:
                raise ValueError("it has no resourceVersion")
            self._version = after_change(self._version, resources[-1].resource_version)
        if events[-1].type == "BOOKMARK":
            bookmark = _decode_bookmark(events[-1].object.get("metadata", b"{}"))
            self._version = after_bookmark(self._version, bookmark.resource_version)
        return Batch(updates, self._version, counts)
