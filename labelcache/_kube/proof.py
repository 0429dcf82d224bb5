"""The proof of freshness: the latest moment as of which a cache is known to be complete.

A probe that is sent at time T gives the server's version. The cache is complete as of T once either holds:

  - its stream has reached that version, by an event or a bookmark; or
  - it has all that a watch gave which followed on the probe's connection, fell idle, and ended on time.

The second is needed because bookmarks do not reach the probe's version on older servers, on another replica, or for
Events. A finished list is proof as of its first request. Bytes that merely arrive prove nothing: they may be old.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from labelcache._kube.policy import Policy
from labelcache._kube.versions import distance, has_reached, is_number, precedes

IDLE = 0.5  # seconds without a change, at the end of a watch, that show that the server had nothing queued

_REPLAY_RATE = 2000  # versions a second that etcd can be trusted to go through; it manages up to 10,000
_CLAIMS_KEPT = 32


@dataclass
class Round:
    """A probe, and the watch that follows it."""

    started: float
    version: str  # the cache's at the start, and then that of the watch's last change
    server_version: str = ""  # what the probe gave, if it succeeded
    connection: object = None  # the probe's; None behind a proxy that keeps no connection open
    delivers: bool = False  # a test has shown that events get through, as the end of a watch otherwise shows
    seconds: int = 0
    replay_seconds: float = 0  # how long the server may be silent although it still has changes to send
    watch_sent: float = math.inf
    accepted_at: float = math.inf
    same_connection: bool = False
    last_change: float = -math.inf
    longest_pause: float = 0  # between changes
    overran: bool = False

    @property
    def accepted(self) -> bool:
        return self.accepted_at < math.inf

    @property
    def had_changes(self) -> bool:
        return self.last_change > -math.inf

    def watch_accepted(self, connection: object, now: float) -> None:
        self.accepted_at = now
        self.same_connection = connection is self.connection or None in (connection, self.connection)

    def changed(self, version: str, now: float) -> None:
        if now - self.last_change > self.longest_pause and self.had_changes:
            self.longest_pause = now - self.last_change
        self.version = version
        self.last_change = now

    def ended_on_time(self, now: float) -> bool:
        """A server that drops a slow reader also ends the stream cleanly, but early."""
        return now - self.watch_sent >= 0.9 * self.seconds

    def gave_everything(self, now: float) -> bool:
        """Whether the watch, which has just ended, gave every change from before the probe."""
        if not (self.server_version and self.same_connection) or self.replay_seconds > self.seconds:
            return False
        if self.overran:  # with no end to show that the stream is whole, only one that had nothing to give counts
            return self.delivers and not self.had_changes
        return self.ended_on_time(now) and self._fell_idle(now)

    def _fell_idle(self, now: float) -> bool:
        due = self.watch_sent + self.seconds
        if self.last_change + IDLE <= min(now, due):
            return True
        # An opaque version is never seen to pass the probe's, so a busy stream needs another sign. A backlog comes
        # without a pause, and makes the end late.
        return not is_number(self.version) and self.longest_pause >= IDLE / 10 and now <= due + IDLE / 2


class _Claim(NamedTuple):
    """The cache is complete as of `moment` once it has reached `version`."""

    moment: float
    version: str


class Proof:
    def __init__(self, version: str, as_of: float, policy: Policy) -> None:
        self.version = version  # everything up to here has been applied
        self.as_of = as_of
        self._claims: deque[_Claim] = deque(maxlen=_CLAIMS_KEPT)
        self._policy = policy
        self._passed = ""  # the server's version in the latest round that gave the sink everything
        self._has_had_bookmark = False

    def listed(self, version: str, started: float) -> None:
        self.version, self.as_of = version, started
        self.forget()

    def forget(self) -> None:
        """Versions from before a list may belong to a history that the server no longer has."""
        self._claims.clear()
        self._passed = ""

    def advance(self, version: str, *, by_bookmark: bool = False) -> None:
        self.version = version
        self._has_had_bookmark |= by_bookmark
        if self._claims:
            self._redeem()

    def probed(self, finished: Round) -> None:
        self._claims.append(_Claim(finished.started, finished.server_version))
        self._redeem()

    def gave_everything(self, finished: Round) -> None:
        self._claims.append(_Claim(finished.started, finished.version))
        self._redeem()

    def pass_over(self, server_version: str) -> None:
        """The sink has been given everything up to this version of the server's.

        Without bookmarks, the version of a quiet resource would fall ever further behind, and then expire. So it
        moves up to where two rounds agree that nothing is missing.
        """
        if not self._policy.is_cached_by_server and precedes(self.version, self._passed):
            self.advance(self._passed)
        self._passed = server_version

    def replay_seconds(self, probed: Round) -> float:
        """A watch straight from etcd is silent while it goes through old changes that do not concern it."""
        if not self._policy.is_cached_by_server:
            return distance(probed.version, probed.server_version) / _REPLAY_RATE
        if self._has_had_bookmark:  # which only the server's cache sends
            return 0
        # It is probably cached all the same, so its versions are let off after a watch of the full length.
        since = self._passed if precedes(probed.version, self._passed) else probed.version
        return min(distance(since, probed.server_version) / _REPLAY_RATE, self._policy.watch_seconds)

    def _redeem(self) -> None:
        for moment, version in self._claims:
            if moment > self.as_of and has_reached(self.version, version):
                self.as_of = moment
        while self._claims and self._claims[0].moment <= self.as_of:
            self._claims.popleft()
