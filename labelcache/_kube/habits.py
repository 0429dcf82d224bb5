"""What a server, or a proxy in front of it, has been seen to do with watches. No I/O."""

from __future__ import annotations

from labelcache._kube.policy import GRACE, Policy
from labelcache._kube.proof import IDLE, Round

_FIRST_PATIENCE = 2.0
_WHILE_HELD_BACK = 5  # seconds a watch, and so the longest that a change waits in the proxy


class Habits:
    """Each is judged anew after every watch, since the way to a server can change."""

    def __init__(self, policy: Policy, *, watched: bool) -> None:
        self.watched = watched  # a watch has been accepted, so the permissions are known to be enough
        self._policy = policy
        self.ignores_timeouts = False  # a test has shown it
        self.may_ignore_timeouts = False  # the latest watch did not end, so each round tests whether events get through
        self._holds_back = False  # as nginx does by default: nothing of a quiet watch arrives until it ends

    @property
    def grace(self) -> float:
        """How long to wait for the end of a watch, once it is due."""
        return IDLE if self.ignores_timeouts else GRACE

    @property
    def longest_watch(self) -> int:
        return min(self._policy.watch_seconds, _WHILE_HELD_BACK) if self._holds_back else self._policy.watch_seconds

    def patience(self, seconds: int) -> float:
        """How long to wait for the headers of a watch. If those of the first are held back, a short one is quicker."""
        return _FIRST_PATIENCE if not self.watched and seconds > 1 else self._policy.watch_seconds + GRACE

    def learn_that_timeouts_are_ignored(self) -> None:
        self.ignores_timeouts = True

    def learn(self, ended: Round) -> None:
        self.may_ignore_timeouts = ended.overran
        self.ignores_timeouts = self.ignores_timeouts and ended.overran
        self._holds_back = ended.accepted_at - ended.watch_sent >= 0.9 * ended.seconds
