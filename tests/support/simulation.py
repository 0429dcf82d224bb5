"""API servers, a link and a reflector on a fake clock, to drive a SyncState through hours in a moment.

What it assumes of a server is tested on real ones in test_freshness.py and test_faults.py.
"""

import bisect
import itertools
import math
from collections import Counter, deque

from labelcache._kube.faults import Fault, Overrun
from labelcache._kube.policy import GRACE
from labelcache._kube.sync_state import Phase, Progress, SyncState

TICK = 0.125
BUFFERED = 20  # events that a server can write before the client has read any


class Server:
    def __init__(self):
        self.stuck_at = None  # the revision at which it lost etcd


class Connection:
    def __init__(self, server):
        self.server = server


class World:
    """Each activity is a generator that yields once a tick."""

    def __init__(self, policy, *, bookmarks=False):
        self.now = 0.0
        self.revision = 10  # etcd's, which other resources move on as well
        self.changes = []  # the revisions of ours
        self.times = []
        self.compacted = 0
        self.bookmarks = bookmarks
        self.change_every = None  # ticks
        self.link = "ok"  # or slow, silent, down, throttled, ends at once
        self.servers = [Server(), Server()]
        self.preferred = 0  # where new connections go; None for each in turn
        self.ignores_timeouts = False
        self.replay_rate = math.inf  # versions a second that a watch goes through
        self._turns = itertools.cycle(self.servers)
        self.requests = Counter()
        self.state = SyncState(policy, Progress(), self.now)
        self._ticks = 0
        self._activities = [self._main()]

    @property
    def age(self):
        return self.now - self.state.progress().as_of

    def run(self, seconds, check=lambda: None):
        for _ in range(round(seconds / TICK)):
            self._ticks += 1
            self.now += TICK
            self.revision += 1
            if self.change_every and self._ticks % self.change_every == 0:
                self.changes.append(self.revision)
                self.times.append(self.now)
            if self.now >= self.state.check_due():
                self.state.plan_check(self.now)
                self._activities.append(self._check(self.state.begin_check(self.now)))
            self._activities = [each for each in self._activities if next(each, "done") != "done"]
            self._check_the_promise()
            check()

    def _check_the_promise(self):
        progress = self.state.progress()
        made_before = bisect.bisect_right(self.times, progress.as_of)
        assert not made_before or self.changes[made_before - 1] <= int(progress.version)

    def _main(self):
        state, connection = self.state, None
        while True:
            while self.now < state.resume_at:
                yield
            connection = connection or self._connect()
            try:
                if state.phase is Phase.LISTING:
                    self.requests[f"list, {state.begin_list(self.now)}"] += 1
                    version = yield from self._read(connection, patience=10)
                    yield
                    state.listed(version, self.now)
                elif state.phase is Phase.PROBING:
                    if state.begin_probe(self.now):
                        self.requests["probe"] += 1
                        delivers = self._test_delivery()
                        state.probed((yield from self._read(connection, GRACE)), connection, delivers=delivers)
                else:
                    version, seconds = state.begin_watch(self.now)
                    try:
                        for _ in self._watch(connection, version, seconds, state.watch_accepted, state.advanced):
                            yield
                            if self.now >= state.outrun_at:
                                raise state.outrun()
                    except Overrun as overrun:
                        connection = None
                        state.watch_ended(self.now, overrun)
                    else:
                        state.watch_ended(self.now)
            except Fault as fault:
                self.requests["failed"] += 1
                state.failed(fault, self.now)
                connection = None

    def _check(self, check):
        def advanced(version, had_changes, now):
            if had_changes:
                check.changed(version, now)

        self.requests["check"] += 1
        connection = self._connect()
        try:
            check.delivers = self._test_delivery()
            version = yield from self._read(connection, patience=13)
            if self.state.check_probed(check, version, connection, self.now):
                try:
                    yield from self._watch(connection, check.version, check.seconds, check.watch_accepted, advanced)
                except Overrun as overrun:
                    self.state.check_watched(check, self.now, overrun)
                else:
                    self.state.check_watched(check, self.now)
            self.state.check_ended(check)
        except Fault as fault:
            self.state.check_failed(check, fault, self.now)

    def _test_delivery(self):
        if not (self.state.habits.may_ignore_timeouts and self.ignores_timeouts and self.link in ("ok", "slow")):
            return False
        self.state.habits.learn_that_timeouts_are_ignored()
        return True

    def _connect(self):
        return Connection(next(self._turns) if self.preferred is None else self.servers[self.preferred])

    def _send(self):
        if self.link == "down":
            raise Fault("unreachable", "down")
        if self.link == "throttled":
            raise Fault("throttled", "429", retry_after=2)

    def _read(self, connection, patience):
        self._send()
        deadline = self.now + patience
        while connection.server.stuck_at or self.link == "silent":
            if self.now >= deadline:
                raise Fault("timeout", "no answer")
            yield
        return str(self.revision)

    def _watch(self, connection, version, seconds, accepted, advanced):
        self._send()
        self.requests["watch"] += 1
        accepted(connection, self.now)
        if int(version) < self.compacted:
            raise Fault("expired", "410")
        if self.link == "ends at once":
            return
        sent, on_the_way, ends = int(version), deque(), self.now + seconds
        looked_at = sent
        while on_the_way or self.now < ends or self.link == "silent" or self.ignores_timeouts:
            if self.link == "down":
                raise Fault("disconnected", "cut")
            if self.now > ends + self.state.habits.grace:
                raise Overrun("behind" if self.link == "slow" else "timeout", "overrun")
            if self.now < ends or self.ignores_timeouts:
                looked_at += self.replay_rate * TICK
                known = int(min(connection.server.stuck_at or self.revision, looked_at))
                owed = self.changes[bisect.bisect_right(self.changes, sent) : bisect.bisect_right(self.changes, known)]
                written = owed[: BUFFERED - len(on_the_way)]
                on_the_way.extend((each, True) for each in written)
                sent = written[-1] if written else sent
                if self.bookmarks and written == owed and known > sent and 2 <= ends - self.now < 2 + TICK:
                    on_the_way.append((sent := known, False))
            capacity = {"silent": 0, "slow": self._ticks % 6 == 0}.get(self.link, BUFFERED)
            for _ in range(min(capacity, len(on_the_way))):
                revision, is_change = on_the_way.popleft()
                advanced(str(revision), is_change, self.now)
            yield
