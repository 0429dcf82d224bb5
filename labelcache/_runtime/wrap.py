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

from kubernetes_asyncio import client as generated

from labelcache._errors import LabelCacheError, ScopeError, quoted
from labelcache._kube.stream import SLICE
from labelcache._metrics import Metrics
from labelcache._objects.models import builder
from labelcache._objects.resource import Resource
from labelcache._runtime.caller import Caller
from labelcache._runtime.factory import InformerFactory
from labelcache._runtime.shared import SharedInformer
from labelcache._runtime.write import Write
from labelcache._selectors.fields import parse_fields
from labelcache._selectors.requirement import Key, Term, Terms
from labelcache._selectors.selector import terms_of
from labelcache._store.contents import Contents
from labelcache._store.query import Query, list_objects

Api = TypeVar("Api")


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


def wrap(api: Api, factory: InformerFactory) -> Api:
    client = getattr(api, "api_client", None)
    if isinstance(client, _CachingClient):
        client = client.wrapped
    if not isinstance(client, generated.ApiClient):
        raise TypeError(f"wrap() takes a kubernetes_asyncio API, such as CoreV1Api(api_client), not {quoted(api)}")
    login = factory.login
    if login.host and not login.is_for(client):
        raise ScopeError(
            f"this API's client is for another server, or impersonates another user, than the cache on {login.host}"
        )
    wrapped: Any = copy.copy(api)
    wrapped.api_client = _CachingClient(client, factory)
    return wrapped  # type: ignore[no-any-return]


class _CachingClient:
    def __init__(self, wrapped: Any, factory: InformerFactory) -> None:
        self.wrapped = wrapped
        self._factory = factory
        self._metrics = Metrics(factory.options.registry, (factory.options.name,), dict)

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
            asked = Query(arguments.get("labelSelector", ""), route.namespace, arguments.get("fieldSelector") or None)
            return self._list(route, asked, options["response_types_map"][200], ask_server)
        return ask_server()

    async def _list(self, route: _Route, query: Query, type_name: str, ask_server: Callable[[], Awaitable[Any]]) -> Any:
        for shared in self._informers() if self._factory.login.is_for(self.wrapped) else ():
            resource = shared.resource
            if (resource.group, resource.version, resource.plural) != (route.group, route.version, route.plural):
                continue
            try:
                terms = shared.table.read(_terms_if_covered, query)
                if not terms or not await shared.writes.catch_up_with_noted(terms):
                    continue
                progress = shared.freshness.progress(route.namespace if shared.table.scope.namespaces else None)
                if progress.interrupted:
                    continue
                caller = Caller(shared, self._factory.process, metered=self._factory.options.registry is not None)
                found = caller.read("list", list_objects, query, len)
                answer = await _as_the_server_would(found, shared, progress.version, type_name)
            except LabelCacheError:  # stale, undecodable, or a bad selector, which the server refuses in its own way
                continue
            self._count(route, "cache")
            return answer
        return await ask_server()

    async def _write(self, route: _Route, ask_server: Callable[[], Awaitable[Any]]) -> Any:
        try:
            answer = await ask_server()
        except BaseException as error:
            # A refusal changed nothing, though a conflict shows that the cache is behind. Any other failure may have.
            if not isinstance(error, generated.ApiException) or (error.status or 0) // 100 != 4:
                self._note(route, Write())
            elif error.status == 409:
                self._note(route, Write.of_conflict(error.body))
            raise
        self._note(route, answer[0] if isinstance(answer, tuple) else answer)
        return answer

    def _note(self, route: _Route, answer: Any) -> None:
        for shared in self._informers():
            # In any group, since both groups of events share their objects.
            if shared.resource.plural == ("pods" if route.plural == "bindings" else route.plural):
                try:
                    write = answer if isinstance(answer, Write) else Write.of(answer, shared.resource)
                except LabelCacheError:  # an eviction, a scale, a raw response or no answer at all
                    write = Write()
                shared.writes.note(replace(write, namespace=write.namespace or route.namespace))

    def _informers(self) -> list[SharedInformer]:
        return [] if self._factory.process.is_parent else self._factory.shared

    def _count(self, route: _Route, source: str) -> None:
        self._metrics.count("wrapped_calls", f"{route.plural}.{route.group}".rstrip("."), source)


def _terms_if_covered(contents: Contents, query: Query) -> Terms | None:
    """The query's requirements, if the table holds, whole, every object that the server would give for it."""
    scope = contents.scope
    if scope.metadata_only or (scope.namespaces and not query.namespace):
        return None
    if any(name not in scope.fields for name, _, _ in parse_fields(query.fields)):
        return None
    (asked,), (covered,) = query.terms(contents), terms_of(scope.selector)
    return (asked,) if not covered or _implies(asked, covered) else None


def _implies(asked: Term, covered: Term) -> bool:
    allowed: dict[Key, frozenset[str]] = {}
    for each in asked:
        if isinstance(each.values, frozenset) and not each.negated:
            allowed[each.key] = allowed.get(each.key, each.values) & each.values
    return all(
        needed.key in allowed and all(needed.holds((value,)) for value in allowed[needed.key])
        for needed in set(covered) - set(asked)
    )


async def _as_the_server_would(found: list[Resource], shared: SharedInformer, version: str, type_name: str) -> Any:
    list_kind, custom = shared.list_form
    metadata = {"resourceVersion": version} | ({"continue": ""} if custom else {})
    envelope = {"kind": list_kind, "apiVersion": shared.resource.api_version, "metadata": metadata}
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
