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

from labelcache._kube.versions import has_reached, precedes

IDLE = 0.5  # seconds without a change, at the end of a watch, that show that the server had nothing queued

_CLAIMS_KEPT = 32


@dataclass
class Round:
    """A probe, and the watch that follows it."""

    started: float
    version: str  # the cache's at the start, and then that of the watch's last change
    server_version: str = ""  # what the probe gave, if it succeeded
    connection: object = None  # the probe's; None behind a proxy that keeps no connection open
    seconds: int = 0
    watch_sent: float = math.inf
    accepted: bool = False
    same_connection: bool = False
    last_change: float = -math.inf

    @property
    def had_changes(self) -> bool:
        return self.last_change > -math.inf

    def watch_accepted(self, connection: object) -> None:
        self.accepted = True
        self.same_connection = connection is self.connection or None in (connection, self.connection)

    def changed(self, version: str, now: float) -> None:
        self.version = version
        self.last_change = now

    def ended_on_time(self, now: float) -> bool:
        """A server that drops a slow reader also ends the stream cleanly, but early."""
        return now - self.watch_sent >= 0.9 * self.seconds

    def gave_everything(self, now: float) -> bool:
        """Whether the watch, which has just ended, gave every change from before the probe."""
        fell_idle = self.last_change + IDLE <= min(now, self.watch_sent + self.seconds)
        return bool(self.server_version) and self.same_connection and self.ended_on_time(now) and fell_idle


class _Claim(NamedTuple):
    """The cache is complete as of `moment` once it has reached `version`."""

    moment: float
    version: str


class Proof:
    def __init__(self, version: str, as_of: float) -> None:
        self.version = version  # everything up to here has been applied
        self.as_of = as_of
        self._claims: deque[_Claim] = deque(maxlen=_CLAIMS_KEPT)
        self._passed: deque[str] = deque(maxlen=2)  # the server's versions in the latest rounds that gave everything

    def listed(self, version: str, started: float) -> None:
        self.version, self.as_of = version, started
        self.forget()

    def forget(self) -> None:
        """Versions from before a list may belong to a history that the server no longer has."""
        self._claims.clear()
        self._passed.clear()

    def advance(self, version: str) -> None:
        self.version = version
        if self._claims:
            self._redeem()

    def probed(self, finished: Round) -> None:
        self._claims.append(_Claim(finished.started, finished.server_version))
        self._redeem()

    def gave_everything(self, finished: Round) -> None:
        self._claims.append(_Claim(finished.started, finished.version))
        self._passed.append(finished.server_version)
        self._redeem()

    def skip_ahead(self) -> bool:
        """Move to a later version before which two rounds have shown that nothing is missing, if there is one."""
        if len(self._passed) < 2 or not precedes(self.version, self._passed[0]):
            return False
        self.advance(self._passed.popleft())
        return True

    def _redeem(self) -> None:
        for moment, version in self._claims:
            if moment > self.as_of and has_reached(self.version, version):
                self.as_of = moment
        while self._claims and self._claims[0].moment <= self.as_of:
            self._claims.popleft()
