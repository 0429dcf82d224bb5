"""Lends out connections, and keeps their number and the rate of lists within bounds."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from labelcache._clock import now
from labelcache._errors import SyncError
from labelcache._kube.channel import Channel
from labelcache._kube.faults import Fault
from labelcache._kube.login import Login
from labelcache._kube.server_warnings import ServerWarnings

SPARE_CHANNELS = 6  # for all that is not a reflector's main line: discovery, checks, audits and replays
LISTS_A_SECOND = 50
LISTS_AT_ONCE = 100  # that may begin together, after a quiet spell

_CONNECTING_AT_ONCE = 32  # a thousand handshakes at once would all time out
_LEFT_TO_THE_PROGRAM = 8  # descriptors


class Transport:
    """It never uses the connections of a caller's client, whose 100 the watches would use up."""

    def __init__(self, login: Login) -> None:
        self.login = login
        self.audit_turn = asyncio.Lock()
        self.connect_turns = asyncio.Semaphore(_CONNECTING_AT_ONCE)
        self._warnings = ServerWarnings()
        self._channels: set[Channel] = set()
        self._idle: list[Channel] = []
        self._spares = asyncio.Semaphore(SPARE_CHANNELS)
        self._spares_wanted = 0  # in use, or waited for
        self._next_list = -float("inf")
        self._closed = False

    @property
    def has_spares(self) -> bool:
        """Whether one can be had for something that is merely nice to have."""
        return self._spares_wanted < SPARE_CHANNELS // 2

    async def open(self) -> None:
        if not self._closed:
            await self.login.open()

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(self.login.close(), *(channel.close() for channel in self._channels))

    @asynccontextmanager
    async def channel(self) -> AsyncIterator[Channel]:
        """One that `check_room` has been told of."""
        if self._closed:
            raise Fault("client_closed", "the cache is closed")
        channel = self._idle.pop() if self._idle else Channel(self.login, self._warnings)
        self._channels.add(channel)
        keep = False
        try:
            yield channel
            keep = len(self._idle) < SPARE_CHANNELS
        finally:
            if keep:
                self._idle.append(channel)
            else:
                await channel.close()
                self._channels.discard(channel)

    @asynccontextmanager
    async def spare_channel(self) -> AsyncIterator[Channel]:
        self._spares_wanted += 1
        try:
            async with self._spares, self.channel() as channel:
                yield channel
        finally:
            self._spares_wanted -= 1

    async def wait_for_turn_to_list(self) -> None:
        self._next_list = max(self._next_list, now() - LISTS_AT_ONCE / LISTS_A_SECOND) + 1 / LISTS_A_SECOND
        if (delay := self._next_list - now()) > 0:
            await asyncio.sleep(delay)

    def check_room(self, channels: int) -> None:
        """Refuse, if this many channels in all would leave the program without file descriptors."""
        if sys.platform == "win32":
            return
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        try:
            in_use = len(os.listdir("/dev/fd"))
        except OSError:  # not mounted, or there is not even a descriptor for this
            in_use = 0
        ours = sum(channel.is_connected for channel in self._channels)
        needed = max(0, in_use - ours) + channels + SPARE_CHANNELS + _LEFT_TO_THE_PROGRAM
        if 0 <= limit < needed:
            raise SyncError(
                f"this cache's watches would take {channels:,} connections, so the process would need {needed:,} "
                f"file descriptors, but its limit is {limit:,}; raise that (ulimit -n), or watch fewer namespaces, "
                "or all of them at once",
                reason="configuration",
            )
