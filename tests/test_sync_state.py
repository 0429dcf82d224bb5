"""Recovery and the proof of freshness, with no I/O and on a fake clock."""

import contextlib
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelcache._kube.faults import Fault
from labelcache._kube.policy import Policy
from labelcache._kube.sync_state import Phase, Progress, SyncState
from tests.support.simulation import World

DEFAULT = Policy(watch_timeout=45, max_staleness=300, relist_interval=math.inf)
HERE, ELSEWHERE = object(), object()  # connections


@pytest.fixture(autouse=True)
def seeded_jitter():
    random.seed(0)


def synced(policy=DEFAULT):
    """Listed at time 0 and version 10, and through its first watch at time 45."""
    state = SyncState(policy, Progress(), 0)
    assert (state.phase, state.begin_list(0)) == (Phase.LISTING, "initial")
    state.listed("10", 0)
    watch(state, 0)
    state.watch_ended(45)
    return state


def probe(state, now, answer="20"):
    assert state.phase is Phase.PROBING and state.begin_probe(now)
    state.probed(answer, HERE)


def watch(state, now, connection=HERE):
    assert state.phase is Phase.WATCHING
    _, seconds = state.begin_watch(now)
    state.watch_accepted(connection, now)
    return seconds


def fails(state, report, now):
    with pytest.raises(Fault) as caught:
        report(now)
    state.failed(caught.value, now)
    return caught.value.reason


def as_of(state):
    return state.progress().as_of


def test_a_list_is_proof_as_of_its_first_request():
    state = SyncState(DEFAULT, Progress(), 0)
    state.begin_list(5)
    state.listed("10", 400)
    assert as_of(state) == 5
    probe(state, 400)
    assert watch(state, 400) == 1  # it is stale already, so proof must come soon


@pytest.mark.parametrize(("version", "expected"), [("19", 0), ("20", 45), ("100", 45)])
@pytest.mark.parametrize("is_change", [True, False], ids=["event", "bookmark"])
def test_reaching_the_probes_version_is_proof_on_any_connection(version, expected, is_change):
    state = synced()
    probe(state, 45)
    watch(state, 45, ELSEWHERE)
    state.advanced(version, is_change, 50)
    assert as_of(state) == expected


def test_an_idle_watch_on_the_probes_connection_is_proof():
    state = synced()
    probe(state, 45)
    watch(state, 45)
    state.advanced("15", True, 46)
    assert as_of(state) == 0
    state.watch_ended(90)
    assert state.progress() == Progress("15", 45, None, watched=True)


@pytest.mark.parametrize(
    ("connection", "last_change", "end", "reason"),
    [
        (ELSEWHERE, 46, 90, "behind"),
        (HERE, 89.9, 90, "behind"),
        (HERE, 91, 92.5, "behind"),
        (HERE, 46, 60, "disconnected"),
    ],
    ids=["another connection", "not idle", "idle only after its time", "early"],
)
def test_other_watches_are_no_proof(connection, last_change, end, reason):
    state = synced()
    probe(state, 45)
    watch(state, 45, connection)
    state.advanced("15", True, last_change)
    assert fails(state, state.watch_ended, end) == reason
    assert as_of(state) == 0 and not state.progress().alarmed


def test_an_old_probe_is_redeemed_when_the_stream_gets_there():
    state = synced()
    for now, answer in ((45, "20"), (50, "30")):
        probe(state, now, answer)
        watch(state, now)
        state.failed(Fault("disconnected", ""), now + 1)
    assert state.phase is Phase.LISTING
    state.failed(Fault("server_error", ""), 52)  # the list was only an aid, so the watch goes on without it
    probe(state, 55, "40")
    watch(state, 55)
    state.advanced("31", True, 55)
    assert as_of(state) == 50 and state.progress().alarmed


@pytest.mark.parametrize(("list_seconds", "rounds"), [(0, 2), (20, 6)])
def test_a_watch_gets_as_long_to_catch_up_as_a_list_would_take(list_seconds, rounds):
    state = SyncState(DEFAULT, Progress(), 0)
    state.begin_list(0)
    state.listed("10", list_seconds)
    if state.phase is Phase.WATCHING:
        watch(state, 0)
        state.watch_ended(45)
    for number in range(rounds):
        probe(state, now := 50 + 4 * number, "999")
        watch(state, now)
        state.advanced(str(11 + number), True, now + 4)
        state.failed(Fault("behind", ""), now + 4)
    assert (state.phase, state.begin_list(100)) == (Phase.LISTING, "behind")


@pytest.mark.parametrize("reason", ["throttled", "server_error", "forbidden", "unreachable"])
def test_a_server_that_refuses_watches_is_not_given_lists(reason):
    state, waits = synced(), []
    for now in range(100, 2000, 100):
        probe(state, now)
        state.begin_watch(now)
        state.failed(Fault(reason, ""), now)
        waits.append(state.resume_at - now)
    assert waits[0] <= 0.2 and all(15 <= each <= 30 for each in waits[10:])
    assert state.progress().alarmed and state.progress().interrupted


@pytest.mark.parametrize("reason", ["expired", "malformed", "rollback", "internal", "not_found"])
def test_faults_after_which_only_a_list_will_do(reason):
    state = synced()
    probe(state, 45)
    watch(state, 45)
    state.failed(Fault(reason, ""), 46)
    if reason == "not_found":
        assert state.phase is Phase.FINDING
        state.found()
    state.begin_list(47)
    state.failed(Fault("server_error", ""), 47)
    assert state.phase in (Phase.FINDING, Phase.LISTING) and state.progress().must_list == reason
    state.found()
    state.begin_list(48)
    state.listed("5", 48)
    watch(state, 48)
    state.advanced("25", True, 49)
    assert state.progress() == Progress("25", 48, None, watched=True)


def test_a_probe_or_a_check_that_goes_back_is_a_rollback():
    probing, checking = synced(), synced()
    probing.begin_probe(45)
    assert fails(probing, lambda _: probing.probed("9", HERE), 45) == "rollback"
    probe(checking, 45)
    watch(checking, 45)
    check = checking.begin_check(50)
    with pytest.raises(Fault) as caught:
        checking.check_probed(check, "9", ELSEWHERE, 50)
    assert checking.check_failed(check, caught.value, 50)
    checking.failed(caught.value, 50)
    assert {(each.phase, each.progress().must_list) for each in (probing, checking)} == {(Phase.LISTING, "rollback")}


def test_a_failed_probe_holds_nothing_up_and_retry_after_is_honoured():
    state = synced()
    state.begin_probe(45)
    state.failed(Fault("throttled", "", retry_after=60), 45)
    assert state.resume_at < 45 and watch(state, 45) == 45
    assert 105 <= state.check_due() < math.inf
    state.watch_ended(90)
    assert not state.begin_probe(90) and state.phase is Phase.WATCHING
    assert as_of(state) == 0


def test_those_who_want_proof_share_one_check():
    state = synced()
    probe(state, 45)
    watch(state, 45)
    assert state.check_due() == math.inf
    for moment in (50, 51, 52):
        state.want_proof(moment)
    state.plan_check(state.check_due())
    check = state.begin_check(52)
    assert state.check_probed(check, "30", ELSEWHERE, 52) and state.check_due() == math.inf
    check.watch_accepted(ELSEWHERE, 52)
    check.changed("12", 52.1)
    state.check_watched(check, 53)
    state.check_ended(check)
    assert (as_of(state), state.check_due()) == (0, math.inf)  # the watch still owes what the check has seen
    state.advanced("12", True, 54)
    assert as_of(state) == 52


def test_it_resumes_from_inherited_progress_with_a_probe_and_a_short_watch():
    state = SyncState(DEFAULT, synced().progress(), 1000)
    assert state.progress().interrupted
    probe(state, 1000)
    assert state.begin_watch(1000) == ("10", 1) and not state.progress().interrupted


def test_opaque_versions_are_proven_by_idle_watches():
    state = SyncState(DEFAULT, Progress("1/1", 0, None), 0)
    probe(state, 5, "1/9")
    watch(state, 5)
    state.advanced("1/2", True, 5)
    state.watch_ended(6)
    assert as_of(state) == 5


@pytest.mark.parametrize(("end", "pause", "is_proof"), [(45.1, 0.2, True), (46, 0.2, False), (45.1, 0.01, False)])
def test_a_busy_stream_of_opaque_versions_needs_a_pause_and_a_punctual_end(end, pause, is_proof):
    state = SyncState(DEFAULT, Progress(), -100)
    state.begin_list(-50)
    state.listed("1/1", -40)
    probe(state, 0, "1/9")
    watch(state, 0)
    for number in range(int(45 / pause)):
        state.advanced(f"2/{number}", True, number * pause)
    with contextlib.suppress(Fault):
        state.watch_ended(end)
    assert (as_of(state) == 0) == is_proof


def test_an_audit_is_due_beside_the_watch_and_only_a_difference_brings_a_list():
    state = synced(Policy(45, 300, relist_interval=1000))
    assert state.audit_due() == math.inf
    probe(state, 45)
    watch(state, 45)
    assert 750 <= state.audit_due() <= 1250
    state.begin_audit(1000)
    state.audit_failed(Fault("throttled", ""), 1000)
    assert 1150 < state.audit_due() < 1350 and (state.phase, state.progress().fault) == (Phase.WATCHING, None)
    state.failed(state.drifted(), 1001)
    assert (state.phase, state.begin_list(1002)) == (Phase.LISTING, "drift")


@pytest.mark.parametrize("change_every", [None, 1, 300])
def test_a_server_that_ignores_timeouts_is_listed_once_and_raises_no_alarm(change_every):
    world = World(DEFAULT)
    world.ignores_timeouts, world.change_every = True, change_every
    world.run(1)

    def is_calm():
        assert world.age <= 100 and not world.state.progress().alarmed

    world.run(1000, is_calm)
    assert lists(world) == 1


def lists(world):
    return sum(count for what, count in world.requests.items() if what.startswith("list"))


@pytest.mark.parametrize("bookmarks", [True, False])
@pytest.mark.parametrize("change_every", [None, 1, 7, 300])
@pytest.mark.parametrize("max_staleness", [1.5, 2, 2.9, 3, 10, 300])
def test_a_healthy_server_is_never_stale_and_is_listed_once(max_staleness, change_every, bookmarks):
    world = World(Policy(45, max_staleness, math.inf), bookmarks=bookmarks)
    world.change_every = change_every
    world.run(0.5)

    def is_fresh():
        assert world.age <= max_staleness

    world.run(min(400, 20 * max_staleness), is_fresh)
    assert (lists(world), world.requests["failed"]) == (1, 0)
    assert bool(world.requests["check"]) == (max_staleness < 3)


@pytest.mark.parametrize("moment", [1, 44, 46, 89])
def test_under_the_defaults_it_leaves_a_server_without_etcd_before_going_stale(moment):
    world = World(DEFAULT)
    world.change_every = 8
    world.run(moment)
    world.servers[0].stuck_at, world.preferred = world.revision, 1

    def is_fresh():
        assert world.age <= 100

    world.run(300, is_fresh)
    assert int(world.state.progress().version) == world.changes[-1] and lists(world) == 1


def test_under_the_defaults_lists_make_up_for_a_slow_link():
    world = World(DEFAULT)
    world.change_every, world.link = 1, "slow"

    def is_fresh():
        assert world.age <= 200

    world.run(1)
    world.run(600, is_fresh)
    assert 4 <= world.requests["list, behind"] <= 8


@pytest.mark.parametrize("turn", [0, 1])
@pytest.mark.parametrize("sick", [0, 1])
def test_a_round_robin_balancer_does_not_keep_the_watch_on_the_bad_server(sick, turn):
    world = World(DEFAULT)
    world.change_every, world.preferred = 80, None
    world.run(100)
    world.servers[sick].stuck_at = world.revision
    for _ in range(turn):
        world._connect()

    def is_fresh():
        assert world.age <= 150

    world.run(600, is_fresh)


@pytest.mark.parametrize("is_cached", [False, True], ids=["events", "watch cache turned off"])
@pytest.mark.parametrize("missed", [10_000, 60_000])
def test_a_watch_that_is_silent_while_it_replays_history_is_no_proof(missed, is_cached):
    world = World(Policy(45, 300, math.inf, is_cached))
    world.replay_rate = 4000
    world.run(50)
    world.link = "down"
    world.run(1)
    world.revision += missed
    world.change_every = 1
    world.run(1)
    world.link, world.change_every = "ok", None
    world.state.want_proof(world.now)
    world.run(60)
    assert world.age < 60 and lists(world) == 1


def test_only_what_the_sink_was_given_moves_the_version_of_events():
    state = synced(Policy(45, 300, math.inf, is_cached_by_server=False))
    probe(state, 45, "20")
    watch(state, 45)
    for now in (50, 60):
        check = state.begin_check(now)
        state.check_probed(check, str(now), ELSEWHERE, now)
        check.watch_accepted(ELSEWHERE, now)
        check.changed("15", now)
        state.check_watched(check, now + 1)
    assert (state.progress().version, state.outrun_at) == ("10", 54)
    state.advanced("15", True, 62)
    state.watch_ended(90)
    probe(state, 90, "70")
    watch(state, 90)
    state.watch_ended(135)
    assert state.progress().version == "20"


def test_short_watches_grow_until_a_large_object_gets_through():
    state, lengths = synced(), []
    state.begin_probe(45)
    state.failed(Fault("unreachable", ""), 45)
    for now in (46, 47, 48):
        probe(state, now)
        lengths.append(watch(state, now))
        state.failed(Fault("behind", ""), now)
    assert lengths == [1, 2, 4]


def test_watches_that_end_at_once_get_only_the_lists_that_freshness_needs():
    world = World(DEFAULT)
    world.run(1)
    world.link = "ends at once"

    def is_fresh():
        assert world.age <= 300

    world.run(3600, is_fresh)
    assert lists(world) <= 3600 / 150 + 3 and world.requests["watch"] <= 3600 / 15


EVENTS = st.one_of(
    st.tuples(st.just("link"), st.sampled_from(["ok", "slow", "silent", "down", "throttled", "ends at once"])),
    st.tuples(st.just("change_every"), st.sampled_from([None, 1, 3, 20])),
    st.tuples(st.just("preferred"), st.integers(0, 1)),
    st.tuples(st.sampled_from(["lose etcd", "regain etcd"]), st.integers(0, 1)),
    st.tuples(st.sampled_from(["compact", "want proof"]), st.none()),
)


@settings(max_examples=250)
@given(
    st.lists(st.tuples(EVENTS, st.sampled_from([0.125, 0.5, 2, 9])), max_size=15),
    st.sampled_from([1.5, 3, 12]),
    st.booleans(),
    st.booleans(),
)
def test_whatever_happens_the_proof_is_true_and_it_recovers(story, max_staleness, bookmarks, is_cached):
    """World.run checks on each tick that every change from before `as_of` has been applied."""
    random.seed(0)
    world = World(Policy(45, max_staleness, 40, is_cached_by_server=is_cached), bookmarks=bookmarks and is_cached)
    world.change_every = 3
    for (what, value), seconds in story:
        if what == "lose etcd":
            world.servers[value].stuck_at = world.servers[value].stuck_at or world.revision
        elif what == "regain etcd":
            world.servers[value].stuck_at = None
        elif what == "compact":
            world.compacted = world.revision
        elif what == "want proof":
            world.state.want_proof(world.now)
        else:
            setattr(world, what, value)
        world.run(seconds)
    world.link, world.servers[world.preferred].stuck_at = "ok", None  # the other server may still be without etcd
    world.run(35)
    progress = world.state.progress()
    assert world.age <= max_staleness and (progress.fault, progress.alarmed) == (None, False)
