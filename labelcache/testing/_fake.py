"""An API server in this process, on loopback."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from aiohttp import web

from labelcache._errors import ObjectError
from labelcache._objects.catalog import BUILT_IN_GROUPS, Kind, plural_of
from labelcache._runtime.shared import SharedInformer
from labelcache._selectors.requirement import EVERYTHING
from labelcache.testing._cluster import Cluster, in_order
from labelcache.testing._conversion import as_served, as_stored
from labelcache.testing._server import Server
from labelcache.testing._state import Json, Refusal


class FakeCluster(Cluster):
    """Serves get, list, watch, create, replace, merge patch and delete. Use it in `with` or `async with`.

    >>> async with FakeCluster(yaml.safe_load_all(manifests)) as cluster:
    ...     pods = await cluster.cache().informer("pods")
    ...     cluster.delete("pods", "web-0")
    ...     await cluster.settle()
    """

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        super().__init__()
        self._server = Server()
        self._state = self._server.state
        for manifest in in_order(objects):
            self.apply(manifest)

    async def _start(self, stack: AsyncExitStack) -> None:
        pass

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        return await self._server.handle(request)

    def _kinds(self, *, afresh: bool) -> Collection[Kind]:
        return self._state.kinds.values()

    def _guess_kind(self, manifest: Json) -> Kind | None:
        """For a custom resource without its CRD."""
        group, _, version = manifest["apiVersion"].rpartition("/")
        if "." not in group or group in BUILT_IN_GROUPS:
            return None
        name = manifest["kind"]
        return Kind(group, (version,), name, plural_of(name), namespaced=bool(manifest["metadata"].get("namespace")))

    def _apply(self, kind: Kind, manifest: Json) -> Json:
        api_version = manifest["apiVersion"]
        version = api_version.rpartition("/")[2]
        with _as_object_error():
            stored = self._state.apply(kind, as_stored(kind, version, manifest))
        self._state.kinds.setdefault(kind.resource, kind)
        return {"kind": kind.name, "apiVersion": api_version, **as_served(kind, version, stored.to_dict())}

    def _delete(self, kind: Kind, key: str) -> None:
        with _as_object_error():
            self._state.remove(kind, self._state.get(kind, key))

    def _compact(self) -> None:
        self._server.compact()

    async def _settle(self, lagging: list[SharedInformer]) -> None:
        informers = lagging.copy()
        self._server.settling += 1
        self._server.wake()
        try:
            while True:
                had_caught_up = not any(map(self._is_ahead_of, informers))
                await asyncio.sleep(0.001)  # polls, since a cache may be on another thread; subscribers run too
                lagging[:] = filter(self._is_ahead_of, informers)
                if had_caught_up and not lagging:
                    return
        finally:
            self._server.settling -= 1

    def _is_ahead_of(self, informer: SharedInformer) -> bool:
        if informer.stopped:
            return False
        if not informer.table.is_settled:
            return True
        if (informer.resource.group, informer.resource.plural) not in self._state.kinds:
            return informer.table.sizes().objects > 0
        reflectors = map(informer.freshness.progress, informer.freshness.concerned(EVERYTHING))
        return any(each.interrupted or int(each.version or 0) < self._state.version for each in reflectors)


@contextmanager
def _as_object_error() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise ObjectError(str(refusal)) from None
