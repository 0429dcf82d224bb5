"""A copy of a generated API whose methods go through a stand-in for its client.

Each method keeps its own signature, checks and documentation. The copy's `api_client` is the real one, so whatever
else uses that, such as `stream` for exec, works as before.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from labelcache._errors import ScopeError, quoted
from labelcache._kube.borrowed import is_blocking, package_of
from labelcache._objects.resource import Resource, is_metadata_only
from labelcache._runtime.background import Background
from labelcache._runtime.factory import InformerFactory
from labelcache._runtime.wrap.clients import stand_in_for
from labelcache._runtime.wrap.desk import Desk

Api = TypeVar("Api")

_WRITES = ("create_", "replace_", "patch_")
_ROUTED = (*_WRITES, "delete_", "list_", "read_", "get_")
_RAW = ("_with_http_info", "_without_preload_content")


def wrap(api: Api, factory: InformerFactory, background: Background | None = None) -> Api:
    """`background` is that of a blocking cache."""
    client = getattr(api, "api_client", None)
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
    methods, desk = _methods_of(cast(Any, type(api)), package_of(client)), Desk(client, factory)
    wrapped, plain, raw = (copy.copy(api) for _ in range(3))
    for hidden in (plain, raw):  # what the methods run on
        attributes = {name: value for name, value in vars(api).items() if name not in methods}
        stand_in = stand_in_for(client, desk, background, may_answer=hidden is plain)
        hidden.__dict__ = attributes | {"api_client": stand_in}
    vars(wrapped).update({name: each.__get__(raw if name.endswith(_RAW) else plain) for name, each in methods.items()})
    return wrapped


@cache
def _methods_of(api_class: Any, package: str) -> dict[str, Any]:
    """Those that were generated. A subclass's own are left as they are."""
    generated = [each for each in api_class.__mro__ if each.__module__.startswith(f"{package}.")]
    methods = {name: getattr(api_class, name) for each in generated for name in vars(each) if name.startswith(_ROUTED)}
    return {name: _taking_a_resource(each) if name.startswith(_WRITES) else each for name, each in methods.items()}


def _taking_a_resource(method: Callable[..., Any]) -> Callable[..., Any]:
    def as_body(value: Any) -> Any:
        if not isinstance(value, Resource):
            return value
        if is_metadata_only(value) and not method.__name__.startswith("patch_"):
            raise ScopeError(f"{quoted(value.key, 320)} is only metadata, so writing it would erase the rest; patch it")
        return value.to_dict()

    @wraps(method)
    def write(*arguments: Any, **options: Any) -> Any:
        return method(*map(as_body, arguments), **{name: as_body(value) for name, value in options.items()})

    return write
