"""A FakeCluster's HTTP side."""

from __future__ import annotations

import asyncio
import uuid
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web

from labelcache._objects.resource import Resource
from labelcache.testing._request import Target
from labelcache.testing._state import Change, Json, Refusal, State, check_preconditions, merge_patch, not_modelled

_OPEN_LISTS = 64


class Server:
    def __init__(self) -> None:
        self._changed = asyncio.Event()
        self.state = State(self.wake)
        self.settling = 0  # while above zero, watches say how far they have got
        self._continuations: dict[str, tuple[list[Resource], int]] = {}

    def wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def compact(self) -> None:
        self.state.history.clear()
        self._continuations.clear()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            root, *parts = request.path.strip("/").split("/")
            if root not in ("api", "apis"):
                raise not_modelled("this path")
            parts = parts if root == "apis" else ["", *parts]
            if len(parts) <= 2:
                return _json(self._discovery(parts))
            target = Target(self.state, parts, request.query, request.headers.get("Accept", ""))
            if request.method != "GET":
                body = await request.content.read()
                return self._write(request.method, request.content_type, target, msgspec.json.decode(body or b"{}"))
            if target.name:
                return _json(target.present(self.state.get(target.kind, target.key)))
            if request.query.get("watch", "").lower() in ("true", "1"):
                return await self._watch(request, target)
            return _json(self._list(target))
        except Refusal as refusal:
            return _json(refusal.status, refusal.code)
        except ValueError:
            return _json(Refusal(400, "BadRequest", "a parameter or the body does not parse").status, 400)

    def _discovery(self, parts: list[str]) -> Json:
        versions: dict[str, dict[str, Json]] = {}
        for kind in self.state.kinds.values():
            for version in kind.versions:
                entry = {"groupVersion": kind.api_version(version), "version": version}
                versions.setdefault(kind.group, {})[version] = entry
        if parts == [""]:
            return {"kind": "APIVersions", "versions": ["v1"]}
        if not parts:
            groups = [(name, list(each.values())) for name, each in versions.items() if name]
            described = [{"name": name, "versions": each, "preferredVersion": each[0]} for name, each in groups]
            return {"kind": "APIGroupList", "apiVersion": "v1", "groups": described}
        if parts[-1] not in versions.get(parts[0], ()):
            raise Refusal(404, "NotFound", "FakeCluster does not serve this group and version")
        kinds = [kind for kind in self.state.kinds.values() if kind.group == parts[0] and parts[1] in kind.versions]
        resources = [entry for kind in kinds for entry in kind.discovery()]
        return {"kind": "APIResourceList", "groupVersion": kinds[0].api_version(parts[1]), "resources": resources}

    def _selected(self, target: Target) -> list[Resource]:
        return [each for _, each in sorted(self.state.objects[target.kind.resource].items()) if target.selects(each)]

    def _list(self, target: Target) -> Json:
        if target.query.get("resourceVersion", "") not in ("", "0"):
            raise not_modelled("a list at a resourceVersion")
        token = target.query.get("continue")
        if token and token not in self._continuations:
            raise Refusal(410, "Expired", "the continue token has expired")
        resources, version = self._continuations[token] if token else (self._selected(target), self.state.version)
        limit = int(target.query.get("limit", 0)) or len(resources)
        metadata = {"resourceVersion": str(version)}
        if resources[limit:]:
            metadata["continue"] = uuid.uuid4().hex
            self._continuations[metadata["continue"]] = resources[limit:], version
            if len(self._continuations) > _OPEN_LISTS:
                del self._continuations[next(iter(self._continuations))]
        return target.present_list(resources[:limit], metadata)

    def _write(self, method: str, content_type: str, target: Target, body: Any) -> web.Response:
        state, kind, status = self.state, target.kind, bool(target.subresource)
        if method == "POST" and not target.name:
            return _json(target.present(state.create(kind, target.locate(body))), 201)
        if method == "PATCH" and target.name:
            _check_is_merge_patch(content_type, body, custom=kind.custom)
            body = merge_patch(target.editable(state.get(kind, target.key)), body)
        if method in ("PUT", "PATCH") and target.name:
            return _json(target.present(state.update(kind, target.locate(body), status=status)))
        if method != "DELETE" or status:
            raise Refusal(405, "MethodNotAllowed", "the method is not allowed here")
        options = {**target.query, **body}
        if options.get("propagationPolicy", "Background") != "Background" or options.get("dryRun"):
            raise not_modelled("garbage collection or dry runs")
        if kind.name == "Namespace":
            raise not_modelled("the termination of a namespace")
        if not target.name:
            deleted = [state.delete(kind, each)[0] for each in self._selected(target)]
            return _json(target.present_list(deleted, {"resourceVersion": str(state.version)}))
        current = state.get(kind, target.key)
        check_preconditions(current, options.get("preconditions") or {})
        final, gone = state.delete(kind, current)
        if kind.delete_echoes or not gone:
            return _json(target.present(final))
        details = {"name": final.name, "kind": kind.plural, "uid": final.uid} | (
            {"group": kind.group} if kind.group else {}
        )
        return _json({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details})

    async def _watch(self, request: web.BaseRequest, target: Target) -> web.StreamResponse:
        state, loop = self.state, asyncio.get_running_loop()
        deadline = loop.time() + (int(target.query.get("timeoutSeconds", 0)) or 3600)
        bookmarks = target.query.get("allowWatchBookmarks", "").lower() in ("true", "1")
        seen = told = int(target.query.get("resourceVersion") or 0)
        events = [] if seen else [("ADDED", target.present(each)) for each in self._selected(target)]
        seen = seen or state.version
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        try:
            await response.prepare(request)
            while request.transport and not request.transport.is_closing():
                last = loop.time() >= deadline or state.kinds.get(target.kind.resource) != target.kind
                try:
                    events += [event for each in state.changes_after(seen) if (event := self._event(target, each))]
                    seen = max(seen, state.version)
                    if bookmarks and told < seen and (last or self.settling):
                        events.append(("BOOKMARK", target.envelope() | {"metadata": {"resourceVersion": str(seen)}}))
                        told = seen
                except Refusal as refusal:
                    events, last = [("ERROR", refusal.status)], True
                if events:
                    lines = [{"type": kind, "object": obj} for kind, obj in events]
                    await response.write(msgspec.json.Encoder().encode_lines(lines))
                    events = []
                elif not last:
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(deadline):
                            await self._changed.wait()
                if last:
                    break
        except ConnectionError:
            pass
        return response

    def _event(self, target: Target, change: Change) -> tuple[str, Json] | None:
        if change.kind.resource != target.kind.resource:
            return None
        if change.new is not None and target.selects(change.new):
            return "MODIFIED" if target.selects(change.old) else "ADDED", target.present(change.new)
        if change.old is not None and target.selects(change.old):
            return "DELETED", target.present(self.state.at_version(change.old, change.version))
        return None


def _check_is_merge_patch(content_type: str, patch: Any, *, custom: bool) -> None:
    """The generated clients send a strategic merge patch by default. Without lists or directives it is the same."""
    if content_type == "application/strategic-merge-patch+json":
        if custom:
            raise Refusal(415, "UnsupportedMediaType", "custom resources take no strategic merge patch")
        if _is_strategic(patch):
            raise not_modelled("a strategic merge of lists; pass _content_type='application/merge-patch+json'")
    elif content_type != "application/merge-patch+json":
        raise not_modelled("this kind of patch; pass _content_type='application/merge-patch+json'")


def _is_strategic(patch: Any) -> bool:
    if isinstance(patch, dict):
        return any(name.startswith("$") or _is_strategic(value) for name, value in patch.items())
    return isinstance(patch, list)


def _json(body: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")
