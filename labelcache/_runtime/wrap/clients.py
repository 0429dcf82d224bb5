"""Stand-ins for each kind of ApiClient.

Every generated method ends in a call of its `api_client`, so one stand-in serves them all. These only translate.
`Call` and `Desk` decide.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from labelcache._errors import ObjectError, StaleError
from labelcache._kube.borrowed import package_of
from labelcache._runtime.background import Background
from labelcache._runtime.wrap.call import Call
from labelcache._runtime.wrap.desk import Desk, Found
from labelcache._runtime.write import Write


def stand_in_for(client: Any, desk: Desk, background: Background | None, *, may_answer: bool) -> object:
    stand_in = _Blocking if background else _Aio if hasattr(client, "param_serialize") else _Asyncio
    return stand_in(client, desk, background, may_answer)


class _StandIn:
    def __init__(self, wrapped: Any, desk: Desk, background: Background | None, may_answer: bool) -> None:
        self.wrapped = wrapped
        self._desk = desk
        self._background = background
        self._may_answer = may_answer
        self._package = import_module(package_of(wrapped))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("wrapped"), name)


class _Asyncio(_StandIn):
    """For kubernetes-asyncio."""

    def call_api(
        self, path: str, method: str, parameters: Any = None, query: Any = None, headers: Any = None, **options: Any
    ) -> Any:
        call = Call.of(method, path, parameters, query, headers, is_plain=self._may_answer and _is_plain(options))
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
        call = Call.of(method, path, parameters, query, headers, is_plain=self._may_answer and _is_plain(options))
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

        call = _call_in(request, is_plain=bool(self._may_answer and preload and data_only and not async_req))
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

    async def param_serialize(self, **request: Any) -> tuple[dict[str, Any]]:
        return (request,)

    async def call_api(self, request: dict[str, Any], **options: Any) -> Any:
        call = _call_in(request, is_plain=self._may_answer)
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
