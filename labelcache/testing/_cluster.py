"""An API server in this process, on loopback."""

from __future__ import annotations

import asyncio
import gc
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from aiohttp import web
from kubernetes_asyncio.client import ApiClient, Configuration

from labelcache._errors import ObjectError, SyncError, quoted
from labelcache._objects.catalog import BUILT_IN_GROUPS, Kind, plural_of
from labelcache._objects.wire import objects_in, to_wire
from labelcache._runtime.cache import Cache
from labelcache._runtime.shared import SharedInformer
from labelcache._selectors.requirement import EVERYTHING
from labelcache.testing._conversion import as_served, as_stored
from labelcache.testing._server import Server
from labelcache.testing._state import Json, Refusal, key_of


class FakeCluster:
    """Serves get, list, watch, create, replace, merge patch and delete. Call it from its own event loop.

    >>> async with FakeCluster(yaml.safe_load_all(manifests)) as cluster:
    ...     pods = await cluster.cache().informer("pods")
    ...     cluster.delete("pods", "web-0")
    ...     await cluster.settle()
    """

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        self._server = Server()
        self._state = self._server.state
        self._exit = AsyncExitStack()
        self._url = ""
        manifests = list(map(to_wire, objects_in([objects] if isinstance(objects, Mapping) else objects)))
        for manifest in sorted(manifests, key=lambda each: each.get("kind") != "CustomResourceDefinition"):
            self.apply(manifest)

    async def __aenter__(self) -> Self:
        server = web.Server(self._server.handle, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=1)
        await runner.setup()
        self._exit.push_async_callback(runner.cleanup)
        self._exit.callback(self.disconnect)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self._url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    @property
    def url(self) -> str:
        if not self._url:
            raise SyncError(
                "the cluster is not running; use `async with FakeCluster(...) as cluster`", reason="client_closed"
            )
        return self._url

    @cached_property
    def kubeconfig(self) -> Path:
        """A kubeconfig file for this cluster, for code that loads its own."""
        config = {
            "current-context": "fake",
            "clusters": [{"name": "fake", "cluster": {"server": self.url}}],
            "contexts": [{"name": "fake", "context": {"cluster": "fake"}}],
        }
        path = Path(self._exit.enter_context(TemporaryDirectory()), "kubeconfig")
        path.write_text(json.dumps(config))
        return path

    def api_client(self) -> ApiClient:
        """A new client for this cluster, closed with it."""
        client = ApiClient(Configuration(host=self.url))
        self._exit.push_async_callback(client.close)
        return client

    def cache(self, **options: Any) -> Cache:
        """A new Cache on this cluster, closed with it."""
        cache = Cache(self.api_client(), **options)
        self._exit.push_async_callback(cache.close)
        return cache

    def apply(self, obj: Any) -> dict[str, Any]:
        """Create or replace an object, status included, and return it as stored."""
        manifest = to_wire(obj)
        kind = self._locate(manifest)
        version = manifest["apiVersion"].rpartition("/")[2]
        with _as_object_error():
            stored = self._state.put(kind, as_stored(kind, version, manifest))
        self._state.kinds.setdefault(kind.resource, kind)
        return {"kind": kind.name, "apiVersion": manifest["apiVersion"], **as_served(kind, version, stored.to_dict())}

    def delete(self, what: Any, name: str | None = None, *, namespace: str | None = None) -> None:
        """Remove an object at once, whatever its finalizers: `delete(obj)` or `delete("pods", name, namespace=...)`."""
        if isinstance(what, str):
            kind = self._named(what)
            key = f"{namespace or 'default'}/{name}" if kind.namespaced and "/" not in str(name) else str(name)
        else:
            manifest = to_wire(what)
            kind, key = self._locate(manifest), key_of(manifest)
        with _as_object_error():
            self._state.remove(kind, self._state.get(kind, key))

    def disconnect(self) -> None:
        """Cut every open watch."""
        self._server.disconnect()

    def compact(self) -> None:
        """Forget the history, so that a watch which has missed anything gets a 410 and has to list again."""
        self._server.compact()

    async def settle(self, timeout: float = 30) -> None:
        """Wait until every Cache on this cluster has applied every write so far."""
        # A cache that is between two connections cannot be seen from the server's side, so look for it in the heap.
        informers = [each for each in gc.get_referrers(SharedInformer) if type(each) is SharedInformer]

        def lagging() -> list[str]:
            return [str(each.resource) for each in informers if self._is_ahead_of(each)]

        self._server.settling += 1
        self._server.wake()
        try:
            async with asyncio.timeout(timeout):
                while True:
                    caught_up = not lagging()
                    await asyncio.sleep(0.001)  # polls, since a cache may be on another thread; subscribers run too
                    if caught_up and not lagging():
                        return
        except TimeoutError:
            raise TimeoutError(f"not settled after {timeout:g} s: {', '.join(lagging())}") from None
        finally:
            self._server.settling -= 1

    def _is_ahead_of(self, informer: SharedInformer) -> bool:
        if getattr(informer, "host", "") != self.url or informer.stopped:  # another thread may still be making it
            return False
        if not informer.table.is_settled:
            return True
        if (informer.resource.group, informer.resource.plural) not in self._state.kinds:
            return informer.table.sizes().objects > 0
        reflectors = map(informer.freshness.progress, informer.freshness.concerned(EVERYTHING))
        return any(each.interrupted or int(each.version or 0) < self._state.version for each in reflectors)

    def _locate(self, manifest: Json) -> Kind:
        """The manifest's kind. Fills in the default namespace, as kubectl does."""
        name, api_version, metadata = (manifest.get(key) for key in ("kind", "apiVersion", "metadata"))
        if not (isinstance(name, str) and isinstance(api_version, str) and isinstance(metadata, dict)):
            raise ObjectError("a manifest needs kind, apiVersion and metadata")
        if name.endswith("List") and "items" in manifest:
            raise ObjectError("expected one object, not a List; pass each of its items")
        group, _, version = api_version.rpartition("/")
        kind = next((each for each in self._state.kinds.values() if (each.group, each.name) == (group, name)), None)
        if kind is None and "." in group and group not in BUILT_IN_GROUPS:  # a custom resource without its CRD
            kind = Kind(group, (version,), name, plural_of(name), namespaced=bool(metadata.get("namespace")))
        if kind is None or version not in kind.versions:
            raise ObjectError(f"FakeCluster does not serve {quoted(name)} in {quoted(api_version)}")
        metadata["namespace"] = (metadata.get("namespace") or "default") if kind.namespaced else None
        return kind

    def _named(self, text: str) -> Kind:
        name, _, group = text.lower().partition(".")
        for kind in self._state.kinds.values():
            if name in (kind.plural, kind.name.lower(), *kind.short_names) and group in ("", kind.group):
                return kind
        raise ObjectError(f"FakeCluster does not serve {quoted(text)}")


@contextmanager
def _as_object_error() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise ObjectError(str(refusal)) from None
