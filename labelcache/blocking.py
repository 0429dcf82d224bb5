"""labelcache for programs without asyncio. The watches run on a background thread; reads never involve it.

>>> with Cache() as cache:
...     pods = cache.informer("pods")
...     pods.list("app=web")
"""

from __future__ import annotations

import builtins
import math
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from prometheus_client import REGISTRY, CollectorRegistry

from labelcache._clock import now
from labelcache._errors import StaleError
from labelcache._kube.borrowed import ApiClient, RenewHook
from labelcache._kube.resource_type import ResourceType
from labelcache._objects.resource import Resource
from labelcache._runtime import cache as async_cache
from labelcache._runtime.arguments import requested_scope
from labelcache._runtime.background import Background
from labelcache._runtime.caller import Caller, deadline_in
from labelcache._runtime.inbox import Inbox
from labelcache._runtime.pacer import Pace, Pacer
from labelcache._runtime.unread import Event
from labelcache._runtime.waiting import Predicate, Wait
from labelcache._runtime.wrap.api import Api, wrap
from labelcache._selectors.fields import Fields
from labelcache._selectors.selector import SelectorLike
from labelcache._store.query import Namespaces, Query
from labelcache._store.reader import Reader

__all__ = ["Cache", "EventStream", "Informer"]


class EventStream:
    """`with pods.events(...) as events: for event in events`. Another thread can end it with `close()`."""

    def __init__(self, inbox: Inbox, background: Background) -> None:
        self._inbox = inbox
        self._background = background

    def __enter__(self) -> Self:
        self._inbox.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if (event := self._wait_until(math.inf)) is None:
            raise StopIteration
        return event

    def take(self, timeout: float | None = 0) -> Event | None:
        """The next event, waiting up to `timeout` seconds for one. None if there is none, or the stream has ended."""
        event = None if timeout == 0 else self._wait_until(deadline_in(timeout))
        return event or self._inbox.take()

    def _wait_until(self, deadline: float) -> Event | None:
        while (event := self._inbox.take_if_settled()) is None and not self._inbox.closed and now() < deadline:
            try:
                self._background.run(self._inbox.wait, deadline=deadline)
            except StaleError:
                if not self._inbox.closed:
                    raise
        return event

    def close(self) -> None:
        """End the stream. Leaving its `with` does this too."""
        self._inbox.close()

    def __repr__(self) -> str:
        return repr(self._inbox)


class Informer(Reader):
    """`labelcache.Informer` without `await`."""

    def __init__(self, caller: Caller, background: Background, pacer: Pacer) -> None:
        super().__init__(caller)
        self._caller = caller
        self._pacer = pacer
        self._background = background

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def events(
        self,
        selector: SelectorLike = "",
        *,
        namespace: Namespaces = None,
        fields: Fields = None,
        owner: Any = None,
        initial: bool = True,
    ) -> EventStream:
        """The changes to a query, starting with an "added" for each present member unless `initial` is false."""
        inbox = Inbox(self._caller, Query(selector, namespace, fields, owner), initial=initial)
        return EventStream(inbox, self._background)

    def wait_for(
        self,
        predicate: Predicate,
        selector: SelectorLike = "",
        *,
        namespace: Namespaces = None,
        fields: Fields = None,
        owner: Any = None,
        timeout: float | None = 60,
    ) -> builtins.list[Resource]:
        """Wait until `predicate`, which runs on this thread, is true of the query's list, and return that list."""
        pace = Pace(self._pacer, time.thread_time)  # it holds up other threads only while it computes
        with Wait(self._caller, Query(selector, namespace, fields, owner), predicate, timeout, pace) as wait:
            while (found := wait.check()) is None:
                self._background.run(wait.changed)
            return found

    def wait_for_write(self, written: Any, timeout: float | None = 60) -> None:
        """Wait until reads reflect a write. `written` is the server's answer to a create, replace, patch or delete."""
        self._background.run(self._caller.wait_for_write, written, timeout)

    def close(self) -> None:
        """End this informer, and its views, streams, waits and indexes. The watch stops with its last informer."""
        self._background.release(self._caller)

    def __repr__(self) -> str:
        return repr(self._caller)


class Cache:
    """`labelcache.Cache` without `await`. It takes the same options, and carries on in a forked child."""

    def __init__(
        self,
        api_client: ApiClient | None = None,
        *,
        name: str = "default",
        registry: CollectorRegistry | None = REGISTRY,
        watch_timeout: float = 45,
        max_staleness: float | None = 300,
        relist_interval: float | None = 1800,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        on_unauthorized: RenewHook | None = None,
    ) -> None:
        cache = async_cache.Cache(
            api_client,
            name=name,
            registry=registry,
            watch_timeout=watch_timeout,
            max_staleness=max_staleness,
            relist_interval=relist_interval,
            kubeconfig=kubeconfig,
            context=context,
            on_unauthorized=on_unauthorized,
        )
        self._factory = async_cache.factory_of(cache)
        self._background = Background(self._factory)

    def __enter__(self) -> Self:
        try:
            self._background.run(self._factory.open)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def healthy(self) -> bool:
        """Whether every informer that has been asked for is synced and fresh."""
        with suppress(StaleError):  # closed
            self._factory.process.check()
        return self._factory.healthy

    def wait_for_health(self, healthy: bool = True, *, timeout: float | None = None) -> None:
        """Wait until the property `healthy` has this value."""
        try:
            self._background.run(self._factory.wait_for_health, bool(healthy), timeout)
        except StaleError:  # closed, and so not healthy
            if healthy:
                raise

    def informer(
        self,
        resource: str,
        *,
        namespace: str | Iterable[str] | None = None,
        selector: SelectorLike = "",
        fields: Fields = None,
        metadata_only: bool = False,
        shard: tuple[int, int] | None = None,
        timeout: float | None = 60,
    ) -> Informer:
        """A synced informer for `resource`, named as for kubectl. Equal arguments share one watch."""
        scope = requested_scope(namespace, selector, fields, metadata_only, shard)
        caller = self._background.run(self._factory.informer, resource, scope, timeout)
        return Informer(caller, self._background, self._factory.pacer)

    def wrap(self, api: Api) -> Api:
        """A copy of an API of the official client, whose list calls the cache answers where an informer covers them.

        >>> v1 = cache.wrap(CoreV1Api(api_client))
        """
        return wrap(api, self._factory, self._background)

    def resolve(self, resource: str) -> ResourceType:
        """What a name means on this cluster. It asks once, and raises SyncError rather than wait."""
        return self._background.run(self._factory.resolve, resource).type

    def close(self) -> None:
        """Stop every watch and the background thread, and close every connection. Reads then raise."""
        self._background.close()

    def __repr__(self) -> str:
        return repr(self._factory)
