"""Three decisions that SyncState hands on: when to list, when to check, and when to tell. No I/O here either."""

from __future__ import annotations

import math

from labelcache._backoff import Backoff
from labelcache._kube.faults import Fault
from labelcache._kube.policy import GRACE, Policy


class CatchUp:
    """After trouble, a watch gets as long to catch up as a list would take."""

    def __init__(self, policy: Policy, *, troubled: bool) -> None:
        self._policy = policy
        # After trouble a watch is short, so that its proof comes soon.
        self.watch_seconds = 1 if troubled else policy.watch_seconds
        self._behind_since: float | None = None
        self._list_seconds = 0.0
        self._list_after = -math.inf
        self._rest = 0.0  # between lists that have not cured the watch

    def went_well(self) -> None:
        self.watch_seconds = self._policy.watch_seconds
        self._behind_since = None
        self._rest = 0.0

    def went_badly(self, fault: Fault, seconds: int) -> None:
        """A large object on a slow link may need a longer watch than the one that has just failed."""
        was_too_short = fault.reason == "behind" and seconds < self._policy.watch_seconds
        self.watch_seconds = min(max(1, 2 * seconds), self._policy.watch_seconds) if was_too_short else 1

    def start_over(self) -> None:
        self._behind_since = None

    def is_time_to_list(self, now: float) -> bool:
        """Asked each time that a watch gets through to the server and yet gives no proof."""
        if self._behind_since is None:
            self._behind_since = now
        return now - self._behind_since >= max(GRACE, self._list_seconds) and now >= self._list_after

    def listed(self, seconds: float, now: float, *, to_catch_up: bool) -> None:
        self.watch_seconds = self._policy.watch_seconds
        self._behind_since = None
        self._list_seconds = seconds
        if to_catch_up:
            longest = min(self._policy.max_staleness / 2, 4 * self._policy.watch_seconds)
            self._rest = min(2 * self._rest or self._policy.watch_seconds, longest)
            self._list_after = now + self._rest


class CheckPlan:
    """When the next check is due. Everyone who wants proof shares the one that is next."""

    def __init__(self, policy: Policy, now: float) -> None:
        self._interval = policy.check_interval
        self._most = policy.most_checks
        self._backoff = Backoff(policy.longest_backoff)
        self._not_before = -math.inf
        self._running = 0
        self._latest_round = now
        self._wanted = self._vouched = -math.inf  # the moments that proof is wanted for, and is on its way for

    def want(self, moment: float) -> None:
        self._wanted = max(self._wanted, moment)

    def due(self, as_of: float) -> float:
        if self._running >= self._most:
            return math.inf
        is_wanted = self._wanted > max(as_of, self._vouched) and not self._running
        return max(self._wanted if is_wanted else self._latest_round + self._interval, self._not_before)

    def round_began(self, now: float, *, is_check: bool) -> None:
        self._latest_round = now
        self._running += is_check

    def check_ended(self, vouches_for: float) -> None:
        self._running -= 1
        self._vouched = max(self._vouched, vouches_for)
        self._backoff.reset()

    def check_failed(self, fault: Fault, now: float) -> None:
        self._running -= 1
        self.rest(fault, now)

    def rest(self, fault: Fault, now: float) -> None:
        self._not_before = max(self._not_before, now + self._backoff.delay(fault.retry_after))


class Alarm:
    """One broken connection, or one 410, is routine. Contact is lost when the next try fails as well."""

    def __init__(self) -> None:
        self.fault: Fault | None = None
        self.is_raised = False
        self._moment = -math.inf

    def record(self, fault: Fault, now: float, *, is_grave: bool) -> None:
        if fault.reason != "expired" and (is_grave or self.fault):
            self.is_raised = True
        self.remember(fault, now)

    def remember(self, fault: Fault, now: float) -> None:
        """For messages only."""
        self.fault, self._moment = fault, now

    def clear_if_before(self, moment: float) -> None:
        if self._moment <= moment:
            self.fault, self.is_raised = None, False
