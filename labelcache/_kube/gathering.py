"""Lets the events of a busy watch gather in the kernel, so that one wake-up serves several.

Waking up for an event, with cold processor caches, costs several times as much as the event itself.
"""

from __future__ import annotations

import asyncio
import math
import platform
import re
import socket
from contextlib import suppress
from typing import Any

from labelcache._clock import now

HOLD = 0.02  # seconds that an event may wait

_BUSY_RATE = 150  # events a second. At fewer, there is too little to save
_BACKLOG = 20  # events beyond that rate before a watch counts as busy
_ENOUGH_BYTES = 64 * 1024  # this much wakes the reader at once, so a burst is not slowed
_PAUSE_FOR_A_WRITE = 1.0  # seconds

# Elsewhere, a socket may not wake its reader when its low-water mark is lowered again.
CAN_GATHER = platform.system() == "Linux" and [*map(int, re.findall("[0-9]+", platform.release()))] >= [4, 18]


class Gathering:
    """One reflector's. It raises the socket's low-water mark for a moment, which works beneath TLS and any proxy."""

    def __init__(self) -> None:
        self._backlog = 0.0
        self._noted_at = now()
        self._paused_until = -math.inf if CAN_GATHER else math.inf
        self._held: tuple[Any, list[asyncio.TimerHandle]] | None = None

    def note(self, events: int, watched: Any) -> None:
        """After a batch. `watched` is the watch's socket, if there is more to come."""
        before, self._noted_at = self._noted_at, now()
        self._backlog = min(max(0, self._backlog - (self._noted_at - before) * _BUSY_RATE) + events, 2 * _BACKLOG)
        if self._backlog > _BACKLOG and watched and not self._held and self._noted_at > self._paused_until:
            later = asyncio.get_running_loop().call_later
            # Nothing would repeat the first if Ctrl-C or a signal's timeout landed in it.
            self._held = watched, [later(HOLD, self.release), later(2 * HOLD, self.release)]
            _wake_at(watched, _ENOUGH_BYTES)

    def pause(self) -> None:
        """Somebody is waiting for a write, and is likely to make another."""
        self._paused_until = max(self._paused_until, now() + _PAUSE_FOR_A_WRITE)
        self.release()

    def release(self) -> None:
        if self._held:
            watched, timers = self._held
            _wake_at(watched, 1)
            self._held = None
            for timer in timers:
                timer.cancel()


def _wake_at(watched: Any, size: int) -> None:
    with suppress(OSError, ValueError):  # it has been closed. uvloop raises the second
        watched.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
