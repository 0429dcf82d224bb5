"""What a reflector does next, and why. There is no I/O here, and the time is passed in.

    FINDING ──► LISTING ──► PROBING ◄──► WATCHING
       ▲           ▲                        │
       │           ├────────────────────────┤ the version is no good, watches do not catch up, or the relist timer
       └───────────┴────────────────────────┘ 404

A probe and the watch after it make a round (see `proof`), and take turns on one connection. A check is a round of
one second on another connection, beside the watch. It serves when proof is wanted sooner than the watch will give it.
"""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from enum import Enum, auto

from msgspec import Struct

from labelcache._backoff import Backoff
from labelcache._kube.faults import Fault
from labelcache._kube.proof import Proof, Round
from labelcache._kube.versions import has_reached, precedes

GRACE = 3.0  # seconds that a watch may overrun, and that a probe may hold the next watch up

_VOIDS_THE_VERSION = {"expired", "malformed", "rollback", "internal", "not_found"}
_STOPS_EVERY_REQUEST = {"unreachable", "unauthorized", "tls", "configuration", "client_closed"}


class Phase(Enum):
    FINDING = auto()  # asking discovery what has become of the resource
    LISTING = auto()
    PROBING = auto()
    WATCHING = auto()


@dataclass(frozen=True)
class Policy:
    watch_timeout: float
    max_staleness: float
    relist_interval: float
    has_bookmarks: bool = True

    @property
    def watch_seconds(self) -> int:
        """On a quiet resource the proof is up to two watches old. That leaves the time of a third for recovery."""
        return max(1, int(min(self.watch_timeout, self.max_staleness / 3)))

    @property
    def check_interval(self) -> float:
        """No watch is shorter than a second, so for a very tight bound the rounds have to overlap."""
        return (self.max_staleness - 1) / 2 if self.max_staleness < 3 else math.inf


class Progress(Struct, frozen=True, gc=False):
    """All that others may know of a reflector, and enough to start another where it left off."""

    version: str = ""  # everything up to here has been given to the sink
    as_of: float = -math.inf  # the sink is proven complete as of this moment
    must_list: str | None = "initial"  # why no watch can resume from `version`
    watched: bool = False  # a watch has been accepted, so the permissions are known to be enough
    interrupted: bool = False  # set while `version` may be one that a restored server no longer has
    fault: Fault | None = None  # the latest, until there is proof from after it
    alarmed: bool = False  # the faults are more than routine


class SyncState:
    """Do what `phase` says, no sooner than `resume_at`, and report what happened.

    A report that amounts to a failure raises a Fault. Pass it to `failed` or `check_failed`, like any other.
    """

    def __init__(self, policy: Policy, start: Progress, now: float) -> None:
        self.phase = Phase.LISTING if start.must_list else Phase.PROBING
        self.resume_at = -math.inf
        self._policy = policy
        self._proof = Proof(start.version, start.as_of)
        self._round = Round(-math.inf, start.version)
        self._watched = start.watched
        self._interrupted_at = now if start.version else None

        # Lists
        self._must_list = start.must_list
        self._should_list: str | None = None  # why a list would help, although a watch could resume
        self._list_started = -math.inf
        self._list_seconds = 0.0
        self._relist_at = self._next_relist(now)

        # Recovery
        self._backoff = Backoff(ceiling=min(30, policy.watch_seconds))
        self._troubled = bool(start.version)  # no watch has gone well since the last that went badly
        self._made_headway = False  # since the last failure
        self._behind_since: float | None = None
        self._fault: Fault | None = None
        self._fault_at = -math.inf
        self._alarmed = False

        # Probes and checks
        self._probe_after = -math.inf
        self._check_backoff = Backoff(ceiling=min(30, policy.watch_seconds))
        self._check_after = -math.inf
        self._checks = 0
        self._latest_start = now  # of any round
        self._wanted = self._vouched = -math.inf  # the moments that proof is wanted for, and on its way for

    def progress(self) -> Progress:
        proof, interrupted = self._proof, self._interrupted_at is not None
        return Progress(
            proof.version, proof.as_of, self._must_list, self._watched, interrupted, self._fault, self._alarmed
        )

    # FINDING and LISTING

    def found(self) -> None:
        self.phase = Phase.LISTING

    def begin_list(self, now: float) -> str:
        """Returns the reason for it."""
        self._list_started = now
        return self._must_list or self._should_list or ""

    def listed(self, version: str, now: float) -> None:
        self._proof.listed(version, self._list_started)
        self._list_seconds = now - self._list_started
        self._relist_at = self._next_relist(now)
        self._must_list = self._should_list = self._behind_since = self._interrupted_at = self._fault = None
        self._troubled = self._alarmed = False
        self._made_headway = True
        self._round = Round(self._list_started, version, server_version=version)
        is_probe_enough = self._list_seconds < self._policy.watch_seconds / 10
        self.phase = Phase.WATCHING if is_probe_enough else Phase.PROBING

    # PROBING

    def begin_probe(self, now: float) -> bool:
        """Returns False, and moves on, if the server has asked for a rest from probes."""
        self._round = self._new_round(now)
        if now < self._probe_after:
            self._watch_without_probe(now)
        return self.phase is Phase.PROBING

    def probed(self, server_version: str, connection: object) -> None:
        self._take_probe(self._round, server_version, connection)
        self.phase = Phase.WATCHING

    # WATCHING

    def begin_watch(self, now: float) -> tuple[str, int]:
        """Returns the version to watch from, and for how many seconds."""
        seconds: float = min(self._policy.watch_seconds, self._relist_at - now)
        if self._round.server_version:  # then the end of this watch brings proof, which may be needed soon
            time_left = self._proof.as_of + self._policy.max_staleness - now
            seconds = 1 if self._troubled else min(seconds, time_left / 2)
        self._round.seconds, self._round.watch_sent = max(1, math.ceil(seconds)), now
        return self._proof.version, self._round.seconds

    def watch_accepted(self, connection: object) -> None:
        self._round.watch_accepted(connection)
        self._watched = True
        self._notice_recovery()

    def advanced(self, version: str, had_changes: bool, now: float) -> None:
        """The sink has been given a batch."""
        if had_changes:
            self._round.changed(version, now)
        self._made_headway = self._made_headway or version != self._proof.version
        self._proof.advance(version)
        if self._fault:
            self._notice_recovery()

    def watch_ended(self, now: float) -> None:
        self._take_end(self._round, now)
        if self._round.server_version:
            if self._proof.as_of < self._round.started:
                raise Fault("behind", "the watch has not caught up with the server")
            self._troubled = False
            self._behind_since = None
        self._backoff.reset()
        self._choose_phase(now)

    # Any phase

    def failed(self, fault: Fault, now: float) -> None:
        """The reflector changes connection after every failure, since the server on this one may be the cause."""
        self._record(fault, now)
        self._interrupted_at = now
        if self.phase is Phase.PROBING and fault.reason != "rollback":
            self._behind_since = None  # a server that cannot answer a probe is not helped by a list
            if fault.reason not in _STOPS_EVERY_REQUEST:
                self._rest_probes(fault, now)
                self._watch_without_probe(now)
                return
        elif self.phase is Phase.WATCHING:
            self._judge_failed_watch(fault, now)
        elif self._should_list:  # the watch can go on without it
            self._should_list = self._behind_since = None
            self._relist_at = max(self._relist_at, now + self._policy.watch_seconds)

        if fault.reason in _VOIDS_THE_VERSION and not self._skips_ahead(fault):
            self._require_list(fault.reason)
        self._round = Round(now, self._proof.version)
        self._troubled, self._made_headway = True, False
        self.resume_at = now + self._backoff.delay(fault.retry_after)
        self._choose_phase(now)

    # Checks

    def want_proof(self, moment: float) -> None:
        self._wanted = max(self._wanted, moment)

    def check_due(self) -> float:
        """When the next check should begin; infinity if none is called for."""
        interval = self._policy.check_interval
        if self.phase is not Phase.WATCHING or self._round.watch_sent == math.inf or self._checks > 2 / interval:
            return math.inf
        is_wanted = self._wanted > max(self._proof.as_of, self._vouched) and not self._checks
        return max(self._wanted if is_wanted else self._latest_start + interval, self._check_after)

    def begin_check(self, now: float) -> Round:
        self._checks += 1
        return self._new_round(now)

    def check_probed(self, check: Round, server_version: str, connection: object, now: float) -> bool:
        """Returns whether a watch of `check.seconds` from `check.version` has to follow."""
        if self._is_of_use(check):
            self._take_probe(check, server_version, connection)
        check.seconds, check.watch_sent = 1, now
        return self._is_of_use(check)

    def check_ended(self, check: Round, now: float) -> None:
        if self._is_of_use(check):
            self._take_end(check, now)
            if not check.gave_everything(now) and not has_reached(check.version, check.server_version):
                raise Fault("behind", "a second watch has not caught up with the server")
            self._vouched = max(self._vouched, check.started)
        self._checks -= 1
        self._check_backoff.reset()

    def check_failed(self, check: Round, fault: Fault, now: float) -> bool:
        """Returns whether the watch has to be given up for a list."""
        self._checks -= 1
        self._rest_probes(fault, now)
        if not self._is_of_use(check) or self._skips_ahead(fault):
            return False
        self._record(fault, now)
        if fault.reason != "rollback":
            return False
        self._interrupted_at = now
        self._require_list(fault.reason)
        self._choose_phase(now)
        return True

    # The rules that the transitions share

    def _new_round(self, now: float) -> Round:
        self._latest_start = now
        return Round(now, self._proof.version)

    def _is_of_use(self, check: Round) -> bool:
        return check.started > self._proof.as_of and self.phase in (Phase.PROBING, Phase.WATCHING)

    def _take_probe(self, probed: Round, server_version: str, connection: object) -> None:
        if precedes(server_version, probed.version):
            raise Fault("rollback", "the server's resourceVersion went back; etcd was probably restored")
        probed.server_version, probed.connection = server_version, connection
        if self._interrupted_at is not None and probed.started >= self._interrupted_at:
            self._interrupted_at = None
        self._proof.probed(probed)
        self._notice_recovery()

    def _take_end(self, ended: Round, now: float) -> None:
        if not ended.ended_on_time(now):
            raise Fault("disconnected", "the server ended the watch early")
        if ended.gave_everything(now):
            self._proof.gave_everything(ended)
            self._notice_recovery()

    def _watch_without_probe(self, now: float) -> None:
        """A probe that is slow or refused is no reason to stop watching. Checks make up for it."""
        self.want_proof(now)
        self.phase = Phase.WATCHING

    def _rest_probes(self, fault: Fault, now: float) -> None:
        self._probe_after = max(self._probe_after, now + fault.retry_after)
        self._check_after = max(self._check_after, now + self._check_backoff.delay(fault.retry_after))

    def _judge_failed_watch(self, fault: Fault, now: float) -> None:
        """Asks for a list once watches have failed to catch up for as long as a list would take."""
        ended = self._round
        if self._made_headway and fault.reason in ("disconnected", "behind"):
            self._backoff.reset()
        got_through = fault.reason in ("timeout", "behind") or (fault.reason == "disconnected" and ended.accepted)
        if self._proof.as_of >= ended.started:
            self._behind_since = None
        elif ended.server_version and got_through:
            if self._behind_since is None:
                self._behind_since = now
            elif now - self._behind_since >= max(GRACE, self._list_seconds):
                self._should_list = "behind" if ended.had_changes or fault.reason == "behind" else "silence"

    def _skips_ahead(self, fault: Fault) -> bool:
        """Without bookmarks, the version of a quiet resource expires each time that etcd is compacted."""
        applies = fault.reason == "expired" and not self._policy.has_bookmarks and not self._must_list
        return applies and self._proof.skip_ahead()

    def _require_list(self, reason: str) -> None:
        if not self._must_list or reason == "not_found":
            self._must_list = reason
        self._proof.forget()

    def _choose_phase(self, now: float) -> None:
        if now >= self._relist_at:
            self._should_list = self._should_list or "periodic"
        if self._must_list == "not_found":
            self.phase = Phase.FINDING
        else:
            self.phase = Phase.LISTING if self._must_list or self._should_list else Phase.PROBING

    def _next_relist(self, now: float) -> float:
        return now + self._policy.relist_interval * random.uniform(0.75, 1.25)

    def _record(self, fault: Fault, now: float) -> None:
        """One broken connection, or one 410, is routine. Contact is lost when the next try fails as well."""
        is_first = self._fault is None and bool(self._proof.version)
        is_routine = fault.reason == "expired" or (is_first and fault.reason not in _VOIDS_THE_VERSION)
        self._alarmed = self._alarmed or not is_routine
        self._fault, self._fault_at = fault, now

    def _notice_recovery(self) -> None:
        if self._round.accepted and self._proof.as_of >= self._fault_at:
            self._fault, self._alarmed = None, False
