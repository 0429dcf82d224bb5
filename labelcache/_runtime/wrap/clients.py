"""Stand-ins for each kind of ApiClient.

Every generated method ends in a call of its `api_client`, so one stand-in serves them all, and each method keeps its
own signature, checks and documentation. These only translate. `Call` and `Desk` decide.
"""

from __future__ import annotations

import asyncio
import copy
import json
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from labelcache._errors import ObjectError, ScopeError, StaleError, quoted
from labelcache._kube.borrowed import is_blocking, package_of
from labelcache._objects.resource import Resource, is_metadata_only
from labelcache._runtime.background import Background
from labelcache._runtime.factory import InformerFactory
from labelcache._runtime.wrap.call import Call
from labelcache._runtime.wrap.desk import Desk, Found
from labelcache._runtime.write import Write

Api = TypeVar("Api")


def wrap(api: Api, factory: InformerFactory, background: Background | None = None) -> Api:
    """`background` is that of a blocking cache."""
    client = getattr(api, "api_client", None)
    if isinstance(client, _StandIn):
        client = client.wrapped
    if not package_of(client):
        raise TypeError(f"wrap() takes a generated API, such as CoreV1Api(api_client), not {quoted(api)}")
    if is_blocking(client) != bool(background):
        other = "labelcache.Cache" if background else "labelcache.blocking.Cache"
        raise TypeError(f"an API of {package_of(client)} is wrapped by {other}")
    login = factory.login
    if login.host and not login.is_for(client):
        raise ScopeError(
            f"this API's client is for another server, or impersonates another user, than the cache on {login.host}"
        )
    wrapped: Any = copy.copy(api)
    stand_in = _Blocking if background else _Aio if hasattr(client, "param_serialize") else _Asyncio
    wrapped.api_client = stand_in(client, Desk(client, factory), background)
    if hasattr(client, "param_serialize"):
        _adapt_methods(wrapped)
    return wrapped  # type: ignore[no-any-return]


class _StandIn:
    def __init__(self, wrapped: Any, desk: Desk, background: Background | None) -> None:
        self.wrapped = wrapped
        self._desk = desk
        self._background = background
        self._package = import_module(package_of(wrapped))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("wrapped"), name)


class _Asyncio(_StandIn):
    """For kubernetes-asyncio."""

    def call_api(
        self, path: str, method: str, parameters: Any = None, query: Any = None, headers: Any = None, **options: Any
    ) -> Any:
        call = Call.of(method, path, parameters, query, headers, is_plain=_is_plain(options))
        options["body"] = _as_body(options.get("body"), method)
        ask_server = partial(self.wrapped.call_api, path, method, parameters, query, headers, **options)
        if call and call.query:
            return self._list(call, options["response_types_map"][200], ask_server)
        self._desk.count(call, "server")
        return (
            self._write(call, ask_server) if call and call.is_write and not options.get("async_req") else ask_server()
        )

    async def _list(self, call: Call, type_name: str, ask_server: Callable[[], Awaitable[Any]]) -> Any:
        answer = await _built_in_slices(await self._desk.find(call), self._package, type_name)
        self._desk.count(call, "server" if answer is None else "cache")
        return await ask_server() if answer is None else answer

    async def _write(self, call: Call, ask_server: Callable[[], Awaitable[Any]]) -> Any:
        try:
            answer = await ask_server()
        except BaseException as error:
            await self._desk.note_failure(call, getattr(error, "status", None), getattr(error, "body", None))
            raise
        await self._desk.note(call, answer[0] if isinstance(answer, tuple) else answer)
        return answer


class _Blocking(_StandIn):
    """For the official client. In its newer versions, a method hands its request over in two steps."""

    def call_api(
        self, path: str, method: str, parameters: Any = None, query: Any = None, headers: Any = None, **options: Any
    ) -> Any:
        call = Call.of(method, path, parameters, query, headers, is_plain=_is_plain(options))
        options["body"] = _as_body(options.get("body"), method)
        ask_server = partial(self.wrapped.call_api, path, method, parameters, query, headers, **options)
        type_name = options.get("response_type") or options.get("response_types_map", {}).get(200)
        return self._serve(call, type_name, ask_server, is_deferred=options.get("async_req"))

    def param_serialize(self, **request: Any) -> dict[str, Any]:
        return request  # the client's own would refresh its token, which an answer from the cache does not need

    def _call_with_legacy_options(
        self, request: dict[str, Any], types: Any, async_req: Any, preload: Any, timeout: Any, data_only: Any
    ) -> Any:
        def ask_server() -> Any:
            serialized = self.wrapped.param_serialize(**request)
            return self.wrapped._call_with_legacy_options(serialized, types, async_req, preload, timeout, data_only)

        call = _call_in(request, is_plain=bool(preload and data_only and not async_req))
        return self._serve(call, types.get("200"), ask_server, is_deferred=async_req)

    def _serve(self, call: Call | None, type_name: str, ask_server: Callable[[], Any], *, is_deferred: Any) -> Any:
        assert self._background
        with suppress(ObjectError, StaleError):  # the client may be able to decode it; the cache is closed
            if call and call.query and (found := self._desk.find_from_a_thread(call, self._background)):
                *_, answer = found.slices(self._package, type_name)
                self._desk.count(call, "cache")
                return answer
        self._desk.count(call, "server")
        if not (call and call.is_write) or is_deferred:
            return ask_server()
        try:
            answer = ask_server()
        except BaseException as error:
            self._at_desk(self._desk.note_failure, call, getattr(error, "status", None), getattr(error, "body", None))
            raise
        self._at_desk(self._desk.note, call, answer[0] if isinstance(answer, tuple) else answer)
        return answer

    def _at_desk(self, job: Callable[..., Coroutine[Any, Any, Any]], *arguments: Any) -> Any:
        assert self._background
        with suppress(StaleError):  # the cache is closed
            return self._background.run(job, *arguments)


class _Answered(NamedTuple):
    """In place of a response."""

    data: Any

    async def read(self) -> None:
        pass


class _Aio(_StandIn):
    """For `kubernetes.aio`, whose methods take three steps, and name the answer's type only in the last."""

    may_answer = True

    async def param_serialize(self, **request: Any) -> tuple[dict[str, Any]]:
        return (request,)

    async def call_api(self, request: dict[str, Any], **options: Any) -> Any:
        call = _call_in(request, is_plain=self.may_answer)
        if call and call.query and (found := await self._desk.find(call)):
            is_typed = "{plural}" not in request["resource_path"]
            type_name = _list_model(self._package, found) if is_typed else "object"
            if type_name and (answer := await _built_in_slices(found, self._package, type_name)) is not None:
                self._desk.count(call, "cache")
                return _Answered(answer)
        self._desk.count(call, "server")
        serialized = await self.wrapped.param_serialize(**request)
        if not (call and call.is_write):
            return await self.wrapped.call_api(*serialized, **options)
        try:
            response = await self.wrapped.call_api(*serialized, **options)
            body = await response.read()
            answer = json.loads(body) if response.status // 100 == 2 else None
        except BaseException:
            await self._desk.note(call, Write())
            raise
        await (self._desk.note(call, answer) if answer else self._desk.note_failure(call, response.status, body))
        return response

    def response_deserialize(self, response_data: Any, **options: Any) -> Any:
        if isinstance(response_data, _Answered):
            return response_data
        return self.wrapped.response_deserialize(response_data=response_data, **options)


def _list_model(package: Any, found: Found) -> str:
    """V1PodList, or CoreV1EventList where two groups have the kind."""
    group, _, version = found.envelope["apiVersion"].rpartition("/")
    name = version.capitalize() + found.envelope["kind"]
    candidates = (group.partition(".")[0] or "core").capitalize() + name, name
    return next((each for each in candidates if hasattr(package, each)), "")


async def _built_in_slices(found: Found | None, package: Any, type_name: str) -> Any:
    """None if the server must be asked. A client may be able to decode what we cannot."""
    answer = None
    try:
        for more in found.slices(package, type_name) if found else ():
            if answer is not None:
                await asyncio.sleep(0)
            answer = more
    except ObjectError:
        return None
    return answer


def _is_plain(options: dict[str, Any]) -> bool:
    wants_only_data = options.get("_preload_content", True) and options.get("_return_http_data_only")
    return bool(wants_only_data) and not options.get("_request_auth") and not options.get("async_req")


def _call_in(request: dict[str, Any], *, is_plain: bool) -> Call | None:
    parts = (request.get(name) for name in ("path_params", "query_params", "header_params"))
    is_plain = is_plain and not request.get("_request_auth")
    return Call.of(request["method"], request["resource_path"], *parts, is_plain=is_plain)


def _as_body(body: Any, method: str) -> Any:
    if not isinstance(body, Resource):
        return body
    if is_metadata_only(body) and method != "PATCH":
        raise ScopeError(f"{quoted(body.key, 320)} is only metadata, so writing it would erase the rest; patch it")
    return body.to_dict()


def _adapt_methods(api: Any) -> None:
    """The newer generated methods check a body before their client sees it, and do not tell it what they return."""

    def write(method: Callable[..., Any], verb: str, *arguments: Any, **options: Any) -> Any:
        options |= {"body": _as_body(options["body"], verb)} if "body" in options else {}
        return method(*(_as_body(each, verb) for each in arguments), **options)

    plain = copy.copy(api)
    writes, raw_lists = _methods_of(api.__class__)
    for name in writes:
        verb = "PATCH" if name.startswith("patch_") else "PUT"
        setattr(api, name, partial(write, getattr(type(api), name).__get__(plain), verb))
    if isinstance(api.api_client, _Aio):
        raw = copy.copy(plain)
        raw.api_client = copy.copy(api.api_client)
        raw.api_client.may_answer = False
        for name in raw_lists:
            setattr(api, name, getattr(type(api), name).__get__(raw))


@cache
def _methods_of(api_class: type) -> tuple[list[str], list[str]]:
    names = dir(api_class)
    writes = [name for name in names if name.startswith(("create_", "replace_", "patch_"))]
    endings = "_with_http_info", "_without_preload_content"
    return writes, [name for name in names if name.startswith("list_") and name.endswith(endings)]
