"""Decides whether the cache can answer a call, and keeps track of the writes that it must show first."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import msgspec

from labelcache._errors import LabelCacheError
from labelcache._kube.stream import SLICE
from labelcache._metrics import Metrics
from labelcache._objects.models import builder
from labelcache._objects.resource import Resource, as_model
from labelcache._runtime.background import Background
from labelcache._runtime.caller import Caller
from labelcache._runtime.factory import InformerFactory
from labelcache._runtime.shared import SharedInformer
from labelcache._runtime.wrap.call import Call
from labelcache._runtime.write import Write
from labelcache._selectors.fields import parse_fields
from labelcache._selectors.requirement import Key, Term, Terms
from labelcache._selectors.selector import terms_of
from labelcache._store.contents import Contents
from labelcache._store.query import Query, list_objects


class Found(NamedTuple):
    """What the server would have listed."""

    objects: list[Resource]
    envelope: dict[str, Any]
    is_custom: bool

    def slices(self, package: ModuleType, type_name: str) -> Iterator[Any]:
        """The answer in a client's own classes, again and again, each time with another slice of its items."""
        model = getattr(package, type_name, None)  # CustomObjectsApi gives dicts
        item_model = model and getattr(package, model.openapi_types["items"][len("list[") : -1])
        build = builder(item_model) if model else msgspec.json.decode
        empty: dict[str, Any] = self.envelope | {"items": []}
        answer: Any = builder(model)(msgspec.json.encode(empty)) if model else empty
        items = answer.items if model else answer["items"]
        for resource in self.objects:
            items.append(
                as_model(resource, item_model or dict, build, () if self.is_custom else ("kind", "apiVersion"))
            )
            if len(items) % SLICE == 0:
                yield answer
        yield answer


class Desk:
    """Its coroutines run on the cache's event loop."""

    def __init__(self, client: Any, factory: InformerFactory) -> None:
        self._client = client
        self._factory = factory
        self._metrics = Metrics(factory.options.registry, (factory.options.name,), dict)

    async def find(self, call: Call) -> Found | None:
        """None if the server must be asked."""
        for shared, terms in self._covering(call):
            if await shared.writes.catch_up_with_noted(terms) and (found := self._read(shared, call)):
                return found
        return None

    def find_from_a_thread(self, call: Call, background: Background) -> Found | None:
        """It goes through the cache's event loop only if there are writes to wait for."""
        self._factory.process.check()
        for shared, _ in self._covering(call):
            if shared.writes.has_noted:
                return background.run(self.find, call)
            if found := self._read(shared, call):
                return found
        return None

    async def note(self, call: Call, answer: Any) -> None:
        for shared in self._informers():
            # In any group, since both groups of events share their objects.
            if shared.resource.plural == ("pods" if call.plural == "bindings" else call.plural):
                try:
                    write = answer if isinstance(answer, Write) else Write.of(answer, shared.resource)
                except LabelCacheError:  # an eviction, a scale, a raw response or no answer at all
                    write = Write()
                shared.writes.note(replace(write, namespace=write.namespace or call.namespace))

    async def note_failure(self, call: Call, status: object, body: Any) -> None:
        """A refusal changed nothing, though a conflict shows that the cache is behind. Any other failure may have."""
        if status == 409:
            await self.note(call, Write.of_conflict(body))
        elif not (isinstance(status, int) and status // 100 == 4):
            await self.note(call, Write())

    def count(self, call: Call | None, source: str) -> None:
        if call:
            self._metrics.count("wrapped_calls", f"{call.plural}.{call.group}".rstrip("."), source)

    def _covering(self, call: Call) -> Iterator[tuple[SharedInformer, Terms]]:
        informers = self._informers()
        for shared in informers if call.query and informers and self._factory.login.is_for(self._client) else ():
            resource, terms = shared.resource, None
            if (resource.group, resource.version, resource.plural) == (call.group, call.version, call.plural):
                with suppress(LabelCacheError):  # a bad selector, which the server will refuse in its own way
                    terms = shared.table.read(_terms_if_covered, call.query or Query())
            if terms:
                yield shared, terms

    def _read(self, shared: SharedInformer, call: Call) -> Found | None:
        progress = shared.freshness.progress(call.namespace if shared.table.scope.namespaces else None)
        if progress.interrupted:
            return None
        caller = Caller(shared, self._factory.process, metered=self._factory.options.registry is not None)
        try:
            objects = caller.read("list", list_objects, call.query or Query(), len)
        except LabelCacheError:  # it is stale
            return None
        list_kind, is_custom = shared.list_form
        metadata = {"resourceVersion": progress.version} | ({"continue": ""} if is_custom else {})
        envelope = {"kind": list_kind, "apiVersion": shared.resource.api_version, "metadata": metadata}
        return Found(objects, envelope, is_custom)

    def _informers(self) -> list[SharedInformer]:
        """A shard never has all that the server would list."""
        factory = self._factory
        return [] if factory.process.is_parent else [each for each in factory.shared if not each.table.scope.shard]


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
