"""The async Cache."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Self

from prometheus_client import REGISTRY, CollectorRegistry

from labelcache._errors import quoted
from labelcache._kube.borrowed import ApiClient, BorrowedCredentials, RenewHook
from labelcache._kube.credentials import Credentials, OwnCredentials
from labelcache._kube.resource_type import ResourceType
from labelcache._runtime.arguments import policy_of, requested_scope
from labelcache._runtime.factory import InformerFactory
from labelcache._runtime.informer import Informer
from labelcache._runtime.shared import Options
from labelcache._runtime.wrap.api import Api, wrap
from labelcache._selectors.fields import Fields
from labelcache._selectors.selector import SelectorLike


class Cache:
    """Informers for one cluster.

    >>> async with Cache() as cache:
    ...     pods = await cache.informer("pods")

    With no `api_client` it loads a kubeconfig or the pod's service account, and loads it again on a 401.
    With one, from kubernetes-asyncio or the official client, it borrows its configuration, and never closes it.
    """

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
        policy = policy_of(watch_timeout, max_staleness, relist_interval)
        credentials: Credentials
        if api_client is None:
            credentials = OwnCredentials(kubeconfig, context)
        else:
            credentials = BorrowedCredentials(api_client, on_unauthorized)
        self._factory = InformerFactory(credentials, Options(name, registry, policy))

    async def __aenter__(self) -> Self:
        await self._factory.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def healthy(self) -> bool:
        """Whether every informer that has been asked for is synced and fresh. Safe from any thread."""
        return self._factory.healthy

    async def wait_for_health(self, healthy: bool = True, *, timeout: float | None = None) -> None:
        """Wait until the property `healthy` has this value.

        >>> await cache.wait_for_health(not cache.healthy)  # until it changes
        """
        await self._factory.wait_for_health(bool(healthy), timeout)

    async def informer(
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
        return Informer(await self._factory.informer(resource, scope, timeout), self._factory)

    def wrap(self, api: Api) -> Api:
        """A copy of a generated API whose list calls are answered from the cache where an informer covers them.

        >>> v1 = cache.wrap(CoreV1Api(api_client))
        """
        return wrap(api, self._factory)

    async def resolve(self, resource: str) -> ResourceType:
        """What a name means on this cluster. It asks once, and raises SyncError rather than wait."""
        return (await self._factory.resolve(resource)).type

    async def close(self) -> None:
        """Stop every watch and close every connection. Reads then raise."""
        await self._factory.close()

    def __repr__(self) -> str:
        return repr(self._factory)


def factory_of(cache: Cache) -> InformerFactory:
    return cache._factory
