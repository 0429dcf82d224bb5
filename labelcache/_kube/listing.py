"""A whole list: page after page, each of a bounded size, and each asked for again if it fails."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass

from labelcache._backoff import Backoff
from labelcache._kube.channel import Channel
from labelcache._kube.collection import Collection
from labelcache._kube.faults import Fault
from labelcache._kube.pages import PageReader, Summary
from labelcache._objects.resource import Resource

PAGE_SIZE = 500
PAGE_BYTES = 8 * 1024 * 1024  # what later pages aim at; the server has to hold a page too

_SMALLEST_PAGE = 4
_TRIES_A_PAGE = 6
_PASSES = {"throttled", "server_error", "disconnected", "timeout", "unreachable"}


@dataclass(frozen=True)
class Listing:
    collection: Collection
    channel: Channel
    patience: float
    large_turn: asyncio.Lock
    take: Callable[[list[Resource]], Awaitable[None]]  # it may be given an object twice
    note: Callable[[Fault], object]  # is told of each page that is asked for again

    async def run(self, *, paged: bool = True, may_be_old: bool = False) -> Summary:
        """Returns the last page's summary. A list that may be old comes from the server's cache and its indexes."""
        reader, limit = PageReader(self.collection.pack, self.large_turn), PAGE_SIZE
        await self._read(reader, {"limit": str(limit) if paged else "", "resourceVersion": "0" if may_be_old else ""})
        while token := reader.summary.token:
            fitting = reader.summary.objects * PAGE_BYTES // reader.summary.size or limit
            limit = min(PAGE_SIZE, 4 * limit, max(fitting, _SMALLEST_PAGE))
            await self._read_patiently(reader, {"limit": str(limit), "continue": token})
        return reader.summary

    async def _read_patiently(self, reader: PageReader, query: dict[str, str]) -> None:
        """A token can be used again, and gives the same objects."""
        backoff = Backoff(ceiling=5)
        for _ in range(_TRIES_A_PAGE - 1):
            try:
                return await self._read(reader, query)
            except Fault as fault:
                if fault.reason not in _PASSES:
                    raise
                self.note(fault)
                delay = backoff.delay(fault.retry_after)
            await self.channel.disconnect()
            await asyncio.sleep(delay)
        return await self._read(reader, query)

    async def _read(self, reader: PageReader, query: dict[str, str]) -> None:
        async with aclosing(self.collection.page(self.channel, reader, query, self.patience)) as slices:
            async for resources in slices:
                await self.take(resources)
