"""One call of a generated method, in the same terms whichever client it came through."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from labelcache._store.query import Query


class Call(NamedTuple):
    group: str
    version: str
    namespace: str
    plural: str
    is_write: bool
    query: Query | None  # set if it is a list that a cache could answer

    @classmethod
    def of(
        cls,
        method: str,
        template: str,
        parameters: Mapping[str, object] | None,
        query: Iterable[tuple[str, Any]] | None,
        headers: Mapping[str, object] | None,
        *,
        is_plain: bool,
    ) -> Call | None:
        """None if it is not about a resource. It `is_plain` if it wants only the decoded answer, as the usual user."""
        parameters = parameters or {}
        root, *parts = [str(parameters.get(name, part)) if name else part for part, name in _parts_of(template)]
        parts = ["", *parts] if root == "api" else parts
        if root not in ("api", "apis") or len(parts) < 3:
            return None
        group, version, *parts = parts
        namespace = ""
        if "/namespaces/{namespace}/" in template:
            _, namespace, *parts = parts
        arguments = {name: value for name, value in query or () if (name, value) != ("watch", False)}
        asked = None
        if (
            method == "GET"
            and is_plain
            and len(parts) == 1
            and all(name in ("labelSelector", "fieldSelector") and type(v) is str for name, v in arguments.items())
            and (headers or {}).keys() <= {"Accept", "Content-Type"}
            and (headers or {}).get("Accept", "application/json") == "application/json"
        ):
            asked = Query(arguments.get("labelSelector", ""), namespace, arguments.get("fieldSelector") or None)
        is_write = method in ("POST", "PUT", "PATCH", "DELETE") and "dryRun" not in arguments
        return cls(group, version, namespace, parts[0], is_write, asked)


@lru_cache(maxsize=256)
def _parts_of(template: str) -> list[tuple[str, str]]:
    """Each part of a path, and the name of the parameter that goes there, if one does."""
    return [
        (part, part[1:-1] if part.startswith("{") else "") for part in template.partition("#")[0].strip("/").split("/")
    ]
