"""Runs a cache's event loop on a thread, for programs without asyncio."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from labelcache._errors import StaleError
from labelcache._runtime.caller import Caller
from labelcache._runtime.factory import InformerFactory

P = ParamSpec("P")
T = TypeVar("T")


class LoopThread:
    """An event loop on a thread that starts with its first job."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._serve, name="labelcache", daemon=True)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stop = asyncio.Event()
        self._stopped = False

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def run(self, job: Callable[P, Coroutine[Any, Any, T]], *arguments: P.args, **options: P.kwargs) -> T:
        if self.is_current:
            raise RuntimeError("an index function or a hook cannot wait for the cache that runs it")
        with self._lock:
            if self._stopped:
                raise StaleError("the cache is closed", reason="client_closed")
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread.start()
            future = asyncio.run_coroutine_threadsafe(job(*arguments, **options), self._loop)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise StaleError("the cache is closed", reason="client_closed") from None
        finally:
            future.cancel()  # after Ctrl-C

    def stop(self) -> None:
        with self._lock:
            if self._loop and not self._stopped:
                self._loop.call_soon_threadsafe(self._stop.set)
            self._stopped = True
        if self._loop:
            self._thread.join()

    def _serve(self) -> None:
        assert self._loop
        loop = self._loop
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            try:
                runner.run(self._stop.wait())
            finally:
                with self._lock:
                    self._stopped = True


class Background:
    """A thread does not survive a fork, so a child that uses the cache gets one of its own."""

    def __init__(self, factory: InformerFactory) -> None:
        self._factory = factory
        # By process. A child leaves its parent's alone, whose locks may be held and whose sockets it shares.
        self._threads: dict[int, LoopThread] = {}
        factory.process.resume = self._resume

    def run(self, job: Callable[P, Coroutine[Any, Any, T]], *arguments: P.args, **options: P.kwargs) -> T:
        self._factory.process.check()
        return self._thread().run(job, *arguments, **options)

    def release(self, caller: Caller) -> None:
        caller.close()
        if not self._factory.process.is_parent:
            with suppress(StaleError):  # closed already, with its cache
                self.run(self._factory.release, caller)

    def close(self) -> None:
        if self._factory.process.is_parent:
            self._factory.abandon()
        else:
            with suppress(StaleError):  # closed already
                self.run(self._factory.close)
        self._thread().stop()

    def _thread(self) -> LoopThread:
        return self._threads.get(os.getpid()) or self._threads.setdefault(os.getpid(), LoopThread())

    def _resume(self) -> None:
        factory = self._factory
        if factory.closed:
            raise StaleError("the cache is closed", reason="client_closed")
        if self._thread().is_current:  # an index function, while the child catches up
            return
        self._thread().run(factory.take_over)  # which several threads, or a signal handler, may do at once
        factory.process.claim()
