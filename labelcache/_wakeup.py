"""The one way to wait: look at a condition, and sleep until something says to look again."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable
from contextlib import suppress

from labelcache._clock import now


class Sleeper:
    """One sleep of one coroutine."""

    __slots__ = ("_thread", "woken")

    def __init__(self) -> None:
        self.woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._thread = threading.get_ident()

    def wake(self) -> None:
        if self._thread != threading.get_ident():
            with suppress(RuntimeError):  # its loop is closed
                self.woken.get_loop().call_soon_threadsafe(self.wake)
        elif not self.woken.done():
            self.woken.set_result(None)


class Wakeup:
    """Says that something has changed. It may be set from any thread."""

    __slots__ = ("sleepers",)

    def __init__(self) -> None:
        self.sleepers: set[Sleeper] = set()

    def set(self) -> None:
        if self.sleepers:
            for sleeper in self.sleepers.copy():
                sleeper.wake()
                self.sleepers.discard(sleeper)


def never() -> float:
    return math.inf


async def until(condition: Callable[[], object], *wakeups: Wakeup, look_again: Callable[[], float] = never) -> None:
    """Return once `condition()` is true. It is asked again after each wakeup, and at the time `look_again()` gives."""
    while True:
        sleeper, timer = Sleeper(), None
        try:
            for wakeup in wakeups:  # before looking, so that a change on another thread is not missed
                wakeup.sleepers.add(sleeper)
            if condition():
                return
            if (moment := look_again()) < math.inf:
                timer = sleeper.woken.get_loop().call_later(max(0, moment - now()), sleeper.wake)
            await sleeper.woken
        finally:
            for wakeup in wakeups:
                wakeup.sleepers.discard(sleeper)
            if timer:
                timer.cancel()
