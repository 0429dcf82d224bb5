"""A queue of keys to reconcile."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import logging
import math
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from operator import itemgetter
from typing import Any, Generic, TypeVar

from prometheus_client import REGISTRY, CollectorRegistry
from sortedcontainers import SortedKeyList

from labelcache._backoff import Backoff
from labelcache._clock import now
from labelcache._errors import quoted
from labelcache._feed import Feed, Keys, When
from labelcache._metrics import Metrics
from labelcache._runtime.events import EventStream, inbox_of
from labelcache._runtime.informer import Informer
from labelcache._tasks import Tasks
from labelcache._wakeup import Wakeup, until

K = TypeVar("K", bound=Hashable)

_NOT_ASYNC = "reconcile must be an `async def`; to run a plain function, pass `lambda key: asyncio.to_thread(it, key)`"

log = logging.getLogger("labelcache")


class WorkQueue(Generic[K]):
    """Each key is queued at most once and reconciled by one worker at a time. `add` is safe from any thread.

    >>> queue = WorkQueue()
    >>> queue.watch(deployments)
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
        self._retrying: set[K] = set()  # running, and already due again
        self._feeds: list[Feed] = []
        self._feeding: Tasks | None = None  # while it runs
        self._misuse: TypeError | None = None
        self._changed = Wakeup()
        self._cancelling = False
        self._closed = False
        self._metrics = Metrics(registry, (name,), self._gauges)

    def add(self, key: K, *, delay: float = 0) -> None:
        """Queue a key, now or in `delay` seconds. Of two delays for one key, the earlier stands."""
        if not math.isfinite(delay):
            raise ValueError("delay must be a finite number of seconds")
        with self._lock:
            if self._closed:
                return
            due = now() + delay
            if delay <= 0:
                (self._again if key in self._running else self._ready).setdefault(key, now())
            elif key not in self._delayed or due < self._delayed[key][0]:
                self._unschedule(key)
                self._delayed[key] = (due, next(self._serial), key)
                self._schedule.add(self._delayed[key])
        self._changed.set()

    def retry(self, key: K) -> None:
        """Queue a key after its backoff, as a failure would, but with no error. Call it from the key's reconcile."""
        with self._lock:
            if key not in self._retrying:
                self._back_off(key)
            if key in self._running:
                self._retrying.add(key)

    def watch(self, source: Informer | EventStream, *, keys: Keys | None = None, when: When | None = None) -> None:
        """Queue keys for the events of an informer, or of `informer.events(query)`, for as long as the queue runs.

        `keys(obj)` is asked about the old state and the new, and gives a key, a Resource, several or None. It defaults
        to the object's own key. If it raises, it is asked again later. `when(event)` filters.

        >>> queue.watch(pods, keys=replica_sets.owning)
        """
        if not isinstance(source, Informer | EventStream):
            raise TypeError(f"watch() takes an informer of an async Cache, or its events(), not {quoted(source)}")
        if not self._closed:
            stream = source.events() if isinstance(source, Informer) else source
            self._feeds.append(Feed(inbox_of(stream), keys, when, self.add))
            if self._feeding:
                self._feeding.spawn(self._feeds[-1].run(self._changed.set))

    async def run(self, reconcile: Callable[[K], Awaitable[object]], *, workers: int = 1) -> None:
        """Await `reconcile(key)` for each key until `close()` or cancellation. A failure is logged and retried."""
        if not isinstance(workers, int) or workers < 1:
            raise ValueError("workers must be at least 1")
        if _is_plain_def(reconcile):
            raise TypeError(_NOT_ASYNC)
        if self._feeding:
            raise RuntimeError("this queue is already running; pass workers= for more workers")
        feeding = self._feeding = Tasks()
        self._cancelling, self._misuse = False, None
        self._metrics.open()
        for feed in self._feeds:
            feeding.spawn(feed.run(self._changed.set))
        try:
            await until(partial(self._dispatch, reconcile, workers), self._changed, look_again=self._next_due)
        finally:
            self._cancelling = True
            tasks = list(self._running.values())
            for task in tasks:
                task.cancel()
            feeding.cancel()
            try:
                await asyncio.gather(*tasks, feeding.join(), return_exceptions=True)
            finally:
                for feed in self._feeds:
                    feed.stop()
                self._feeding = None
                self._metrics.close()

    async def join(self) -> None:
        """Wait until no watched event is unread, and no key is ready or running. Delayed keys do not count."""

        def is_idle() -> bool:
            has_work = self._ready or not all(feed.is_level for feed in self._feeds)
            return not self._running and (self._closed or not has_work)

        # Nothing says when a relist that made no event has been applied.
        await until(is_idle, self._changed, look_again=lambda: now() + 0.05 if self._feeds else math.inf)

    def close(self) -> None:
        """Take no more keys, and start no more reconciles. `run` returns when those under way have finished."""
        self._closed = True
        for feed in self._feeds:
            feed.stop()
        self._metrics.close()
        self._changed.set()

    def __len__(self) -> int:
        return len(self._ready) + len(self._again)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        counts = f"{len(self):,} waiting, {len(self._running):,} running, {len(self._delayed):,} delayed"
        return f"<WorkQueue {self._name!r}, {'closed' if self._closed else counts}>"

    def _back_off(self, key: K) -> None:
        self.add(key, delay=self._backoffs.setdefault(key, self._new_backoff()).delay())

    def _dispatch(self, reconcile: Callable[[K], Awaitable[object]], workers: int) -> bool:
        """Start what can start. Returns whether the queue is closed and has finished."""
        if self._misuse:
            raise self._misuse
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
            if key in self._retrying:
                self._retrying.remove(key)
            elif error is not None:  # an exception can be falsy
                self._back_off(key)
            else:
                self._backoffs.pop(key, None)
            delay = self._delayed[key][0] - now() if key in self._delayed else 0
        if isinstance(error, _NotAwaitable):
            self._misuse = TypeError(_NOT_ASYNC)
        elif error is not None and not self._cancelling:
            self._metrics.count("workqueue_retries")
            failure = type(error), error, error.__traceback__
            log.error("queue %r: %s failed, retrying in %.2g s", self._name, repr(key)[:320], delay, exc_info=failure)
        self._changed.set()

    def _unschedule(self, key: K) -> None:
        if key in self._delayed:
            self._schedule.remove(self._delayed.pop(key))

    def _gauges(self) -> dict[str, float]:
        return {"workqueue_depth": len(self), "workqueue_delayed": len(self._delayed)}


class _NotAwaitable(TypeError):
    pass


async def _call(reconcile: Callable[[K], Awaitable[object]], key: K) -> None:
    if not inspect.isawaitable(result := reconcile(key)):
        raise _NotAwaitable
    await result


def _is_plain_def(function: Any) -> bool:
    """A lambda, or a decorator around a coroutine function, may well give something to await."""
    while isinstance(function, partial):
        function = function.func
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function)):
        return False
    return not callable(function) or (inspect.isroutine(function) and function.__name__ != "<lambda>")
