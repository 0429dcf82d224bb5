"""Turns the bytes of a list into objects, in bounded memory whatever the size of the response."""

from __future__ import annotations

import asyncio
import io
import json
import re
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import NamedTuple

import msgspec

from labelcache._kube.body import Body
from labelcache._kube.faults import Fault, parsing
from labelcache._kube.stream import MAX_OBJECT_BYTES, SLICE
from labelcache._objects.codec import Sections
from labelcache._objects.rawjson import UNDECODABLE, end_of_value, members_of, open_level
from labelcache._objects.resource import Resource

MOST_HELD = 12 * 1024 * 1024  # bytes of a response; past that, the objects that are whole are taken out of it
SLICE_BYTES = 768 * 1024

_LARGE = 1024 * 1024
_WORTH_KEEPING = 4 * 1024 * 1024  # for the next page


class _ListMetadata(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str = ""
    token: str | None = None


class _Page(msgspec.Struct):
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)
    items: list[Sections] | msgspec.UnsetType | None = msgspec.UNSET  # some kinds leave it out when it is empty
    kind: str = ""


_decode_page = msgspec.json.Decoder(_Page).decode
_decode_metadata = msgspec.json.Decoder(_ListMetadata).decode
_decode_items = msgspec.json.Decoder(list[Sections]).decode
# Built-in kinds have their metadata before their items, and custom ones have it last.
_LEADING_METADATA = re.compile(rb'\{(?:"\w+":"[^"\\]*",)*"metadata":(\{[^{}]*\})')
_TRAILING_METADATA = re.compile(rb'[,{]"metadata":(\{[^{}]*\})\}\s*\Z')
_EDGE = 4096  # bytes
_PUNCTUATION = re.compile(r"[ \t\r\n:,]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")


class Summary(NamedTuple):
    """What a page says besides its objects."""

    version: str
    token: str | None
    kind: str
    objects: int


class PageReader:
    """Reading page after page into one buffer spares the kernel from mapping megabytes afresh for each."""

    def __init__(
        self, pack: Callable[[list[Sections]], list[Resource]], large_turn: asyncio.Lock | None = None
    ) -> None:
        """Readers that share `large_turn` hold only one large page between them."""
        self._large_turn = large_turn or asyncio.Lock()
        self._has_turn = False
        self._taken = 0  # objects of the page that have been given already
        self.size = 0  # of the latest page, in bytes
        self.summary = Summary("", None, "", 0)  # of the latest page that `rest` has decoded
        self._pack = pack
        self._buffer = io.BytesIO()

    async def read(self, body: Body) -> AsyncGenerator[list[Resource], None]:
        """Take in a page, and give those of its objects that there is no room to hold. `rest` gives the others."""
        buffer = self._buffer
        buffer.seek(0)
        self._taken, self.size, limit = 0, 0, MOST_HELD
        while chunk := await body.read():
            if self.size + len(chunk) > _LARGE and not self._has_turn:
                self._has_turn = await self._large_turn.acquire()
            self.size += buffer.write(chunk)
            if buffer.tell() > limit:
                for resources in self._take_whole_objects(buffer):
                    yield resources
                    await asyncio.sleep(0)
                if buffer.tell() > MAX_OBJECT_BYTES:
                    raise Fault(
                        "malformed", f"a listed object is larger than the limit of {MAX_OBJECT_BYTES >> 20} MiB"
                    )
                limit = min(max(MOST_HELD, 2 * buffer.tell()), MAX_OBJECT_BYTES)

    def peek_token(self) -> str | None:
        """The token for the next page, where that can be seen without decoding this one."""
        with self._buffer.getbuffer()[: self._buffer.tell()] as page:
            head, tail = bytes(page[:_EDGE]), bytes(page[-_EDGE:])
        found = _LEADING_METADATA.match(head) or _TRAILING_METADATA.search(tail)
        try:
            return _decode_metadata(found[1]).token if found else None
        except UNDECODABLE:
            return None

    async def rest(self) -> AsyncGenerator[list[Resource], None]:
        """The remaining objects of the page, a slice at a time. They have to be taken before the next is read."""
        buffer, self._buffer = self._buffer, io.BytesIO()  # after a failure, something may still point into it
        await asyncio.sleep(0)  # so that the request for the next page goes out first
        page = _page_in(buffer)
        if page is None:  # it is damaged, or one object is beyond msgspec
            for resources in self._take_whole_objects(buffer):
                yield resources
                await asyncio.sleep(0)
            page = _page_by_hand(buffer)
        _check(page)
        items = page.items or []
        self.summary = Summary(page.metadata.version, page.metadata.token, page.kind, self._taken + len(items))
        step = max(1, min(SLICE, len(items) * SLICE_BYTES // buffer.tell()))
        for start in range(0, len(items), step):
            await asyncio.sleep(0)
            with parsing("a listed object"):
                resources = self._pack(items[start : start + step])
            yield resources
        if self.size <= _WORTH_KEEPING:
            self._buffer = buffer
        self.let_go()

    def let_go(self) -> None:
        """Let another reader have a large page."""
        if self._has_turn:
            self._has_turn = False
            self._large_turn.release()

    def _take_whole_objects(self, buffer: io.BytesIO) -> Iterator[list[Resource]]:
        """What is left in the buffer is the start of the same page, without those objects."""
        text = str(buffer.getbuffer()[: buffer.tell()], "latin-1")  # in which a character is a byte
        with parsing("a list"):
            first = rest = _start_of_items(text)
            while first and (end := _end_of_slice(text, rest)):
                items = f"[{text[rest : end.start()]}]".encode("latin-1")
                resources = self._pack(_items_in(items))
                self._taken += len(resources)
                yield resources
                rest = end.end()
        buffer.seek(first)
        buffer.write(text[rest:].encode("latin-1"))


def _page_in(buffer: io.BytesIO) -> _Page | None:
    try:
        return _decode_page(buffer.getbuffer()[: buffer.tell()])
    except UNDECODABLE:
        return None


def _page_by_hand(buffer: io.BytesIO) -> _Page:
    with parsing("a list"):
        members = members_of(bytes(buffer.getbuffer()[: buffer.tell()]))
        items = members.pop("items", None)
        page = _decode_page(msgspec.json.encode(members))
        page.items = msgspec.UNSET if items is None else _items_in(items)
    return page


def _items_in(raw: bytes | msgspec.Raw) -> list[Sections]:
    try:
        return _decode_items(raw)
    except UNDECODABLE:
        if not isinstance(items := open_level(raw), list):
            raise
    return [members_of(item) for item in items]


def _check(page: _Page) -> None:
    if page.items is msgspec.UNSET and not page.kind.endswith("List"):
        raise Fault("malformed", "the answer to a list is not a list")
    if page.metadata.version in ("", "0"):
        raise Fault("not_watchable", "the server's list has no resourceVersion to watch from")


def _start_of_items(text: str) -> int:
    """Where the first item begins, or 0 if that is not in the text."""
    at = text.find("{") + 1
    try:
        while True:
            key = _past_punctuation(text, at)
            at = _past_punctuation(text, end_of_value(text, key))
            if text.startswith('"items"', key) and text.startswith("[", at):
                return _past_punctuation(text, at + 1)
            at = end_of_value(text, at)
    except json.JSONDecodeError:
        return 0


def _end_of_slice(text: str, start: int) -> re.Match[str] | None:
    """The comma after a slice of whole items, or None if not even one is whole."""
    comma, at = None, start
    for _ in range(SLICE // 2):  # each costs about twice as much as in a page that is decoded at once
        try:
            at = end_of_value(text, at)
        except json.JSONDecodeError:  # it has not all arrived. If it is damaged, decoding the page will say so
            break
        following = _COMMA.match(text, at)
        if not following or following.end() == len(text):
            break
        comma, at = following, following.end()
        if at - start > SLICE_BYTES:
            break
    return comma


def _past_punctuation(text: str, at: int) -> int:
    match = _PUNCTUATION.match(text, at)
    return match.end() if match else at
