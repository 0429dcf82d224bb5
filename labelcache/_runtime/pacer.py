"""Keeps the predicates of `wait_for` from taking over the event loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from labelcache._clock import now

SHARE = 1 / 8  # of the time, for all of a cache's waits together

_ON_CREDIT = 0.02  # seconds of rest that a wait may owe and still check at once
_STILL_BUSY = 1.0  # seconds after its rest for which a wait counts as wanting its part


class Pacer:
    """Knows how many waits are busy, so that each can take an equal part of the share."""

    def __init__(self) -> None:
        self._busy_until: dict[int, float] = {}
        self._recount_at = -math.inf

    def busy(self, wait: int, until: float) -> int:
        """Returns how many are."""
        if now() > self._recount_at:
            self._recount_at = now() + _STILL_BUSY / 10
            self._busy_until = {each: end for each, end in self._busy_until.copy().items() if end > now()}
        self._busy_until[wait] = until + _STILL_BUSY
        return len(self._busy_until)


class Pace:
    """One wait's. After a check it owes a rest in proportion, which a cheap predicate pays off unnoticed."""

    def __init__(self, pacer: Pacer, clock: Callable[[], float]) -> None:
        self._pacer = pacer
        self._clock = clock
        self._paid_at = -math.inf

    @property
    def rested_at(self) -> float:
        return self._paid_at - _ON_CREDIT

    @contextmanager
    def charged(self) -> Iterator[None]:
        began, started = now(), self._clock()
        yield
        cost = self._clock() - started
        waits = self._pacer.busy(id(self), now())
        self._paid_at = max(self._paid_at, began) + cost * waits / SHARE
        self._pacer.busy(id(self), self._paid_at)
