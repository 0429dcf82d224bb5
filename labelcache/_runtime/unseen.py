"""The writes made through `wrap` that a watch may not have seen yet."""

from __future__ import annotations

import asyncio
from time import perf_counter

from labelcache._runtime.watch import Watch
from labelcache._runtime.writes import Write, is_seen, until_seen

_USUAL_LAG = 0.05
_MOST_NOTED = 100
_MOST_FOLLOWED = 10


class UnseenWrites:
    """A write is only noted. It is followed up, which can take a request, once a list depends on it."""

    def __init__(self) -> None:
        self._noted: list[Write] = []
        self._followed: set[asyncio.Task[None]] = set()
        self._latest = 0.0

    def note(self, watch: Watch, write: Write) -> None:
        self._latest = perf_counter()
        self._noted.append(write)
        if len(self._noted) > _MOST_NOTED:
            self._thin_out(watch)

    async def are_seen(self, watch: Watch) -> bool:
        """It waits only for a moment after the latest write: past that, the server is the quicker way."""
        if self._noted:
            self._thin_out(watch)
        while self._noted:
            task = watch.spawn(_follow(watch, self._noted.pop()))
            task.add_done_callback(self._followed.discard)
            self._followed.add(task)
        if not self._followed:
            return True
        done, waiting = await asyncio.wait(self._followed, timeout=max(0, self._latest + _USUAL_LAG - perf_counter()))
        return not waiting and not any(task.cancelled() for task in done)

    def _thin_out(self, watch: Watch) -> None:
        self._noted = [write for write in self._noted if not is_seen(watch, write)]
        if len(self._noted) + len(self._followed) > _MOST_FOLLOWED:  # one wait for everything stands in for them all
            self._noted = [Write()]
            while self._followed:
                self._followed.pop().cancel()


async def _follow(watch: Watch, write: Write) -> None:
    while True:
        try:
            async with asyncio.timeout(30):
                return await until_seen(watch, write)
        except Exception:  # to give up would let a list miss the write
            write = Write()
            await asyncio.sleep(1)
