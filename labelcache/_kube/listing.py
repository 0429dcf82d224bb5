"""A whole list: page after page, each of a bounded size, and each asked for again if it fails."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from labelcache._backoff import Backoff
from labelcache._kube.channel import Channel
from labelcache._kube.collection import Collection
from labelcache._kube.faults import Fault, as_fault
from labelcache._kube.pages import PageReader, Summary
from labelcache._kube.sink import Sink, Staging, apply_in_slices
from labelcache._objects.resource import Resource
from labelcache._tasks import Meanwhile

PAGE_SIZE = 500
PAGE_BYTES = 8 * 1024 * 1024  # what later pages aim at; the server has to hold a page too

_SMALLEST_PAGE = 4
_TRIES_A_PAGE = 6
_PASSES = {"throttled", "server_error", "disconnected", "timeout", "unreachable"}


@dataclass(frozen=True)
class Listing:
    collection: Collection
    sink: Sink
    patience: float
    note: Callable[[Fault], object]  # is told of each page that is asked for again

    async def compare(self, channel: Channel, *, may_be_old: bool = False) -> tuple[Staging, Summary]:
        """Returns the last page's summary too. A list that may be old comes from the server's cache and its indexes."""
        try:
            return await self._pages(channel, {"limit": str(PAGE_SIZE), "resourceVersion": "0" if may_be_old else ""})
        except Fault as fault:
            if fault.reason != "expired":
                raise
        # The continue token expired. Going on would mix two states; one request cannot be overtaken.
        self.sink.metrics.count("errors", "continue_expired")
        return await self._pages(channel, {})

    async def _pages(self, channel: Channel, first_query: dict[str, str]) -> tuple[Staging, Summary]:
        reader = PageReader(self.collection.pack, self.sink.large_page_turn)
        staging, limit = self.sink.stage(self.collection.namespace), PAGE_SIZE
        packing = Meanwhile()  # one page is packed while the server makes the next

        async def stage(slices: AsyncGenerator[list[Resource], None]) -> None:
            async with aclosing(slices):
                async for resources in slices:
                    await apply_in_slices(self.sink, [])  # comparing would hurry another namespace's relist
                    staging.add(resources)
                    self.sink.metrics.count("listed_objects", amount=len(resources))

        async def read(query: dict[str, str]) -> None:
            async with self.collection.page(channel, query, self.patience) as body:
                if error := await packing.finish():  # it must not pass for a fault of this page, which is retried
                    raise as_fault(error)
                try:
                    await stage(reader.read(body))
                except Exception:
                    reader.let_go()
                    raise

        async def next_token() -> str | None:
            if token := reader.peek_token():
                packing.start(stage(reader.rest()))
                return token
            await stage(reader.rest())
            return reader.summary.token

        try:
            await read(first_query)
            while token := await next_token():
                limit = min(PAGE_SIZE, 4 * limit, max(limit * PAGE_BYTES // reader.size, _SMALLEST_PAGE))
                await self._patiently(channel, partial(read, {"limit": str(limit), "continue": token}))
        finally:
            reader.let_go()
            await packing.cancel()
        while staging.find_some_deletions():
            await asyncio.sleep(0)
        return staging, reader.summary

    async def _patiently(self, channel: Channel, read: Callable[[], Awaitable[None]]) -> None:
        """A token can be used again. It gives the same objects, and staging one twice does no harm."""
        backoff = Backoff(ceiling=5)
        for _ in range(_TRIES_A_PAGE - 1):
            try:
                return await read()
            except Fault as fault:
                if fault.reason not in _PASSES:
                    raise
                self.note(fault)
                delay = backoff.delay(fault.retry_after)
            await channel.disconnect()
            await asyncio.sleep(delay)
        return await read()
