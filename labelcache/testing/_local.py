"""A real control plane, on loopback."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Collection, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote

import aiohttp
from aiohttp import web

from labelcache._errors import ObjectError, SyncError, quoted
from labelcache._objects.catalog import Kind
from labelcache._runtime.shared import SharedInformer
from labelcache.testing._cluster import Cluster, in_order
from labelcache.testing._control_plane import ControlPlane, find_program
from labelcache.testing._state import SERVER_OWNED, Json, Refusal, key_of

_HOP_BY_HOP = {"host", "connection", "content-length", "transfer-encoding"}
_MERGE, _APPLY = "application/merge-patch+json", "application/apply-patch+yaml"
_PATIENCE = 60


class LocalCluster(Cluster):
    """etcd, kube-apiserver and the garbage collector, from `KUBEBUILDER_ASSETS` or PATH. It has FakeCluster's members.

    >>> with LocalCluster(yaml.safe_load_all(manifests)) as cluster:
    ...     cluster.apply(site)
    """

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        super().__init__()
        self._manifests = in_order(objects)
        self._running: tuple[ControlPlane, aiohttp.ClientSession] | None = None
        self._served: dict[tuple[str, str], Kind] = {}
        self._compacted = 0

    async def _start(self, stack: AsyncExitStack) -> None:
        for name in ("etcd", "kube-apiserver", "kube-controller-manager"):
            find_program(name)
        plane = ControlPlane(stack.enter_context(TemporaryDirectory(prefix="labelcache-")))
        stack.callback(plane.stop)
        self._folder = plane.folder
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
        )
        self._running, self._served, self._compacted = (plane, await stack.enter_async_context(session)), {}, 0
        stack.callback(setattr, self, "_running", None)
        filling = asyncio.Task(asyncio.to_thread(self._fill, plane))
        try:
            await asyncio.shield(filling)
        finally:
            await asyncio.wait([filling])  # a thread cannot be cancelled, and would start what nobody stops
        self._tls = plane.tls_context()

    def _fill(self, plane: ControlPlane) -> None:
        plane.start()
        for manifest in self._manifests:
            self.apply(manifest)
        plane.start_controllers()

    @property
    def _plane(self) -> ControlPlane:
        if not self._running:
            raise SyncError(
                "the cluster is not running; use `with LocalCluster(...) as cluster`", reason="client_closed"
            )
        return self._running[0]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        assert self._running
        plane, session = self._running
        version = request.query.get("resourceVersion", "")
        if "watch" in request.query and version.isdecimal() and 0 < int(version) < self._compacted:
            expired = Refusal(410, "Expired", f"too old resource version: {version}").status
            return web.Response(
                text=json.dumps({"type": "ERROR", "object": expired}) + "\n", content_type="application/json"
            )
        headers = [(name, value) for name, value in request.headers.items() if name.lower() not in _HOP_BY_HOP]
        headers += [] if "Authorization" in request.headers else [("Authorization", f"Bearer {plane.admin_token}")]
        url, body = plane.url + request.raw_path, await request.content.read()
        response = web.StreamResponse(status=502)
        try:
            async with session.request(
                request.method, url, headers=headers, data=body or None, ssl=self._tls
            ) as answer:
                kept = [(name, value) for name, value in answer.headers.items() if name.lower() not in _HOP_BY_HOP]
                response = web.StreamResponse(status=answer.status, headers=kept)
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        except (aiohttp.ClientError, OSError):
            if request.transport:  # or a stream that broke would seem to have ended
                request.transport.abort()
        return response

    def _kinds(self, *, afresh: bool) -> Collection[Kind]:
        if afresh:
            groups = self._ask("GET", "/apis")["groups"]
            self._served = {}
            for api_version in ("v1", *(each["groupVersion"] for group in groups for each in group["versions"])):
                with suppress(ObjectError):  # an aggregated API that is down
                    self._learn(api_version)
        return self._served.values()

    def _learn(self, api_version: str) -> None:
        group, _, version = api_version.rpartition("/")
        entries = {each["name"]: each for each in self._ask("GET", _root_of(api_version))["resources"]}
        for plural, entry in entries.items():
            if "/" not in plural:
                short_names, has_status = tuple(entry.get("shortNames", ())), f"{plural}/status" in entries
                new = Kind(group, (), entry["kind"], plural, short_names, entry["namespaced"], has_status)
                kind = self._served.get((group, plural), new)
                self._served[group, plural] = replace(kind, versions=(*kind.versions, version))

    def _apply(self, kind: Kind, manifest: Json) -> Json:
        """With server-side apply, which leaves alone what others have set."""
        for name in (*SERVER_OWNED, "resourceVersion", "managedFields"):
            manifest["metadata"].pop(name, None)
        if namespace := manifest["metadata"]["namespace"]:
            with suppress(ObjectError):  # it is there already, or the next request says what is wrong with it
                self._ask("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        path = _path_of(kind, manifest["apiVersion"], key_of(manifest))
        options = "?fieldManager=labelcache-testing&force=true"
        stored = self._ask("PATCH", path + options, manifest, _APPLY)
        if kind.has_status and manifest.get("status") and kind.name != "CustomResourceDefinition":
            stored = self._ask("PATCH", f"{path}/status{options}", manifest, _APPLY)
        if kind.name == "CustomResourceDefinition":
            self._wait_until_served(stored["spec"])
        return stored

    def _wait_until_served(self, definition: Json) -> None:
        resource = definition["group"], definition["names"]["plural"]
        versions = {each["name"] for each in definition["versions"] if each["served"]}
        deadline = time.monotonic() + _PATIENCE
        while versions - {v for each in self._kinds(afresh=True) if each.resource == resource for v in each.versions}:
            if time.monotonic() > deadline:
                raise ObjectError(f"the server accepted the definition of {quoted(resource[1])}, but does not serve it")
            time.sleep(0.05)
        if "kube-controller-manager" in self._plane.processes:
            self._plane.start_controllers()

    def _delete(self, kind: Kind, key: str) -> None:
        path = _path_of(kind, kind.api_version(kind.versions[0]), key)
        self._ask("DELETE", path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        try:
            if kind.name not in ("Namespace", "CustomResourceDefinition"):  # which first delete what is in them
                self._ask("PATCH", path, {"metadata": {"finalizers": None}}, _MERGE)
        except ObjectError as error:
            if getattr(error.__cause__, "code", 0) != 404:
                raise

    def _compact(self) -> None:
        """The API server would go on serving its watch cache's history, so the watches are refused on the way."""
        self._compacted = int(self._ask("GET", "/api/v1/namespaces?limit=1")["metadata"]["resourceVersion"])

    async def _settle(self, lagging: list[SharedInformer]) -> None:
        async def wait_for(informer: SharedInformer) -> None:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(informer.catch_up(), informer.loop))
            lagging.remove(informer)

        await asyncio.gather(*map(wait_for, lagging.copy()))

    def _ask(self, method: str, path: str, body: Json | None = None, content_type: str = "") -> Json:
        try:
            answer: Json = json.loads(self._plane.fetch(self._plane.url + path, body, method, content_type))
        except HTTPError as error:
            with error:
                text = error.read().decode(errors="replace")
            raise ObjectError(json.loads(text).get("message", text) if text.startswith("{") else text) from error
        return answer


def _root_of(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _path_of(kind: Kind, api_version: str, key: str) -> str:
    namespace, _, name = key.rpartition("/")
    within = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{_root_of(api_version)}{within}/{kind.plural}/{quote(name, safe='')}"
