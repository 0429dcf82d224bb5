"""One caller's way into a table."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from labelcache._store.contents import Contents
from labelcache._store.query import Request
from labelcache._store.table import Table

R = TypeVar("R", bound=Request)
T = TypeVar("T")


class Access:
    """It is the owner of that caller's views, streams and indexes. An informer's also checks and times each read."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def read(self, operation: str, answer: Callable[[Contents, R], T], request: R, size_of: Callable[[T], int]) -> T:
        """`operation` and `size_of` are for the metrics."""
        return self.table.read(answer, request)
