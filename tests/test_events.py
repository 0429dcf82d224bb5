import asyncio
import time
from types import SimpleNamespace

import pytest

from labelcache import ObjectError, StaleError, WaitTimeout
from labelcache._runtime import pacer, unread
from tests.support.model import subscribers
from tests.support.objects import config_map, names, pod
from tests.support.waiting import converged


def drain(events):
    return list(iter(events.take, None))


def summary(events):
    return [(event.type, event.object.name, event.gone) for event in drain(events)]


def web(name, version="1"):
    return pod(name, labels={"app": "web", "v": version})


@pytest.fixture
async def pods(fake):
    fake.apply(web("b"))
    fake.apply(web("a"))
    fake.apply(pod("db"))
    return await fake.cache().informer("pods")


async def test_replay_then_changes(fake, pods):
    async with pods.events("app=web") as events, pods.events(initial=False) as later:
        assert [(await anext(events)).object.name for _ in range(2)] == ["a", "b"]
        assert drain(later) == []
        fake.apply(web("a", "2"))
        event = await anext(events)
        assert (event.type, event.old.labels["v"], event.object.labels["v"]) == ("modified", "1", "2")
        fake.apply(web("db"))
        fake.apply(pod("b"))
        fake.delete("pods", "a")
        await fake.settle()
        assert summary(events) == [("added", "db", False), ("deleted", "b", False), ("deleted", "a", True)]


async def test_a_deletion_carries_the_final_state(api, cache, ns):
    made = await api.create(pod("p", ns, {"app": "web"}, nodeName="n"))
    pods, narrow = (
        await cache.informer("pods", namespace=ns),
        await cache.informer("pods", namespace=ns, selector="app"),
    )
    async with pods.events(initial=False) as events, narrow.events(initial=False) as unsure:
        final = await api.delete(made, gracePeriodSeconds=0)
        for informer in (pods, narrow):
            await informer.wait_for(lambda found: not found)
        (event,) = drain(events)
        assert (event.type, event.gone, event.old, event.object) == ("deleted", True, made, final)
        assert summary(unsure) == [("deleted", "p", None)]


async def test_a_slow_reader_gets_changes_merged(fake, pods):
    async with pods.events("app=web", initial=False) as events:
        for version in range(2, 300):
            fake.apply(web("a", str(version)) if version % 2 else pod("a"))
            fake.delete(fake.apply(web(f"brief-{version}")))
            fake.delete("pods", "b")
            fake.apply(web("b", str(version)))
        await fake.settle()
        seen = [(e.type, e.object.name, e.old and e.old.labels["v"], e.object.labels["v"]) for e in drain(events)]
        assert [each for each in seen if each[1] == "a"] == [("modified", "a", "1", "299")]
        expected = []
        for version in map(str, range(2, 300)):
            expected += [("added", f"brief-{version}", None, "1"), ("deleted", f"brief-{version}", "1", "1")]
            expected += [("deleted", "b", *[str(int(version) - 1)] * 2), ("added", "b", None, version)]
        assert [each for each in seen if each[1] != "a"] == expected


async def test_an_object_that_came_and_went_unread_ends_with_its_final_state(api, cache, ns):
    pods = await cache.informer("pods", namespace=ns)
    async with pods.events() as events:
        for phase in ("Failed", "Succeeded"):
            made = await api.create(pod("task", ns))
            await api.patch(made, {"status": {"phase": phase}}, "/status")
            await pods.wait_for_write(await api.delete(made, gracePeriodSeconds=0))
        seen = drain(events)
    assert [(each.type, each.gone) for each in seen] == [("added", False), ("deleted", True)] * 2
    assert [each.object.field("status.phase") for each in seen[1::2]] == ["Failed", "Succeeded"]
    assert [each.old for each in seen[1::2]] == [each.object for each in seen[::2]]


@pytest.mark.slow
@pytest.mark.parametrize("limit", [("MOST_PASSED", 5), ("MOST_PASSED_BYTES", 4000)], ids=["objects", "bytes"])
async def test_a_stream_that_is_never_read_says_that_it_lost_events(fake, pods, monkeypatch, caplog, limit):
    monkeypatch.setattr(unread, *limit)
    for number in range(20):
        fake.apply(web(f"old-{number}"))
    await fake.settle()
    async with pods.events("app=web") as neglected, pods.events("app=web") as read:
        waiting = asyncio.create_task(pods.wait_for(lambda found: "last" in names(found)))
        for number in range(20):  # neither objects that were there at the start nor one that flaps count
            fake.delete("pods", f"old-{number}")
            fake.apply(web("a") if number % 2 else pod("a"))
        await fake.settle()
        assert neglected.take().type == "added"
        for number in range(20):
            drain(read)
            fake.delete(fake.apply(web(f"brief-{number}")))
            await fake.settle()
        assert summary(read) == [("added", "brief-19", False), ("deleted", "brief-19", True)]
        for _ in range(2):
            with pytest.raises(StaleError, match="came and went unread") as caught:
                await anext(neglected)
        assert caught.value.reason == "behind" and caplog.text.count("came and went unread") == 1
        fake.apply(web("last"))
        await waiting


async def test_a_relist_emits_only_real_differences(real, api, relay, new_cache, ns):
    maps = await new_cache(relay.url).informer("configmaps", namespace=ns)
    path = f"/api/v1/namespaces/{ns}/configmaps"
    made = {name: await api.create(config_map(name, ns)) for name in ("again", "gone", "moved", "same")}
    await converged(maps, api, path)
    async with maps.events(initial=False) as events:
        await relay.go_down()
        await api.delete(made["gone"])
        await api.relabel(made["moved"], v="2")
        await api.delete(made["again"])
        await api.create(config_map("again", ns))
        real.compact()
        relay.heal()
        await converged(maps, api, path)
        assert summary(events) == [
            ("deleted", "gone", True),
            ("deleted", "again", True),
            ("added", "again", False),
            ("modified", "moved", False),
        ]


async def test_a_cancelled_or_failed_reader_loses_nothing_and_harms_nobody(fake, pods):
    async with pods.events(initial=False) as events:
        with pytest.raises(RuntimeError):
            async with pods.events() as failing:
                await anext(failing)
                raise RuntimeError
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.01)
        fake.apply(pod("new"))
        assert (await anext(events)).object.name == "new"
    assert not subscribers(pods)


@pytest.mark.parametrize("closing", ["informer", "cache"])
async def test_closing_ends_the_stream(fake, closing):
    cache = fake.cache()
    pods, _keeps_the_watch_open = await cache.informer("pods"), await cache.informer("pods")
    async with pods.events() as events:
        reading = asyncio.create_task(anext(events, "ended"))
        waiting = asyncio.create_task(pods.wait_for(bool))
        await asyncio.sleep(0.01)
        await (pods if closing == "informer" else cache).close()
        assert await reading == "ended"
        with pytest.raises(StaleError, match="closed"):
            await waiting


async def test_a_stream_must_be_opened(pods):
    with pytest.raises(RuntimeError, match="async with"):
        await anext(pods.events())


async def test_a_stream_on_an_index_that_failed_raises_then_goes_on(fake, pods):
    pods.add_index("v", lambda pod: str(int(pod.labels.get("v", "0"))))
    async with pods.events(fields={"v": "5"}) as events:
        fake.apply(web("bad", "five"))
        with pytest.raises(ObjectError, match="default/bad"):
            await anext(events)
        fake.apply(web("bad", "05"))
        await fake.settle()
        assert summary(events) == [("added", "bad", False)]


async def test_wait_for(fake, pods):
    assert names(await pods.wait_for(lambda found: len(found) == 2, "app=web", timeout=0)) == ["a", "b"]
    gone = asyncio.create_task(pods.wait_for(lambda found: not found, "app=web"))
    fake.delete("pods", "a")
    await fake.settle()
    assert not gone.done()
    fake.delete("pods", "b")
    assert await gone == []


async def test_a_timeout_says_what_was_awaited_and_seen(pods):
    def all_gone(found):
        return not found

    with pytest.raises(WaitTimeout, match=r"0.05 s.*all_gone on pods matching 'app=web'.*2 objects, 'default/a'"):
        await pods.wait_for(all_gone, "app=web", timeout=0.05)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(pacer, "now", lambda: clock.now)
    return clock


@pytest.mark.parametrize(
    "costs", [[0.04], [0.04] * 10, [0.0009] * 10, [0.00005] * 500], ids=lambda each: f"{len(each)} of {each[0]}"
)
def test_waits_together_take_under_a_quarter_of_the_loop_and_a_cheap_one_is_checked_at_once(clock, costs):
    shared, spent = pacer.Pacer(), 0
    paces = [pacer.Pace(shared, lambda: clock.now) for _ in costs]
    cheap = pacer.Pace(shared, lambda: clock.now)
    while clock.now < 20:
        clock.now += 0.005  # the next event
        for pace, cost in [*zip(paces, costs, strict=True), (cheap, 0.00002)]:
            assert pace is not cheap or len(costs) > 10 or pace.rested_at <= clock.now
            if pace.rested_at <= clock.now:
                with pace.charged():
                    clock.now += cost
                spent += cost
    assert 0.05 < spent / clock.now < 0.25


def test_a_crowd_of_cheap_waits_does_not_make_a_dear_one_rest_for_long(clock):
    shared = pacer.Pacer()
    paces = [pacer.Pace(shared, lambda: clock.now) for _ in range(501)]
    for pace in paces:
        with pace.charged():
            clock.now += 0.005 if pace is paces[-1] else 0.00003
    assert paces[-1].rested_at - clock.now < 0.25


async def test_a_slow_predicate_rests_and_still_sees_the_last_change(fake, pods):
    calls = []

    def slow(found):
        calls.append(time.monotonic())
        time.sleep(0.02)
        return len(found) == 43

    waiting = asyncio.create_task(pods.wait_for(slow))
    for number in range(40):
        fake.apply(pod(f"p{number}"))
        await asyncio.sleep(0.005)
    assert len(await waiting) == 43
    assert 0.02 * (len(calls) - 1) / (calls[-1] - calls[0]) < 0.25


async def test_an_async_predicate_is_refused(pods):
    async def never(found):
        return False

    with pytest.raises(TypeError, match="plain function"):
        await pods.wait_for(never)


async def test_an_object_whose_index_failed_still_ends_as_deleted_and_in_order(fake, pods):
    pods.add_index("v", lambda each: int(each.labels.get("v", "0")))
    async with pods.events(fields="v=1", initial=False) as events:
        fake.apply(web("a", "x"))
        fake.apply(web("c"))
        fake.delete("pods", "a")
        await fake.settle()
        assert summary(events) == [("added", "c", False), ("deleted", "a", True)]
