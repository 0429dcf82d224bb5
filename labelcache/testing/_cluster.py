"""What FakeCluster and LocalCluster share: their members, and running in `with` or `async with`."""

from __future__ import annotations

import asyncio
import gc
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import cached_property
from http import HTTPStatus
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar, cast

from aiohttp import web
from kubernetes_asyncio.client import ApiClient, Configuration

from labelcache import blocking
from labelcache._errors import ObjectError, SyncError, quoted
from labelcache._objects.catalog import Kind
from labelcache._objects.wire import objects_in, to_wire
from labelcache._runtime.background import LoopThread
from labelcache._runtime.cache import Cache
from labelcache._runtime.shared import SharedInformer
from labelcache.testing._control_plane import write_kubeconfig
from labelcache.testing._front import VERBS, Failure, Front, Request
from labelcache.testing._state import Json, key_of

T = TypeVar("T")

_SUBRESOURCES = (
    *("status", "scale", "eviction", "binding", "finalize", "token", "approval"),
    *("ephemeralcontainers", "resize", "log", "exec", "attach", "portforward", "proxy"),
)


class Cluster(ABC):
    """Where no event loop is running, `cache`, `api_client` and `settle` give their blocking counterparts."""

    def __init__(self) -> None:
        self._front = Front(self._handle)
        self._url = ""
        self._folder: Path | None = None  # for its files, if it has one already
        self._thread: LoopThread | None = None  # serves under `with`
        self._serving = AsyncExitStack()
        self._lent = ExitStack()  # what was made for blocking callers
        self._guardians: list[asyncio.Task[None]] = []  # each closes one thing that was made on an event loop

    async def __aenter__(self) -> Self:
        try:
            await self._start(self._serving)
            runner = web.ServerRunner(
                web.Server(self._front.handle, access_log=None, handler_cancellation=True), shutdown_timeout=1
            )
            await runner.setup()
            self._serving.push_async_callback(runner.cleanup)
            self._serving.callback(self._front.disconnect)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
        except BaseException:
            await self._serving.aclose()
            raise
        self._url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._serving:
            guardians, self._guardians = self._guardians[::-1], []
            for guardian in guardians:  # a cache before its client
                if guardian.get_loop() is asyncio.get_running_loop():
                    await asyncio.sleep(0)  # so that it has begun
                    guardian.cancel()
                    await asyncio.wait([guardian])
                else:
                    with suppress(RuntimeError):  # its loop has ended, and it with that
                        guardian.get_loop().call_soon_threadsafe(guardian.cancel)
            self._lent.close()
            self._url = ""
            vars(self).pop("kubeconfig", None)

    def __enter__(self) -> Any:
        self._thread = LoopThread()
        try:
            return self._thread.run(self.__aenter__)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        thread, self._thread = self._thread, None
        assert thread
        try:
            thread.run(self.__aexit__)
        finally:
            thread.stop()

    @property
    def url(self) -> str:
        """Plain HTTP on loopback, where a request with no credentials is an administrator's."""
        if not self._url:
            name = type(self).__name__
            raise SyncError(f"the cluster is not running; use `with {name}(...) as cluster`", reason="client_closed")
        return self._url

    @cached_property
    def kubeconfig(self) -> Path:
        """A kubeconfig file for this cluster, for code that loads its own."""
        cluster = {"server": self.url}
        return write_kubeconfig(
            Path(self._folder or self._lent.enter_context(TemporaryDirectory()), "kubeconfig"), cluster, {}
        )

    @property
    def requests(self) -> list[Request]:
        """Those about resources that have come over HTTP, oldest first. Clear it to start counting anew."""
        return self._front.requests

    def api_client(self) -> ApiClient:
        """A new client for this cluster, closed with it. Outside an event loop, it is the official client's."""
        if not _is_in_a_loop():
            official = import_module("kubernetes.client")
            client: ApiClient = self._lent.enter_context(official.ApiClient(official.Configuration(host=self.url)))
            return client
        client = ApiClient(Configuration(host=self.url))
        self._close_later(client.close)
        return client

    def cache(self, **options: Any) -> Cache:
        """A new Cache on this cluster, closed with it. Outside an event loop, it is a `blocking.Cache`."""
        if not _is_in_a_loop():
            return cast(Cache, self._lent.enter_context(blocking.Cache(kubeconfig=self.kubeconfig, **options)))
        cache = Cache(self.api_client(), **options)
        self._close_later(cache.close)
        return cache

    def apply(self, obj: Any) -> dict[str, Any]:
        """Create or replace an object, status included, and return it as stored. Others' finalizers stay on it."""
        return self._call(self._apply_manifest, to_wire(obj))

    def delete(self, what: Any, name: str | None = None, *, namespace: str | None = None) -> None:
        """Remove an object at once, whatever its finalizers: `delete(obj)` or `delete("pods", name, namespace=...)`."""
        self._call(self._delete_named, what if isinstance(what, str) else to_wire(what), name, namespace)

    def fail(self, verb: str, resource: str, status: int = 500, *, times: int | None = 1) -> None:
        """Answer the next requests of this sort with an error, or all of them if `times` is None. 0 ends that.

        >>> cluster.fail("patch", "deployments/status", 409, times=2)
        """
        if verb not in ("*", *VERBS):
            raise ValueError(f"the verb must be * or one of {', '.join(VERBS)}, not {quoted(verb)}")
        if status not in [each for each in HTTPStatus if each >= 400]:
            raise ValueError(f"the status must be one of HTTP's errors, not {quoted(status)}")
        self._call(self._add_failure, verb, resource, status, math.inf if times is None else times)

    def disconnect(self) -> None:
        """Cut every open watch."""
        self._call(self._front.disconnect)

    def compact(self) -> None:
        """Forget the history, so that a watch which has missed anything gets a 410 and has to list again."""
        self._call(self._compact)

    def settle(self, timeout: float = 30) -> Coroutine[Any, Any, None]:
        """Wait until every Cache on this cluster has applied every write so far. Await it in an event loop."""
        if self._thread and not _is_in_a_loop():
            self._thread.run(self._settle_within, timeout)
            return None  # type: ignore[return-value]
        return self._settle_from_a_loop(timeout)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {f'at {self._url}' if self._url else 'that is not running'}>"

    # What each kind of cluster has for itself. It all runs on the cluster's event loop.

    @abstractmethod
    async def _start(self, stack: AsyncExitStack) -> None: ...

    @abstractmethod
    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse: ...

    @abstractmethod
    def _kinds(self, *, afresh: bool) -> Collection[Kind]: ...

    @abstractmethod
    def _apply(self, kind: Kind, manifest: Json) -> Json: ...

    @abstractmethod
    def _delete(self, kind: Kind, key: str) -> None: ...

    @abstractmethod
    def _compact(self) -> None: ...

    @abstractmethod
    async def _settle(self, lagging: list[SharedInformer]) -> None:
        """It leaves in the list those that have not caught up yet."""

    def _guess_kind(self, manifest: Json) -> Kind | None:
        return None

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        async def call() -> T:
            return function(*arguments)

        return self._thread.run(call) if self._thread and not self._thread.is_current else function(*arguments)

    def _close_later(self, close: Callable[[], Awaitable[object]]) -> None:
        """With the cluster, or with its own event loop if that ends first."""

        async def guard() -> None:
            try:
                await asyncio.Future()
            finally:
                await close()

        self._guardians = [*(each for each in self._guardians if not each.done()), asyncio.Task(guard())]

    async def _settle_from_a_loop(self, timeout: float) -> None:
        if self._thread:
            await asyncio.to_thread(self._thread.run, self._settle_within, timeout)
        else:
            await self._settle_within(timeout)

    async def _settle_within(self, timeout: float) -> None:
        # A cache that is between two connections cannot be seen from the server's side, so look for it in the heap.
        found = [each for each in gc.get_referrers(SharedInformer) if type(each) is SharedInformer]
        # Another thread may still be making one.
        lagging = [each for each in found if getattr(each, "host", "") == self.url and not each.stopped]
        try:
            async with asyncio.timeout(timeout):
                await self._settle(lagging)
        except TimeoutError:
            resources = ", ".join(str(each.resource) for each in lagging)
            raise TimeoutError(f"not settled after {timeout:g} s: {resources}") from None

    def _apply_manifest(self, manifest: Json) -> Json:
        return self._apply(self._locate(manifest), manifest)

    def _delete_named(self, what: str | Json, name: str | None, namespace: str | None) -> None:
        if isinstance(what, str):
            kind = self._named(what)
            key = f"{namespace or 'default'}/{name}" if kind.namespaced and "/" not in str(name) else str(name)
        else:
            kind, key = self._locate(what), key_of(what)
        self._delete(kind, key)

    def _add_failure(self, verb: str, resource: str, status: int, times: float) -> None:
        name, slash, subresource = resource.partition("/")
        if slash and subresource not in _SUBRESOURCES:
            raise ValueError(f"the subresource must be one of {', '.join(_SUBRESOURCES)}, not {quoted(subresource)}")
        kind = self._named(name)
        failure = Failure(verb, kind.group, kind.plural + slash + subresource, status, times)
        if times > 0:
            self._front.failures.append(failure)
        else:
            sort = failure.verb, failure.group, failure.resource
            self._front.failures = [
                each for each in self._front.failures if (each.verb, each.group, each.resource) != sort
            ]

    def _locate(self, manifest: Json) -> Kind:
        """The manifest's kind. Fills in the default namespace, as kubectl does."""
        name, api_version, metadata = (manifest.get(key) for key in ("kind", "apiVersion", "metadata"))
        if not (isinstance(name, str) and isinstance(api_version, str) and isinstance(metadata, dict)):
            raise ObjectError("a manifest needs kind, apiVersion and metadata")
        if name.endswith("List") and "items" in manifest:
            raise ObjectError("expected one object, not a List; pass each of its items")
        group, _, version = api_version.rpartition("/")
        kind = self._find(lambda each: (each.group, each.name) == (group, name)) or self._guess_kind(manifest)
        if kind is None or version not in kind.versions:
            raise ObjectError(f"{type(self).__name__} does not serve {quoted(name)} in {quoted(api_version)}")
        metadata["namespace"] = (metadata.get("namespace") or "default") if kind.namespaced else None
        return kind

    def _named(self, text: str) -> Kind:
        name, _, group = text.lower().partition(".")
        group = re.sub(r"^v[0-9]+((alpha|beta)[0-9]+)?(\.|$)", "", group)  # deployments.v1.apps
        kind = self._find(
            lambda each: name in (each.plural, each.name.lower(), *each.short_names) and group in ("", each.group)
        )
        if kind is None:
            raise ObjectError(f"{type(self).__name__} does not serve {quoted(text)}")
        return kind

    def _find(self, test: Callable[[Kind], bool]) -> Kind | None:
        return next((kind for afresh in (False, True) for kind in self._kinds(afresh=afresh) if test(kind)), None)


def in_order(objects: Iterable[Any]) -> list[Json]:
    """The manifests, with definitions before the objects that may need them."""
    manifests = map(to_wire, objects_in([objects] if isinstance(objects, Mapping) else objects))
    return sorted(manifests, key=lambda each: each.get("kind") != "CustomResourceDefinition")


def _is_in_a_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
