"""Answers a generated API class's list calls from the cache.

Every generated method ends in `api_client.call_api(...)`, so one stand-in for the client serves them all, and each
method keeps its own signature, checks and documentation.
"""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from kubernetes_asyncio import client as generated

from labelcache._errors import LabelCacheError, ScopeError, quoted
from labelcache._kube.stream import SLICE
from labelcache._kube.transport import Transport
from labelcache._metrics import Metrics
from labelcache._objects.models import builder
from labelcache._objects.resource import Resource
from labelcache._runtime.unseen import UnseenWrites
from labelcache._runtime.watch import Watch
from labelcache._runtime.writes import Write
from labelcache._selectors.fields import parse_fields
from labelcache._selectors.requirement import Requirement, Term
from labelcache._store.query import Query, compile_query, list_objects

Api = TypeVar("Api")

_unseen_writes: WeakKeyDictionary[Watch, UnseenWrites] = WeakKeyDictionary()  # shared by all wrappers


class _Route(NamedTuple):
    group: str
    version: str
    namespace: str
    plural: str
    is_collection: bool

    @classmethod
    def of(cls, template: str, parameters: Mapping[str, object]) -> _Route | None:
        root, *parts = (
            str(parameters.get(part[1:-1], part)) for part in template.partition("#")[0].strip("/").split("/")
        )
        parts = ["", *parts] if root == "api" else parts
        if root not in ("api", "apis") or len(parts) < 3:
            return None
        group, version, *parts = parts
        namespace = ""
        if "/namespaces/{namespace}/" in template:
            _, namespace, *parts = parts
        return cls(group, version, namespace, parts[0], len(parts) == 1)


def wrap(api: Api, transport: Transport, watches: list[Watch], metrics: Metrics) -> Api:
    client = getattr(api, "api_client", None)
    if isinstance(client, _CachingClient):
        client = client.wrapped
    if not isinstance(client, generated.ApiClient):
        raise TypeError(f"wrap() takes a kubernetes_asyncio API, such as CoreV1Api(api_client), not {quoted(api)}")
    if transport.host and not transport.is_for(client):
        raise ScopeError(
            f"this API's client is for another server, or impersonates another user, than the cache on {transport.host}"
        )
    wrapped: Any = copy.copy(api)
    wrapped.api_client = _CachingClient(client, transport, watches, metrics)
    return wrapped  # type: ignore[no-any-return]


class _CachingClient:
    def __init__(self, wrapped: Any, transport: Transport, watches: list[Watch], metrics: Metrics) -> None:
        self.wrapped = wrapped
        self._transport = transport
        self._watches = watches
        self._metrics = metrics

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("wrapped"), name)

    def call_api(
        self, path: str, method: str, parameters: Any = None, query: Any = None, headers: Any = None, **options: Any
    ) -> Any:
        def ask_server() -> Any:
            if route:
                self._count(route, "server")
            return self.wrapped.call_api(path, method, parameters, query, headers, **options)

        route = _Route.of(path, parameters or {})
        arguments = {name: value for name, value in query or () if (name, value) != ("watch", False)}
        if not route or options.get("async_req") or "dryRun" in arguments:
            return ask_server()
        if method in ("POST", "PUT", "PATCH", "DELETE"):
            return self._write(route, ask_server)
        if (
            route.is_collection
            and all(name in ("labelSelector", "fieldSelector") and type(v) is str for name, v in arguments.items())
            and (headers or {}).keys() <= {"Accept", "Content-Type"}
            and options.get("_preload_content", True)
            and options.get("_return_http_data_only")
            and not options.get("_request_auth")
        ):
            asked = arguments.get("labelSelector", ""), route.namespace, arguments.get("fieldSelector") or None, None
            return self._list(route, asked, options["response_types_map"][200], ask_server)
        return ask_server()

    async def _list(self, route: _Route, query: Query, type_name: str, ask_server: Callable[[], Awaitable[Any]]) -> Any:
        for watch in self._watches.copy() if self._transport.is_for(self.wrapped) else ():
            resource = watch.resource
            if (resource.group, resource.version, resource.plural) != (route.group, route.version, route.plural):
                continue
            try:
                if not _covers(watch, query) or not await _unseen(watch).are_seen(watch):
                    continue
                found = watch.new_guard().read("list", list_objects, query, len)
            except LabelCacheError:  # stale, or a bad selector, which the server will refuse in its own way
                continue
            self._count(route, "cache")
            return await _as_the_server_would(found, watch, route.namespace, type_name)
        return await ask_server()

    async def _write(self, route: _Route, ask_server: Callable[[], Awaitable[Any]]) -> Any:
        try:
            answer = await ask_server()
        except BaseException as error:
            # A refusal changed nothing, though a conflict shows that the cache is behind. Any other failure may have.
            if not (
                isinstance(error, generated.ApiException) and (error.status or 0) // 100 == 4 and error.status != 409
            ):
                self._note(route, None)
            raise
        self._note(route, answer[0] if isinstance(answer, tuple) else answer)
        return answer

    def _note(self, route: _Route, answer: Any) -> None:
        for watch in self._watches:
            # In any group, since both groups of events share their objects.
            if watch.resource.plural == ("pods" if route.plural == "bindings" else route.plural):
                try:
                    write = Write.of(answer, watch.resource)
                except LabelCacheError:  # an eviction, a scale, a raw response or no answer at all
                    write = Write()
                _unseen(watch).note(watch, replace(write, namespace=write.namespace or route.namespace))

    def _count(self, route: _Route, source: str) -> None:
        self._metrics.count("wrapped_calls", f"{route.plural}.{route.group}".rstrip("."), source)


def _unseen(watch: Watch) -> UnseenWrites:
    return _unseen_writes.get(watch) or _unseen_writes.setdefault(watch, UnseenWrites())


def _covers(watch: Watch, query: Query) -> bool:
    """Whether the watch holds, whole, every object that the server would give."""
    table = watch.table
    _, namespace, fields, _ = query
    if watch.spec.metadata_only or (watch.spec.namespaces and not namespace):
        return False
    if any(each.broke_at for each in watch.reflectors):
        return False
    if any(name not in table.scope.fields for name, _, _ in parse_fields(fields)):
        return False
    (term,), (scope,) = compile_query(table, query), watch.selector._terms
    return all(_implies(term, needed) for needed in scope)


def _implies(term: Term, needed: Requirement) -> bool:
    return needed in term or any(
        each.key == needed.key
        and not each.negated
        and isinstance(each.values, frozenset)
        and all(needed.holds((value,)) for value in each.values)
        for each in term
    )


async def _as_the_server_would(found: list[Resource], watch: Watch, namespace: str, type_name: str) -> Any:
    reflector = next(each for each in watch.reflectors if each.collection.namespace in (None, namespace))
    list_kind, custom = reflector.collection.list_kind, reflector.collection.is_custom
    metadata = {"resourceVersion": reflector.version} | ({"continue": ""} if custom else {})
    envelope = {"kind": list_kind, "apiVersion": watch.resource.api_version, "metadata": metadata}
    model = getattr(generated, type_name, None)  # CustomObjectsApi gives dicts
    build = builder(getattr(generated, model.openapi_types["items"][len("list[") : -1])) if model else None
    items = []
    for number, resource in enumerate(found, 1):
        item = resource.to_dict()
        if not custom:
            del item["kind"], item["apiVersion"]
        items.append(build(item) if build else item)
        if number % SLICE == 0:
            await asyncio.sleep(0)
    if not model:
        return envelope | {"items": items}
    answer = builder(model)(envelope)
    answer.items = items
    return answer
