"""The entry point: owns the connection, and shares watches between informers."""

from __future__ import annotations

import asyncio
import logging
import math
import os
from collections.abc import Iterable
from time import perf_counter
from typing import ClassVar, Self
from weakref import WeakSet

from kubernetes_asyncio.client import ApiClient
from prometheus_client import REGISTRY, CollectorRegistry

from labelcache._backoff import Backoff
from labelcache._errors import SyncError, quoted
from labelcache._kube.credentials import CallersCredentials, OwnCredentials, RenewHook
from labelcache._kube.discovery import Discovery, ResourceType, UnknownResource
from labelcache._kube.faults import Fault
from labelcache._kube.transport import Transport
from labelcache._metrics import Metrics
from labelcache._runtime.informer import Informer
from labelcache._runtime.spec import Spec
from labelcache._runtime.watch import HOPELESS, Options, Watch
from labelcache._runtime.wrap import Api, wrap
from labelcache._selectors.fields import Fields
from labelcache._selectors.selector import SelectorLike

log = logging.getLogger("labelcache")


class Cache:
    """Informers for one cluster.

    >>> async with Cache() as cache:
    ...     pods = await cache.informer("pods")

    With no `api_client` it loads a kubeconfig or the pod's service account, and loads it again on a 401.
    With one, it borrows the client's configuration and headers, and never closes it.
    """

    _instances: ClassVar[WeakSet[Cache]] = WeakSet()  # so that FakeCluster.settle() can find its clients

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
        if not isinstance(name, str) or not name.isprintable():
            raise ValueError(f"name must be printable text, not {quoted(name)}")
        if api_client is not None and (kubeconfig or context):
            raise ValueError("pass an api_client, or a kubeconfig and context, not both")
        if api_client is None and on_unauthorized:
            raise ValueError("on_unauthorized renews an api_client; without one, the cache renews its own credentials")
        _check_seconds("watch_timeout", watch_timeout, 1)
        if max_staleness is not None:
            _check_seconds("max_staleness", max_staleness, 1.5)  # the server times watches in whole seconds
        if relist_interval is not None:
            _check_seconds("relist_interval", relist_interval, 1)
        self._options = Options(name, registry, watch_timeout, max_staleness, relist_interval)
        self._transport = Transport(
            OwnCredentials(kubeconfig, context)
            if api_client is None
            else CallersCredentials(api_client, on_unauthorized)
        )
        self._discovery = Discovery(self._transport)
        self._watches: list[Watch] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False
        self._instances.add(self)

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except BaseException:
            await self._transport.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def healthy(self) -> bool:
        """Whether every informer is synced and in contact. Safe from any thread."""
        now = perf_counter()
        return not self._closed and all(now <= watch.lease.expires for watch in self._watches.copy())

    async def informer(
        self,
        resource: str,
        *,
        namespace: str | Iterable[str] | None = None,
        selector: SelectorLike = "",
        fields: Fields = None,
        metadata_only: bool = False,
        timeout: float | None = 60,
    ) -> Informer:
        """A synced informer for `resource`, named as for kubectl. Equal arguments share one watch."""
        spec = Spec.of(namespace, selector, fields, metadata_only)
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        found = await self._resolve(resource, deadline)
        await self._open()
        watch = next(
            (each for each in self._watches if each.spec == spec and each.resource == found and not each.stopped), None
        )
        if watch is None:
            watch = Watch(found, spec, self._transport, self._discovery, self._options, self._tasks)
            self._watches.append(watch)
        watch.users += 1
        try:
            async with asyncio.timeout_at(deadline):
                await watch.wait_until_synced()
        except BaseException as error:
            await self._release(watch)
            if isinstance(error, TimeoutError):
                raise SyncError(f"timed out after {timeout:g} s syncing {watch.trouble()}") from None
            raise
        return Informer(watch, self._release)

    def wrap(self, api: Api) -> Api:
        """A copy of a generated API whose list calls are answered from the cache where an informer covers them.

        >>> v1 = cache.wrap(CoreV1Api(api_client))
        """
        metrics = Metrics(self._options.registry, (self._options.name,), dict)
        return wrap(api, self._transport, self._watches, metrics)

    async def resolve(self, resource: str) -> ResourceType:
        """What a name means on this cluster. It asks once, and raises SyncError rather than wait."""
        return await self._resolve(resource, None, patient=False)

    async def close(self) -> None:
        """Stop every watch and close every connection. Reads then raise."""
        self._closed = True
        while self._watches:
            self._watches.pop().stop()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            await self._transport.close()

    async def _open(self) -> None:
        try:
            await self._transport.open()
        except Fault as fault:
            raise SyncError(str(fault)) from None
        if self._closed:
            raise SyncError("the cache is closed")

    async def _resolve(self, name: str, deadline: float | None, *, patient: bool = True) -> ResourceType:
        """Waits out an outage, and waits for a CRD unless the name looks like a slip."""
        backoff = Backoff(ceiling=2)
        last: Fault | None = None
        try:
            async with asyncio.timeout_at(deadline):
                while True:
                    await self._open()
                    try:
                        return await self._discovery.resolve(name, [each.resource for each in self._watches])
                    except Fault as fault:
                        typo = isinstance(fault, UnknownResource) and fault.is_typo
                        if typo or fault.reason in HOPELESS or not patient:
                            raise SyncError(str(fault)) from None
                        if last is None:
                            log.warning("waiting for %s: %s", quoted(name), fault)
                        last = fault
                    await asyncio.sleep(backoff.delay(last.retry_after))
        except TimeoutError:
            cause = last or f"{self._transport.host} has not answered"
            raise SyncError(f"timed out looking up {quoted(name)}: {cause}") from None

    async def _release(self, watch: Watch) -> None:
        watch.users -= 1
        if not watch.users and watch in self._watches:
            self._watches.remove(watch)
            watch.stop()
            await asyncio.gather(*watch.tasks, return_exceptions=True)

    def __repr__(self) -> str:
        return f"<Cache {self._options.name!r} with {len(self._watches)} watches>"


def _check_seconds(name: str, value: object, least: float) -> None:
    if not isinstance(value, int | float) or not least <= value < math.inf:
        raise ValueError(f"{name} must be a number of seconds, at least {least}, not {quoted(value)}")
