"""labelcache for programs without asyncio. The async cache runs on a background thread; reads never involve it.

>>> with Cache() as cache:
...     pods = cache.informer("pods")
...     pods.list("app=web")
"""

from __future__ import annotations

import asyncio
import builtins
import concurrent.futures
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from kubernetes_asyncio.client import ApiClient

from labelcache._errors import StaleError
from labelcache._objects.resource import Resource
from labelcache._runtime import cache, events, informer
from labelcache._runtime.waiting import Predicate, Wait
from labelcache._selectors.fields import Fields
from labelcache._selectors.selector import SelectorLike
from labelcache._store.reader import Reader

__all__ = ["Cache", "EventStream", "Informer"]

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


class _Background:
    """An event loop on a thread that starts with its first job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="labelcache", daemon=True)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stop = asyncio.Event()
        self._stopped = False

    def run(self, job: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._stopped or threading.current_thread() is self._thread:
                job.close()
                if self._stopped:
                    raise StaleError("the cache is closed")
                raise RuntimeError("an index function or a hook cannot wait for the cache that runs it")
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread.start()
            future = asyncio.run_coroutine_threadsafe(job, self._loop)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise StaleError("the cache is closed") from None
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


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], adapt: Callable[[T, _Background], U]
) -> Callable[Concatenate[Any, P], U]:
    @wraps(method)
    def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> U:
        return adapt(self._background.run(method(self._inner, *arguments, **options)), self._background)

    return call


def _as_it_is(result: T, _: _Background) -> T:
    return result


class EventStream:
    """`with pods.events(...) as events: for event in events`. Another thread can end it with `close()`."""

    def __init__(self, inner: events.EventStream, background: _Background) -> None:
        self._inner = inner
        self._background = background

    def __enter__(self) -> Self:
        self._inner.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> events.Event:
        while (event := self._inner.take_if_settled()) is None:
            try:
                more = self._background.run(self._inner.wait())
            except StaleError:
                if not self._inner.closed:
                    raise
                more = False
            if not more:
                raise StopIteration
        return event

    def take(self) -> events.Event | None:
        return self._inner.take()

    def close(self) -> None:
        self._inner.close()


def _streaming(method: Callable[Concatenate[Any, P], events.EventStream]) -> Callable[Concatenate[Any, P], EventStream]:
    @wraps(method)
    def call(self: Any, /, *arguments: P.args, **options: P.kwargs) -> EventStream:
        return EventStream(method(self._inner, *arguments, **options), self._background)

    return call


class Informer(Reader):
    """`labelcache.Informer` without `await`."""

    def __init__(self, inner: informer.Informer, background: _Background) -> None:
        super().__init__(inner._guard)
        self._inner = inner
        self._background = background

    events = _streaming(informer.Informer.events)
    wait_for_write = _blocking(informer.Informer.wait_for_write, _as_it_is)

    def wait_for(
        self,
        predicate: Predicate,
        selector: SelectorLike = "",
        *,
        namespace: str | None = None,
        fields: Fields = None,
        owner: Any = None,
        timeout: float | None = 60,
    ) -> builtins.list[Resource]:
        """Wait until `predicate`, which runs on this thread, is true of the query's list, and return that list."""
        changes = self._inner.events(selector, namespace=namespace, fields=fields, owner=owner, initial=False)
        with Wait(changes, predicate, timeout) as wait:
            while (found := wait.check()) is None:
                self._background.run(wait.changed())
            return found

    def close(self) -> None:
        with suppress(StaleError):  # closed already, with its cache
            self._background.run(self._inner.close())

    def __repr__(self) -> str:
        return repr(self._inner)


class Cache:
    """`labelcache.Cache` without `await`. It takes the same options."""

    def __init__(self, api_client: ApiClient | None = None, **options: Any) -> None:
        self._inner = cache.Cache(api_client, **options)
        self._background = _Background()

    def __enter__(self) -> Self:
        try:
            self._background.run(self._inner.__aenter__())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    informer = _blocking(cache.Cache.informer, Informer)

    @property
    def healthy(self) -> bool:
        return self._inner.healthy

    def close(self) -> None:
        with suppress(StaleError):  # closed already
            self._background.run(self._inner.close())
        self._background.stop()

    def __repr__(self) -> str:
        return repr(self._inner)
