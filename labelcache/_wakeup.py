"""Wakes coroutines from any thread."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress


class Wakeup:
    """Listen first, then look at the state, then await: a `set()` in between is not lost.

    with wakeup.listening() as woken:
        if not ready():
            await woken
    """

    def __init__(self) -> None:
        self._listeners: set[_Listener] = set()

    def listening(self) -> _Listener:
        return _Listener(self._listeners)

    def set(self) -> None:
        if self._listeners:
            for listener in self._listeners.copy():
                listener.wake()


class _Listener:
    __slots__ = ("_future", "_listeners", "_thread")

    def __init__(self, listeners: set[_Listener]) -> None:
        self._listeners = listeners
        self._future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._thread = threading.get_ident()

    def __enter__(self) -> asyncio.Future[None]:
        self._listeners.add(self)
        return self._future

    def __exit__(self, *_: object) -> None:
        self._listeners.discard(self)

    def wake(self) -> None:
        self._listeners.discard(self)
        if self._thread != threading.get_ident():
            with suppress(RuntimeError):  # its loop is closed
                self._future.get_loop().call_soon_threadsafe(self.wake)
        elif not self._future.done():
            self._future.set_result(None)
