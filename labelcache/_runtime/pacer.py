"""Keeps the predicates of `wait_for` from taking over the event loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from labelcache._clock import now

SHARE = 0.1  # of the time, for all of a cache's waits together; up to twice that where their costs differ widely

_ON_CREDIT = 0.02  # seconds of rest that a wait may owe and still check at once
_STILL_BUSY = 1.0  # seconds after its rest for which a wait counts as wanting its part


class _Busy(NamedTuple):
    cost: float  # of its latest check
    until: float


class Pacer:
    """Divides the share among the waits that are busy."""

    def __init__(self) -> None:
        self._busy: dict[int, _Busy] = {}
        self._total = 0.0
        self._recount_at = -math.inf

    def rest_after(self, wait: int, cost: float) -> float:
        """Long enough for an equal part, or for every busy wait to be checked once, whichever is shorter."""
        if now() > self._recount_at:
            self._recount_at = now() + _STILL_BUSY / 10
            self._busy = {each: busy for each, busy in self._busy.copy().items() if busy.until > now()}
            self._total = sum(busy.cost for busy in self._busy.copy().values())
        before = self._busy.get(wait)
        self._total += cost - (before.cost if before else 0)
        rest = min(cost * (len(self._busy) + (before is None)), self._total) / SHARE
        self._busy[wait] = _Busy(cost, now() + rest + _STILL_BUSY)
        return rest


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
        self._paid_at = max(self._paid_at, began) + self._pacer.rest_after(id(self), self._clock() - started)
