"""The reads that Store and Informer share."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from labelcache.errors import StaleError
from labelcache.objects.resource import Resource
from labelcache.selectors.fields import Fields
from labelcache.selectors.selector import SelectorLike
from labelcache.store import query
from labelcache.store.derived import Extractor
from labelcache.store.planner import Plan
from labelcache.store.table import Table

if TYPE_CHECKING:
    from labelcache.metrics import QueryMeter

A = TypeVar("A")
T = TypeVar("T")


class Lease:
    """The right to answer, until a moment on the `perf_counter` clock. Reads check it, so no timer has to fire."""

    def __init__(self, expires: float = math.inf, why_not: Callable[[], str] = str) -> None:
        self.expires = expires
        self.why_not = why_not


class Reader:
    """Reads do no I/O, are safe from any thread, and never see half of an update."""

    def __init__(self, table: Table, lease: Lease, meters: Mapping[str, QueryMeter] | None = None) -> None:
        self._table = table
        self._lease = lease
        self._meters = meters

    def list(
        self, selector: SelectorLike = "", *, namespace: str | None = None, fields: Fields = None, owner: Any = None
    ) -> builtins.list[Resource]:
        """The matching objects, in the server's order. The cost follows the smallest posting, not the cache.

        >>> pods.list("app=web,tier in (a,b),!canary", namespace="prod")
        """
        return self._read("list", query.list_objects, (selector, namespace, fields, owner), len)

    def count(
        self, selector: SelectorLike = "", *, namespace: str | None = None, fields: Fields = None, owner: Any = None
    ) -> int:
        """How many objects match, without fetching them."""
        return self._read("count", query.count, (selector, namespace, fields, owner), int)

    def count_by(
        self,
        label_key: str,
        selector: SelectorLike = "",
        *,
        namespace: str | None = None,
        fields: Fields = None,
        owner: Any = None,
    ) -> dict[str, int]:
        """How many matching objects have each value of a label. Those without the label are left out."""
        return self._read("count_by", query.count_by, (label_key, (selector, namespace, fields, owner)), len)

    def explain(
        self, selector: SelectorLike = "", *, namespace: str | None = None, fields: Fields = None, owner: Any = None
    ) -> Plan:
        """Run the query, and report each step's posting size and the rows left after it."""
        return self._read("explain", query.explain, (selector, namespace, fields, owner), lambda plan: plan.rows)

    def get(self, name_or_key: str, *, namespace: str | None = None) -> Resource | None:
        """The object with this name, or this `namespace/name` key; None if there is none. O(1)."""
        return self._read("get", query.get, (name_or_key, namespace), bool)

    def add_index(self, name: str, path_or_function: str | Extractor) -> None:
        """Index a path, or a function that gives a string, several or None. Query it as `fields={name: value}`. O(n).

        >>> pods.add_index("image", "spec.containers[*].image")
        """
        self._read("add_index", lambda table, _: table.add_index(name, path_or_function), None, bool)

    def __len__(self) -> int:
        return self._read("len", lambda table, _: len(table.rows), None, int)

    def __bool__(self) -> bool:
        return True

    def _read(self, operation: str, answer: Callable[[Table, A], T], request: A, size_of: Callable[[T], int]) -> T:
        started = perf_counter()
        table = self._table
        size = None
        try:
            with table.lock:
                if started > self._lease.expires:
                    raise StaleError(self._lease.why_not())
                if table.pending:
                    table.settle()
                result = answer(table, request)
            size = size_of(result)
            return result
        finally:
            if self._meters is not None:
                self._meters[operation].observe(perf_counter() - started, size)
