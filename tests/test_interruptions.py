"""Ctrl-C and a signal's timeout can land anywhere. These tests make one land on every line in turn."""

import asyncio
import dis
import functools
import gc
import itertools
import signal
import sys
import time
from pathlib import Path

import pytest
from msgspec import Struct

import labelcache
from labelcache import Selector, Store
from labelcache._backoff import Backoff
from labelcache._objects.codec import sections_of
from labelcache._store.query import Query
from labelcache._store.relist import Relist
from labelcache.testing import FakeCluster
from tests.support.model import check_index, inbox_of
from tests.support.objects import manifest, names, pod

PACKAGE = Path(labelcache.__file__).parent


class Alarm(Exception):
    """What a timeout's signal handler raises. Unlike KeyboardInterrupt, `except Exception` catches it."""


class Interrupter:
    """Raises on the n-th line that runs in the given parts of the package."""

    def __init__(self, line, error, parts):
        self.landed = False
        self._left, self._error = line, error
        self._prefixes = tuple(str(PACKAGE / part) for part in parts)

    def __enter__(self):
        gc.disable()  # it would run earlier scenarios' finalizers, in which Python ignores an exception
        self._previous = sys.gettrace()
        sys.settrace(self._enter_function)
        return self

    def __exit__(self, kind, *_):
        sys.settrace(self._previous)
        gc.enable()
        return kind is self._error

    def _enter_function(self, frame, *_):
        return self._step if frame.f_code.co_filename.startswith(self._prefixes) else None

    def _step(self, frame, event, _):
        if event == "line" and frame.f_lasti not in ways_out_of_with(frame.f_code) and not self.landed:
            self._left -= 1
            if self._left < 0:
                self.landed = True
                raise self._error
        return self._step


@functools.cache
def ways_out_of_with(code):
    """A tracer is called between the end of a `with` block and its `__exit__`, where no signal is ever handled."""
    instructions = list(dis.get_instructions(code))
    entries = [each for each in instructions if each.opname in ("BEFORE_WITH", "LOAD_SPECIAL")]
    return {
        each.offset
        for each in instructions
        for entry in entries
        if each.positions.lineno == entry.positions.lineno and each.offset > entry.offset
    }


def at_every_line(scenario, error, parts=("_store", "_runtime/inbox.py", "_runtime/unread.py")):
    for line in itertools.count():
        interrupter = Interrupter(line, error, parts)
        scenario(interrupter)
        if not interrupter.landed:
            assert line > 10
            return


def budget(name, size, app="a", uid="1"):
    """An object with labels, a number and a selector of its own."""
    spec = {"size": size, "selector": {"matchLabels": {"app": app}}}
    labels = {"app": app, "n": str(size)}
    metadata = {"uid": uid, "ownerReferences": [{"uid": "uid"}, {"uid": name}]}
    return manifest("policy/v1", "PodDisruptionBudget", name, "n", labels, spec=spec, metadata=metadata)


class Size(Struct, frozen=True):
    size: int


class Budget(Struct, frozen=True):
    spec: Size


class World:
    """A store with one of everything that is derived from its objects, beside a plain dict of what it should hold."""

    def __init__(self, count=3):
        objects = [budget(f"p{number:02}", number, "ab"[number % 2]) for number in reversed(range(count))]
        self.objects = {each["metadata"]["name"]: each for each in objects}
        self.store = Store(objects)
        self.store.add_index("size", lambda each: each["spec"]["size"])
        self.store.count("n>0", fields="metadata.name=p00")
        self.store.count(fields="metadata.name=p00", owner="uid")
        self.store.selecting(pod("p", "n"))
        self.view = self.store.view("app=a", sums={"size": "spec.size"})
        self.typed = self.store.typed(Budget)
        self.typed.list()
        self.inbox, self.replica = inbox_of(self.store, Query("app=a")), {}

    def check(self, *allowed):
        store, held = self.store, {each.name: each.to_dict() for each in self.store.list()}
        assert held in (allowed or [self.objects])
        everything = [held[name] for name in sorted(held)]
        in_a = [each for each in everything if each["metadata"]["labels"]["app"] == "a"]
        assert store.list() == everything and len(store) == len(held)
        assert store.list("app=a") == self.view.list() == store.selecting(pod("p", "n", {"app": "a"})) == in_a
        assert self.view.sum("size") == sum(each["spec"]["size"] for each in in_a)
        assert [each.spec.size for each in self.typed.list()] == [each["spec"]["size"] for each in everything]
        assert store.list("n>1") == [each for each in everything if each["spec"]["size"] > 1]
        for each in everything:
            assert each in store.list(fields={"size": each["spec"]["size"], "metadata.name": each["metadata"]["name"]})
        assert store.list("app=a", owner="uid") == in_a
        for event in iter(self.inbox.take, None):  # none is lost, and none comes twice
            assert self.replica.pop(event.object.name, None) == event.old
            assert (event.old is None) == (event.type == "added")
            if event.type != "deleted":
                self.replica[event.object.name] = event.object
        assert [self.replica[name] for name in sorted(self.replica)] == in_a
        check_index(store)
        self.objects = held

    def check_it_still_works(self):
        self.objects |= {"p00": budget("p00", 7, "b"), "last": budget("last", 8)}
        for name in ("p00", "last"):
            self.store.upsert(self.objects[name])
        self.check()


READS = {
    "re-ranks": lambda world: world.store.list(),
    "builds a field's index": lambda world: world.store.count_by("spec.size"),
    "reads more of a field": lambda world: world.store.list(owner="uid"),
    "sorts a key's values": lambda world: world.store.list(
        Selector.from_expressions([{"key": "labels/n", "operator": "Matches", "values": ["1*"]}])
    ),
    "builds a reverse index": lambda world: world.store.selecting(pod("p", "n"), path="spec.selector"),
    "adds an index": lambda world: world.store.add_index("app", lambda each: each.labels["app"]),
    "opens and closes a view": lambda world: world.store.view("n", sums={"s": "spec.size"}).close() or len(world.store),
}
ERRORS = pytest.mark.parametrize("error", [KeyboardInterrupt, Alarm])


@pytest.mark.slow
@ERRORS
@pytest.mark.parametrize("read", READS)
def test_a_read(read, error):
    def scenario(interrupter):
        world = World(10 if read == "re-ranks" else 2)
        finished = False
        with interrupter:
            READS[read](world)
            finished = True
        assert finished != interrupter.landed  # it reaches the caller, and is not blamed on an object
        world.check()
        if read != "adds an index":
            READS[read](world)
        world.check_it_still_works()

    at_every_line(scenario, error)


def stage_a_relist(world):
    """It deletes, adds, changes, relabels and re-creates."""
    world.objects = {
        "p00": budget("p00", 5),
        "p01": budget("p01", 1),
        "p02": budget("p02", 2, uid="2"),
        "new": budget("new", 9),
    }
    relist = Relist(world.store._table, None)
    relist.add(world.store._codec.pack(map(sections_of, world.objects.values())))
    world.store._table.apply(relist.differences(), limit=0)


@pytest.mark.slow
@ERRORS
def test_a_read_that_applies_a_relist(error):
    def scenario(interrupter):
        world = World(5)
        stage_a_relist(world)
        with interrupter:
            world.store.count()
        world.check()
        world.check_it_still_works()

    at_every_line(scenario, error)


@pytest.mark.slow
def test_a_read_that_mends_an_earlier_interruption():
    def scenario(interrupter):
        world = World()
        world.objects["p00"] = budget("p00", 5, "b")
        with Interrupter(3, KeyboardInterrupt, ["_store/index.py"]) as first:
            world.store.upsert(world.objects["p00"])
        with interrupter:
            world.store.count()
        assert first.landed
        world.check()

    at_every_line(scenario, KeyboardInterrupt)


@pytest.mark.slow
@ERRORS
@pytest.mark.parametrize(
    "written",
    [budget("new", 4), budget("p00", 4), budget("p00", 0, "b"), budget("p00", 0, uid="2"), None],
    ids=["add", "change", "relabel", "re-create", "delete"],
)
def test_a_write_happens_whole_or_not_at_all(written, error):
    def scenario(interrupter):
        world = World()
        world.check()
        name = written["metadata"]["name"] if written else "p00"
        after = {key: each for key, each in (world.objects | {name: written}).items() if each}
        with interrupter:
            world.store.upsert(written) if written else world.store.delete("n/p00")
        world.check(world.objects, after)
        world.check_it_still_works()

    at_every_line(scenario, error, ["_store", "_runtime/inbox.py", "_objects/codec.py", "_objects/compression.py"])


@pytest.mark.timeout(method="thread")  # the usual method needs the alarm for itself
@pytest.mark.parametrize("style", ["named arguments", "star"])
def test_a_real_signal_in_a_users_function_reaches_the_caller(style):
    def named(number, frame):
        raise TimeoutError

    def star(*_):
        raise TimeoutError

    def slow(each):
        if each.name in hanging:
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            time.sleep(60)
        return each.name

    store, hanging = Store([pod("a")]), {"a", "b"}
    previous = signal.signal(signal.SIGALRM, star if style == "star" else named)
    try:
        with pytest.raises(TimeoutError):
            store.add_index("slow", slow)
        hanging.remove("a")
        store.add_index("slow", slow)
        with pytest.raises(TimeoutError):
            store.upsert(pod("b"))
        hanging.remove("b")
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert names(store.list(fields={"slow": ["a", "b"]})) == ["a", "b"]


@pytest.mark.slow
@ERRORS
def test_an_informer_heals_wherever_its_own_work_is_interrupted(error, monkeypatch):
    """On the main thread, a signal lands in whichever task is running. The program then runs its loop again."""
    parts = ["_store/table.py", "_kube/reflector.py", "_kube/sync_state.py", "_kube/proof.py", "_runtime/shared.py"]
    monkeypatch.setattr(Backoff, "delay", lambda *_: 0)
    loop = asyncio.new_event_loop()

    def finish(job):
        task = loop.create_task(asyncio.wait_for(job, 30))
        while not task.done():
            try:
                loop.run_until_complete(asyncio.wait([task]))
            except KeyboardInterrupt:
                continue
        return task.result()

    async def start():
        cluster = await FakeCluster().__aenter__()
        pods = await cluster.cache(registry=None).informer("pods")
        return cluster, pods, await pods.events().__aenter__()

    cluster, pods, events = finish(start())
    turns = itertools.count()

    def scenario(interrupter):
        turn = str(next(turns))
        cluster.apply(pod("p", labels={"turn": turn}))
        with interrupter:
            finish(asyncio.sleep(0.005))
        finish(cluster.settle())
        assert pods.count_by("turn") == {turn: 1}
        assert [event.object.labels["turn"] for event in iter(events.take, None)] == [turn]
        check_index(pods)

    try:
        at_every_line(scenario, error, parts)
    finally:
        finish(cluster.__aexit__())
        loop.close()
