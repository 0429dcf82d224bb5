"""The changes to a query, as a caller gets them."""

from __future__ import annotations

import asyncio
from typing import Self

from labelcache._clock import now
from labelcache._runtime.inbox import Inbox
from labelcache._runtime.unread import Event

_LONGEST_TURN = 0.005


class EventStream:
    """Get one from `Informer.events`, and use it in `async with` and `async for`.

    Unread modifications of an object are merged, but its coming and its going are always told.
    """

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._turn_ends = 0.0

    async def __aenter__(self) -> Self:
        self._inbox.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if now() > self._turn_ends:  # a reader that never awaits must not starve the watch
            await asyncio.sleep(0)
            self._turn_ends = now() + _LONGEST_TURN
        while (event := self._inbox.take_if_settled()) is None:
            if not await self._inbox.wait():
                raise StopAsyncIteration
            self._turn_ends = now() + _LONGEST_TURN
        return event

    def take(self) -> Event | None:
        """The next event without waiting, or None once the stream is level with what reads show."""
        return self._inbox.take()

    def close(self) -> None:
        """End the stream. Leaving its `async with` does this too."""
        self._inbox.close()

    def __repr__(self) -> str:
        return repr(self._inbox)


def inbox_of(stream: EventStream) -> Inbox:
    return stream._inbox
