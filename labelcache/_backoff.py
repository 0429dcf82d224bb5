"""How long to wait before trying again."""

from __future__ import annotations

import random


class Backoff:
    """Doubles with each failure up to a ceiling. Jitter keeps the clients of a restarted server apart."""

    def __init__(self, ceiling: float, first: float = 0.2) -> None:
        self._first = self._next = min(first, ceiling)
        self._ceiling = ceiling

    def delay(self, at_least: float = 0) -> float:
        delay, self._next = self._next, min(self._next * 2, self._ceiling)
        return max(delay * random.uniform(0.5, 1), at_least * random.uniform(1, 1.2))

    def reset(self) -> None:
        self._next = self._first
