"""What a reflector does next, and why. There is no I/O here, and the time is passed in.

    FINDING ──► LISTING ──► PROBING ◄──► WATCHING
       ▲           ▲                        │
       │           ├────────────────────────┤ the version is no good, watches do not catch up, or the cache has drifted
       └───────────┴────────────────────────┘ 404

A probe and the watch after it make a round (see `proof`), and take turns on one connection. A check is a short round
on another connection, beside the watch. It serves when proof is wanted sooner than the watch will give it. An audit is
a list beside the watch, which looks for what no watch can show: a restored etcd, or a CRD's new default.
"""

from __future__ import annotations

import math
import random
from enum import Enum, auto

from msgspec import Struct

from labelcache._backoff import Backoff
from labelcache._kube.faults import Fault, Overrun
from labelcache._kube.habits import Habits
from labelcache._kube.policy import GRACE, Policy
from labelcache._kube.proof import Proof, Round
from labelcache._kube.recovery import Alarm, CatchUp, CheckPlan
from labelcache._kube.versions import has_reached, is_number, precedes

_VOIDS_THE_VERSION = {"expired", "malformed", "rollback", "internal", "not_found", "drift"}
_STOPS_EVERY_REQUEST = {"unreachable", "unauthorized", "tls", "configuration", "client_closed"}


class Phase(Enum):
    FINDING = auto()  # asking discovery what has become of the resource
    LISTING = auto()
    PROBING = auto()
    WATCHING = auto()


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
        self.outrun_at = math.inf  # the watch is to be given up then, because it lacks what a check has seen
        self.habits = Habits(policy, watched=start.watched)
        self._policy = policy
        self._proof = Proof(start.version, start.as_of, policy)
        self._catch_up = CatchUp(policy, troubled=bool(start.version))
        self._checks = CheckPlan(policy, now)
        self._alarm = Alarm()
        self._backoff = Backoff(policy.longest_backoff)
        self._round = Round(-math.inf, start.version)
        self._interrupted_at = now if start.version else None
        self._made_headway = False  # since the last failure
        self._probe_after = -math.inf
        self._hurry_for = -math.inf  # the moment that the main line itself is to prove soon
        self._must_list = start.must_list
        self._should_list: str | None = None  # why a list would help, although a watch could resume
        self._list_started = -math.inf
        self._audit_at = self._next_audit(now)

    def progress(self) -> Progress:
        proof, alarm, interrupted = self._proof, self._alarm, self._interrupted_at is not None
        return Progress(
            proof.version, proof.as_of, self._must_list, self.habits.watched, interrupted, alarm.fault, alarm.is_raised
        )

    # FINDING and LISTING

    def found(self) -> None:
        self.phase = Phase.LISTING

    def begin_list(self, now: float) -> str:
        """Returns the reason for it."""
        self._list_started = now
        return self._must_list or self._should_list or ""

    def page_failed(self, fault: Fault, now: float) -> None:
        """The page is asked for again."""
        self._alarm.remember(fault, now)

    def listed(self, version: str, now: float) -> None:
        seconds, to_catch_up = now - self._list_started, bool(self._should_list)
        self._proof.listed(version, self._list_started)
        self._catch_up.listed(seconds, now, to_catch_up=to_catch_up)
        self._alarm.clear_if_before(now)
        self._made_headway = not to_catch_up
        self._audit_at = self._next_audit(now)
        self._must_list = self._should_list = self._interrupted_at = None
        self._round = Round(self._list_started, version, server_version=version)
        is_probe_enough = seconds < self._policy.watch_seconds / 10
        self.phase = Phase.WATCHING if is_probe_enough else Phase.PROBING

    # PROBING

    def begin_probe(self, now: float) -> bool:
        """Returns False, and moves on, if a list is due or the server has asked for a rest from probes."""
        self._checks.round_began(now, is_check=False)
        self._round = Round(now, self._proof.version)
        if self._must_list:
            self._choose_phase()
        elif now < self._probe_after:
            self._watch_without_probe(now)
        return self.phase is Phase.PROBING

    def probed(self, server_version: str, connection: object, *, delivers: bool = False) -> None:
        self._round.delivers = delivers
        self._take_probe(self._round, server_version, connection)
        self.phase = Phase.WATCHING

    # WATCHING

    def begin_watch(self, now: float) -> tuple[str, int]:
        """Returns the version to watch from, and for how many seconds."""
        wanted: float = self.habits.longest_watch
        if self._round.server_version:  # then the end of this watch brings proof, which may be needed soon
            time_left = self._proof.as_of + self._policy.max_staleness - now
            wanted = min(wanted, self._catch_up.watch_seconds, time_left / 2)
            wanted = 1 if self._hurry_for > self._proof.as_of else wanted
        self._begin_watch(self._round, wanted, now)
        return self._proof.version, self._round.seconds

    def watch_accepted(self, connection: object, now: float) -> None:
        self._round.watch_accepted(connection, now)
        self.habits.watched = True
        self._notice_recovery()

    def advanced(self, version: str, had_changes: bool, now: float) -> None:
        """The sink has been given a batch."""
        if had_changes:
            self._round.changed(version, now)
        if version != self._proof.version:
            self._made_headway, self.outrun_at = True, math.inf
        self._proof.advance(version, by_bookmark=not had_changes)
        if self._alarm.fault:
            self._notice_recovery()

    def watch_ended(self, now: float, overrun: Overrun | None = None) -> None:
        """`overrun` is given if it was the reflector that ended it."""
        if self._take_end(self._round, now, overrun):
            self._proof.pass_over(self._round.server_version)
        if self._round.server_version:
            if self._proof.as_of < self._round.started:
                raise Fault("behind", "the watch has not caught up with the server")
            self._catch_up.went_well()
        self._backoff.reset()
        self._choose_phase()

    def hurry(self, moment: float) -> bool:
        """Prove a moment with a short round of the main line. Returns whether to leave the watch for that."""
        self._hurry_for = max(self._hurry_for, moment)
        return self._is_watching() and self._round.seconds > 1 and self._round.watch_sent < moment

    def watch_left(self) -> None:
        self._choose_phase()

    # Any phase

    def failed(self, fault: Fault, now: float) -> None:
        """The reflector changes connection after every failure, since the server on this one may be the cause."""
        self._record(fault, now)
        self._interrupted_at = now
        if self.phase is Phase.PROBING and fault.reason not in ("rollback", "drift"):
            self._catch_up.start_over()  # a server that cannot answer a probe is not helped by a list
            if fault.reason not in _STOPS_EVERY_REQUEST:
                self._probe_after = now + fault.retry_after
                self._checks.rest(fault, now)
                self._watch_without_probe(now)
                return
        elif self.phase is Phase.WATCHING:
            self._judge_failed_watch(fault, now)
        elif self._should_list:  # the watch can go on without it
            self._should_list = None
            self._catch_up.start_over()

        if fault.reason == "not_found" or (fault.reason in _VOIDS_THE_VERSION and not self._must_list):
            self._must_list = fault.reason
            self._proof.forget()
        self._catch_up.went_badly(fault, self._round.seconds)
        self._round = Round(now, self._proof.version)
        self._made_headway = False
        self.resume_at = now + self._backoff.delay(fault.retry_after)
        self._choose_phase()

    # Checks

    def want_proof(self, moment: float) -> None:
        self._checks.want(moment)

    def check_due(self) -> float:
        """When the next check should begin; infinity if none is called for."""
        return self._checks.due(self._proof.as_of) if self._is_watching() else math.inf

    def plan_check(self, now: float) -> None:
        """It may have to wait for a connection before it begins, and ends with `check_ended` or `check_failed`."""
        self._checks.round_began(now, is_check=True)

    def begin_check(self, now: float) -> Round:
        return Round(now, self._proof.version)

    def is_of_use(self, check: Round) -> bool:
        return check.started > self._proof.as_of and self.phase in (Phase.PROBING, Phase.WATCHING)

    def check_probed(self, check: Round, server_version: str, connection: object, now: float) -> bool:
        """Returns whether a watch of `check.seconds` from `check.version` has to follow."""
        if self.is_of_use(check):
            self._take_probe(check, server_version, connection)
            self._begin_watch(check, 1, now)
        return self.is_of_use(check)

    def check_watched(self, check: Round, now: float, overrun: Overrun | None = None) -> None:
        if not self.is_of_use(check):
            return
        if not self._take_end(check, now, overrun) and not has_reached(check.version, check.server_version):
            raise Fault("behind", "a second watch has not caught up with the server")
        if self.is_of_use(check) and self._is_watching() and self._round.last_change < check.started:
            self.outrun_at = min(self.outrun_at, now + GRACE)

    def check_ended(self, check: Round) -> None:
        """What it has seen, the watch will be seen to reach, unless versions are opaque."""
        self._checks.check_ended(check.started if is_number(check.server_version) else -math.inf)

    def check_failed(self, check: Round, fault: Fault, now: float) -> bool:
        """Returns whether the watch has to be given up, and to fail with this fault too."""
        self._checks.check_failed(fault, now)
        self._probe_after = max(self._probe_after, now + fault.retry_after)
        if not self.is_of_use(check):
            return False
        if fault.reason == "rollback":
            self._interrupted_at = now
            return True
        self._record(fault, now)
        return False

    def outrun(self) -> Fault:
        """The fault to give the watch up with, at `outrun_at`."""
        self.outrun_at = math.inf
        return Fault("behind", "the watch lacks changes that a second one has seen")

    # Audits

    def audit_due(self) -> float:
        return self._audit_at if self._is_watching() else math.inf

    def begin_audit(self, now: float) -> None:
        self._audit_at = self._next_audit(now)

    def audit_failed(self, fault: Fault, now: float) -> None:
        """It harms nothing, so it is only tried again, though not so soon as to burden a server that is struggling."""
        self._audit_at = now + max(fault.retry_after, (self._audit_at - now) / 4)

    def drifted(self) -> Fault:
        """The fault to give the watch up with, when an audit has found a difference."""
        self._must_list = self._must_list or "drift"
        return Fault("drift", "a list differs from the cache; etcd was restored, or a CRD has a new default")

    # The rules that the transitions share

    def _is_watching(self) -> bool:
        return self.phase is Phase.WATCHING and self._round.watch_sent < math.inf

    def _take_probe(self, probed: Round, server_version: str, connection: object) -> None:
        if precedes(server_version, probed.version):
            raise Fault("rollback", "the server's resourceVersion went back; etcd was probably restored")
        probed.server_version, probed.connection = server_version, connection
        if self._interrupted_at is not None and probed.started >= self._interrupted_at:
            self._interrupted_at = None
        self._proof.probed(probed)
        self._notice_recovery()

    def _begin_watch(self, begun: Round, wanted: float, now: float) -> None:
        begun.replay_seconds = self._proof.replay_seconds(begun)
        begun.seconds = max(1, math.ceil(wanted), min(math.ceil(begun.replay_seconds), self._policy.watch_seconds))
        begun.watch_sent = now

    def _take_end(self, ended: Round, now: float, overrun: Overrun | None) -> bool:
        """Returns whether the watch gave everything."""
        ended.overran = overrun is not None
        self.habits.learn(ended)
        if overrun and not ended.delivers:
            raise overrun
        if not ended.ended_on_time(now):
            raise Fault("disconnected", "the server ended the watch early")
        if not ended.gave_everything(now):
            return False
        self._proof.gave_everything(ended)
        self._notice_recovery()
        return True

    def _watch_without_probe(self, now: float) -> None:
        """A probe that is slow or refused is no reason to stop watching. Checks make up for it."""
        self._checks.want(now)
        self.phase = Phase.WATCHING

    def _judge_failed_watch(self, fault: Fault, now: float) -> None:
        ended = self._round
        if self._made_headway and fault.reason in ("disconnected", "behind"):
            self._backoff.reset()
        got_through = fault.reason in ("timeout", "behind") or (fault.reason == "disconnected" and ended.accepted)
        if self._proof.as_of >= ended.started:
            self._catch_up.start_over()
        elif ended.server_version and got_through and self._catch_up.is_time_to_list(now):
            self._should_list = "behind" if ended.had_changes or fault.reason == "behind" else "silence"

    def _choose_phase(self) -> None:
        self.outrun_at = math.inf
        if self._must_list == "not_found":
            self.phase = Phase.FINDING
        else:
            self.phase = Phase.LISTING if self._must_list or self._should_list else Phase.PROBING

    def _next_audit(self, now: float) -> float:
        return now + self._policy.relist_interval * random.uniform(0.75, 1.25)

    def _record(self, fault: Fault, now: float) -> None:
        self._alarm.record(fault, now, is_grave=fault.reason in _VOIDS_THE_VERSION or not self._proof.version)

    def _notice_recovery(self) -> None:
        if self._round.accepted:
            self._alarm.clear_if_before(self._proof.as_of)
