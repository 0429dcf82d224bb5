"""Reads a response a bounded piece at a time, and gives up on one that takes too long."""

from __future__ import annotations

import asyncio

import aiohttp
from zlib_ng import zlib_ng  # it inflates a list in half of zlib's time

from labelcache._kube.faults import Fault, Overrun

# At a time. Older versions of aiohttp inflate all that has arrived, a thousandfold.
# After larger pieces, glibc keeps megabytes of freed memory from the system.
_MOST_INFLATED = 256 * 1024


class Body:
    """It is never silent for `silence` seconds. With `due` it may be, but must have ended by then."""

    def __init__(self, response: aiohttp.ClientResponse, *, silence: float, due: float | None) -> None:
        self._content = response.content
        self._silence = silence
        self._may_go_on = due is None
        is_gzipped = response.headers.get("Content-Encoding", "").lower() == "gzip"
        self._inflater = zlib_ng.decompressobj(16 + zlib_ng.MAX_WBITS) if is_gzipped else None
        self._has_more_to_inflate = False
        self._inflated = 0  # since the event loop was last given a turn
        self._loop = asyncio.get_running_loop()
        self._heard = self._loop.time()
        self._timer = self._loop.call_later(due or silence, self._check)  # far cheaper than a timeout on each read

    async def read(self) -> bytes:
        """The next piece, or b"" at the end."""
        if self._inflater is None:
            chunk = await self._content.readany()
            self._heard = self._loop.time()
            return chunk
        while True:
            if self._inflated >= _MOST_INFLATED:
                self._inflated = 0
                await asyncio.sleep(0)
            if self._has_more_to_inflate:
                packed = self._inflater.unconsumed_tail
            elif not (packed := await self._content.read(_MOST_INFLATED // 4)):
                return b""
            self._heard = self._loop.time()
            try:
                chunk = self._inflater.decompress(packed, _MOST_INFLATED)
            except zlib_ng.error:  # type: ignore[misc]
                raise Fault("malformed", "a response is not the gzip that it says it is") from None
            self._has_more_to_inflate = len(chunk) == _MOST_INFLATED
            self._inflated += len(chunk)
            if chunk:
                return chunk

    async def read_up_to(self, limit: int) -> bytes:
        """All of it, or a little more than `limit` bytes."""
        whole = bytearray()
        while len(whole) <= limit and (chunk := await self.read()):
            whole += chunk
        return bytes(whole)

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        if self._content.is_eof():  # it has all arrived, and only this event loop is late
            return
        left = self._heard + self._silence - self._loop.time()
        if self._may_go_on and left > 0:
            self._timer = self._loop.call_later(left, self._check)
        elif self._may_go_on:
            self._content.set_exception(TimeoutError())
        elif left > 0:
            self._content.set_exception(Overrun("behind", "changes arrive more slowly than they are made"))
        else:
            self._content.set_exception(Overrun("timeout", "a watch fell silent and did not end; check the network"))
