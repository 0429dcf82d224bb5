"""What stands around every read: the lock, the check for staleness, and the clock."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

from labelcache._errors import StaleError
from labelcache._store.table import Table

if TYPE_CHECKING:
    from labelcache._metrics import QueryMeter

A = TypeVar("A")
T = TypeVar("T")


class Lease:
    """The right to answer, until a moment on the `perf_counter` clock. Reads check it, so no timer has to fire."""

    def __init__(self, expires: float = math.inf, why_not: Callable[[], str] = str) -> None:
        self.expires = expires
        self.why_not = why_not


class Guard:
    def __init__(self, table: Table, lease: Lease, meters: Mapping[str, QueryMeter] | None = None) -> None:
        self.table = table
        self.lease = lease
        self._meters = meters

    def check(self) -> None:
        if perf_counter() > self.lease.expires:
            raise StaleError(self.lease.why_not())

    def read(self, operation: str, answer: Callable[[Table, A], T], request: A, size_of: Callable[[T], int]) -> T:
        started = perf_counter()
        table = self.table
        size = None
        try:
            with table.lock:
                if started > self.lease.expires:
                    self.check()
                if table.pending:
                    table.settle()
                result = answer(table, request)
            size = size_of(result)
            return result
        finally:
            if self._meters is not None:
                self._meters[operation].observe(perf_counter() - started, size)
