"""Where a test cluster's requests come in. It lists them, fails the chosen ones, and cuts watches."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import web

from labelcache.testing._state import Refusal

VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")

_WRITES = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_REASONS = {422: "Invalid", 500: "InternalError", 504: "Timeout"}  # the rest are HTTP's own names


class Request(NamedTuple):
    """One request about a resource, in RBAC's words. `resource` is a plural, with any subresource: `pods/status`."""

    verb: str
    resource: str
    namespace: str | None
    name: str | None


@dataclass
class Failure:
    verb: str
    group: str
    resource: str
    status: int
    times: float


class Front:
    def __init__(self, backend: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        self.requests: list[Request] = []
        self.failures: list[Failure] = []
        self._backend = backend
        self._watches: set[asyncio.Transport | None] = set()

    def disconnect(self) -> None:
        while self._watches:
            if (transport := self._watches.pop()) and not transport.is_closing():
                # Or a child that the test has forked would keep it open. uvloop allows this only on a copy.
                with suppress(OSError), transport.get_extra_info("socket").dup() as copy:
                    copy.shutdown(socket.SHUT_RDWR)
                transport.abort()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        group, asked = _parse(request)
        if asked is None:
            return await self._backend(request)
        self.requests.append(asked)
        for failure in self.failures:
            if failure.verb in ("*", asked.verb) and (failure.group, failure.resource) == (group, asked.resource):
                failure.times -= 1
                self.failures = [each for each in self.failures if each.times > 0]
                return _failed(failure.status, asked)
        connection = request.transport
        try:
            self._watches.update([connection] if asked.verb == "watch" else [])
            return await self._backend(request)
        finally:
            self._watches.discard(connection)


def _parse(request: web.BaseRequest) -> tuple[str, Request | None]:
    root, *parts = request.path.strip("/").split("/")
    parts = ["", *parts] if root == "api" else parts
    if root not in ("api", "apis") or len(parts) < 3:
        return "", None
    group, _, *parts = parts
    namespace = None
    if len(parts) > 2 and parts[0] == "namespaces" and parts[2] not in ("status", "finalize"):
        _, namespace, *parts = parts
    name = parts[1] if len(parts) > 1 else None
    is_watch = request.query.get("watch", "").lower() in ("true", "1")
    verb = _WRITES.get(request.method) or ("get" if name else "watch" if is_watch else "list")
    verb = "deletecollection" if verb == "delete" and not name else verb
    return group, Request(verb, "/".join([parts[0], *parts[2:3]]), namespace, name)


def _failed(status: int, asked: Request) -> web.Response:
    reason = _REASONS.get(status) or HTTPStatus(status).phrase.replace(" ", "")
    reason = "AlreadyExists" if (status, asked.verb) == (409, "create") else reason
    return web.json_response(Refusal(status, reason, "the test asked for this request to fail").status, status=status)
