"""An equal share of a resource's objects, cut as the API server's sharded list and watch cut it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from labelcache._errors import ScopeError, quoted

MAX_SHARDS = 10_000

_HASHES = 2**64
_FNV_OFFSET = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3


def fnv1a(text: str) -> int:
    state = _FNV_OFFSET
    for byte in text.encode():
        state = (state ^ byte) * _FNV_PRIME & 0xFFFFFFFFFFFFFFFF
    return state


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def of(cls, given: Any) -> Shard:
        if not isinstance(given, tuple | list) or [type(each) for each in given] != [int, int]:
            raise ScopeError(f"shard= takes two integers, (index, count), not {quoted(given)}")
        index, count = given
        if not 1 <= count <= MAX_SHARDS:
            raise ScopeError(f"in shard=(index, count), the count is from 1 to {MAX_SHARDS:,}")
        if not 0 <= index < count:
            raise ScopeError(f"in shard=(index, count), the index is from 0 to {count - 1}, since the count is {count}")
        return cls(index, count)

    def holds(self, uid: str) -> bool:
        start, stop = self._hashes
        return start <= fnv1a(uid) < stop

    @property
    def selector(self) -> str:
        """In the syntax of the server's `shardSelector`."""
        start, stop = self._hashes
        return f"shardRange(object.metadata.uid, '0x{start:016x}', '0x{stop:016x}')"

    @cached_property
    def _hashes(self) -> tuple[int, int]:
        return _HASHES * self.index // self.count, _HASHES * (self.index + 1) // self.count

    def __str__(self) -> str:
        return f"shard {self.index} of {self.count}"
