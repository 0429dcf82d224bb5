"""Compares a fresh list with a sink while its watch goes on."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from labelcache._kube.listing import Listing
from labelcache._kube.policy import GRACE
from labelcache._kube.transport import Transport
from labelcache._objects.resource import Update, state_in


class Audit:
    """A difference counts only if no event explains it, so the watch need not pause."""

    def __init__(self, listing: Listing, transport: Transport, catch_up: Callable[[], Awaitable[None]]) -> None:
        """`catch_up` waits until the watch has given every event from before it was called."""
        self._listing = listing
        self._transport = transport
        self._catch_up = catch_up
        # Before 1.31, a list with selectors that may not be old has the server read all of etcd's objects.
        self._may_be_old = listing.collection.filtered
        self._touched: set[str] = set()  # the keys that the watch has changed since the list began

    def note(self, updates: list[Update]) -> None:
        self._touched.update(state_in(update).key for update in updates)

    async def finds_drift(self) -> bool:
        differs = await self._list_differs()
        if differs and self._may_be_old:  # that server may only have been behind
            await asyncio.sleep(GRACE)
            differs = await self._list_differs()
        return differs

    async def _list_differs(self) -> bool:
        async with self._transport.audit_turn, self._transport.spare_channel() as channel:
            await self._transport.wait_for_turn_to_list()
            self._listing.sink.metrics.count("relists", "periodic")
            self._touched.clear()
            staging, _ = await self._listing.compare(channel, may_be_old=self._may_be_old)
        differing = {state_in(update).key for update in staging.differences()}
        if differing - self._touched:  # the events that explain it may be on their way
            await self._catch_up()
        return bool(differing - self._touched)
