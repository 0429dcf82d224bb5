"""The limits within which a reflector works."""

from __future__ import annotations

import math
from dataclasses import dataclass

GRACE = 3.0  # seconds that a watch may overrun, and that a probe may hold the next watch up


@dataclass(frozen=True)
class Policy:
    watch_timeout: float
    max_staleness: float
    relist_interval: float
    is_cached_by_server: bool = True  # otherwise watches come straight from etcd, and get no bookmarks

    @property
    def watch_seconds(self) -> int:
        """On a quiet resource the proof is up to two watches old. That leaves the time of a third for recovery."""
        return max(1, int(min(self.watch_timeout, self.max_staleness / 3)))

    @property
    def longest_backoff(self) -> float:
        return min(30, self.watch_seconds)

    @property
    def check_interval(self) -> float:
        """No watch is shorter than a second, so for a very tight bound the rounds have to overlap."""
        return (self.max_staleness - 1) / 2 if self.max_staleness < 3 else math.inf

    @property
    def most_checks(self) -> int:
        """At one time."""
        return 1 + int(2 / self.check_interval)

    @property
    def connections(self) -> int:
        """That a reflector has to itself."""
        return 1 + (self.most_checks if self.most_checks > 1 else 0)
