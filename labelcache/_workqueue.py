"""A queue of keys to reconcile."""

from __future__ import annotations

import asyncio
import itertools
import logging
import math
import threading
import traceback
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from operator import itemgetter
from typing import Generic, TypeVar

from prometheus_client import REGISTRY, CollectorRegistry
from sortedcontainers import SortedKeyList

from labelcache._backoff import Backoff
from labelcache._clock import now
from labelcache._errors import LabelCacheError
from labelcache._metrics import Metrics
from labelcache._wakeup import Wakeup, until

K = TypeVar("K", bound=Hashable)

log = logging.getLogger("labelcache")


class WorkQueue(Generic[K]):
    """Each key is queued at most once and reconciled by one worker at a time. `add` is safe from any thread.

    >>> queue = WorkQueue()
    >>> queue.add("prod/web")
    >>> await queue.run(reconcile, workers=4)
    """

    def __init__(
        self,
        name: str = "default",
        *,
        registry: CollectorRegistry | None = REGISTRY,
        first_retry: float = 0.05,
        longest_retry: float = 300,
    ) -> None:
        if not 0 < first_retry <= longest_retry:
            raise ValueError("first_retry must be above 0 and at most longest_retry")
        self._name = name
        self._new_backoff = partial(Backoff, longest_retry, first_retry)
        self._lock = threading.RLock()
        self._ready: OrderedDict[K, float] = OrderedDict()  # with when each was added
        self._running: dict[K, asyncio.Task[None]] = {}
        self._again: dict[K, float] = {}  # added while running
        self._delayed: dict[K, tuple[float, int, K]] = {}
        self._schedule: SortedKeyList[tuple[float, int, K], tuple[float, int]] = SortedKeyList(key=itemgetter(0, 1))
        self._serial = itertools.count()
        self._backoffs: dict[K, Backoff] = {}
        self._changed = Wakeup()
        self._dispatching = False
        self._cancelling = False
        self._closed = False
        self._metrics = Metrics(registry, (name,), self._gauges)

    def add(self, key: K, *, delay: float = 0) -> None:
        """Queue a key, now or in `delay` seconds. Of two delays for one key, the earlier stands."""
        if not math.isfinite(delay):
            raise ValueError("delay must be a finite number of seconds")
        with self._lock:
            due = now() + delay
            if delay <= 0:
                (self._again if key in self._running else self._ready).setdefault(key, now())
            elif key not in self._delayed or due < self._delayed[key][0]:
                self._unschedule(key)
                self._delayed[key] = (due, next(self._serial), key)
                self._schedule.add(self._delayed[key])
        self._changed.set()

    async def run(self, reconcile: Callable[[K], Awaitable[object]], *, workers: int = 1) -> None:
        """Await `reconcile(key)` for each key until `close()` or cancellation. A failure is logged and retried."""
        if not isinstance(workers, int) or workers < 1:
            raise ValueError("workers must be at least 1")
        if self._dispatching:
            raise RuntimeError("this queue is already running; pass workers= for more workers")
        self._dispatching, self._cancelling = True, False
        self._metrics.open()
        try:
            await until(partial(self._dispatch, reconcile, workers), self._changed, look_again=self._next_due)
        finally:
            self._cancelling = True
            tasks = list(self._running.values())
            for task in tasks:
                task.cancel()
            try:
                await asyncio.gather(*tasks, return_exceptions=True)
            finally:
                self._dispatching = False
                self._metrics.close()

    async def join(self) -> None:
        """Wait until no key is ready or running. Delayed keys, retries among them, do not count."""
        await until(lambda: not self._running and (self._closed or not self._ready), self._changed)

    def close(self) -> None:
        """Start no more reconciles. `run` returns when those under way have finished."""
        self._closed = True
        self._metrics.close()
        self._changed.set()

    def __len__(self) -> int:
        return len(self._ready) + len(self._again)

    def __bool__(self) -> bool:
        return True

    def _dispatch(self, reconcile: Callable[[K], Awaitable[object]], workers: int) -> bool:
        """Start what can start. Returns whether the queue is closed and has finished."""
        with self._lock:
            started = now()
            while self._next_due() <= started:
                key = self._schedule[0][2]
                self._unschedule(key)
                self.add(key)
            while self._ready and len(self._running) < workers and not self._closed:
                key, added = self._ready.popitem(last=False)
                self._metrics.observe("workqueue_wait_seconds", now() - added)
                # Not create_task, which may be eager: the task would then start before it is listed.
                self._running[key] = asyncio.Task(_call(reconcile, key))
                self._running[key].add_done_callback(partial(self._finished, key, started))
            return self._closed and not self._running

    def _next_due(self) -> float:
        with self._lock:
            return self._schedule[0][0] if self._schedule else math.inf

    def _finished(self, key: K, started: float, task: asyncio.Task[None]) -> None:
        self._metrics.observe("workqueue_work_seconds", now() - started)
        with self._lock:
            del self._running[key]
            if key in self._again:
                self._ready[key] = self._again.pop(key)
            error = asyncio.CancelledError() if task.cancelled() else task.exception()
            if error is not None:  # an exception can be falsy
                delay = self._backoffs.setdefault(key, self._new_backoff()).delay()
                self.add(key, delay=delay)
            else:
                self._backoffs.pop(key, None)
        if error is not None and not self._cancelling:
            self._metrics.count("workqueue_retries")
            log.error("queue %r: %s failed, retrying in %.2g s\n%s", self._name, repr(key)[:320], delay, _trace(error))
        self._changed.set()

    def _unschedule(self, key: K) -> None:
        if key in self._delayed:
            self._schedule.remove(self._delayed.pop(key))

    def _gauges(self) -> dict[str, float]:
        return {"workqueue_depth": len(self), "workqueue_delayed": len(self._delayed)}


async def _call(reconcile: Callable[[K], Awaitable[object]], key: K) -> None:
    await reconcile(key)


def _trace(error: BaseException, depth: int = 5) -> str:
    """A traceback without the exception's text, which for an ApiException holds the response's body."""
    status = getattr(error, "status", None)
    detail = f": {error}" if isinstance(error, LabelCacheError) else f" ({status})" if isinstance(status, int) else ""
    inner = error.exceptions[:3] if isinstance(error, BaseExceptionGroup) else filter(None, [error.__cause__])
    causes = "".join(f"{_trace(each, depth - 1)}, which led to:\n" for each in inner) if depth else ""
    return f"{causes}{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}{detail}"
