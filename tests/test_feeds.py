"""From informers to a queue."""

import asyncio
import contextlib
import functools
import json
import math

import pytest

from labelcache import ScopeError, StaleError, Store, WorkQueue, generation_changed
from labelcache._runtime import unread
from tests.support.objects import config_map, manifest, names, node, pod
from tests.support.relay import status
from tests.support.waiting import eventually, is_stale


@pytest.fixture
def queue(registry):
    return WorkQueue(registry=registry, first_retry=0.01)


@pytest.fixture
def running(queue, fake):
    """Gives a function that waits, and then gives the keys that were reconciled since it was last called."""

    @contextlib.asynccontextmanager
    async def running():
        seen = []

        async def reconcile(key):
            seen.append(key)

        async def reconciled():
            await fake.settle()
            await queue.join()
            keys = sorted(set(seen), key=str)
            seen.clear()
            return keys

        task = asyncio.create_task(queue.run(reconcile))
        yield reconciled
        assert not task.done()
        task.cancel()
        await asyncio.wait([task])

    return running


def owned_by(owner, name, namespace="default"):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"]}
    return pod(name, namespace, metadata={"ownerReferences": [reference | {"uid": owner["metadata"].get("uid", "x")}]})


def replica_set(name, **sections):
    return manifest("apps/v1", "ReplicaSet", name, "default", **sections)


async def test_own_keys_owners_and_generations(fake, queue, running):
    first, second = (fake.apply(replica_set(name)) for name in ("first", "second"))
    cache = fake.cache()
    sets, pods = await cache.informer("replicasets"), await cache.informer("pods")
    queue.watch(sets, when=generation_changed)
    async with running() as reconciled:
        assert await reconciled() == ["default/first", "default/second"]
        queue.watch(pods, keys=sets.owning)
        fake.apply(replica_set("first", status={"replicas": 1}))
        fake.apply(pod("orphan"))
        assert await reconciled() == []
        fake.apply(owned_by(first, "p"))
        assert await reconciled() == ["default/first"]
        fake.apply(owned_by(second, "p"))
        assert await reconciled() == ["default/first", "default/second"]
        fake.apply(replica_set("first", spec={"replicas": 2}))
        assert await reconciled() == ["default/first"]
    fake.delete(first)
    await fake.settle()
    async with running() as reconciled:
        assert await reconciled() == ["default/second"]


async def test_a_kind_with_no_generation_always_passes(fake, queue, running):
    queue.watch((await fake.cache().informer("configmaps")).events("a", initial=False), when=generation_changed)
    async with running() as reconciled:
        for text in "12":
            fake.apply(config_map("other"))
            fake.apply(config_map("a", labels={"a": ""}, data={"k": text}))
            assert await reconciled() == ["default/a"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (lambda each: None, []),
        (lambda each: each.name, ["a"]),
        (lambda each: each, ["default/a"]),
        (lambda each: (each.namespace, each.name), [("default", "a")]),
        (lambda each: (each, None), ["default/a"]),
        (lambda each: (key for key in ["x", None, each, 7]), [7, "default/a", "x"]),
    ],
)
async def test_what_keys_may_give(fake, queue, running, keys, expected):
    fake.apply(pod("a"))
    queue.watch(await fake.cache().informer("pods"), keys=keys)
    async with running() as reconciled:
        assert await reconciled() == expected


async def test_a_function_that_raises_loses_nothing_and_holds_up_nothing(fake, queue, running, caplog):
    broken = {"a"}

    def keys(each):
        if each.name in broken:
            raise KeyError("tls")
        return each.labels["to"]

    queue.watch(await fake.cache().informer("pods"), keys=keys, when=lambda event: event.object.name != "c" or 1 / 0)
    async with running() as reconciled:
        for name, to in (("a", "first"), ("a", "second"), ("b", "other"), ("c", "unfiltered")):
            fake.apply(pod(name, labels={"to": to}))
            await fake.settle()
        fake.delete("pods", "a")
        assert await reconciled() == ["other", "unfiltered"]
        broken.clear()
        assert await eventually(reconciled) == ["first", "second"]
    assert [each.exc_info[0] for each in caplog.records] == [KeyError, ZeroDivisionError]


async def test_a_bug_after_an_outage_is_logged_and_given_up_in_the_end(fake, queue, running, caplog, monkeypatch):
    monkeypatch.setattr("labelcache._feed._LONGEST_RETRY", 0.001)
    errors = [StaleError("down")] * 30 + [KeyError("tls")] * 30

    def keys(each):
        raise errors.pop(0)

    fake.apply(pod("a"))
    queue.watch(await fake.cache().informer("pods"), keys=keys)
    async with running():
        await eventually(lambda: "keeps failing on 'default/a'" in caplog.text)
    assert (len(errors), len(caplog.records), caplog.text.count("KeyError: 'tls'")) == (20, 3, 1)


async def test_an_event_waits_for_another_informer_that_is_stale(api, relay, new_cache, cache, ns, queue, caplog):
    owner = await api.create(config_map("owner", ns))
    maps = await new_cache(relay.url, max_staleness=1.5).informer("configmaps", namespace=ns)
    queue.watch(await cache.informer("pods", namespace=ns), keys=maps.owning)
    relay.inject("watch probe list", status(503), math.inf)
    await eventually(lambda: is_stale(maps))
    seen = []

    async def reconcile(key):
        seen.append(key)
        queue.close()

    task = asyncio.create_task(queue.run(reconcile))
    await api.delete(await api.create(owned_by(owner, "p", ns)))
    await eventually(lambda: "cannot be answered yet" in caplog.text)
    relay.heal()
    await task
    assert seen == [f"{ns}/owner"] and caplog.text.count("cannot be answered yet") == 1


async def test_join_waits_for_the_objects_that_come_anew(fake, queue):
    fake.apply(pod("a"))
    queue.watch(await fake.cache().informer("pods"))
    seen = []

    async def reconcile(key):
        seen.append(key)

    for turn in (1, 2):
        task = asyncio.create_task(queue.run(reconcile))
        await queue.join()
        assert len(seen) == turn
        task.cancel()
        await asyncio.wait([task])


async def test_a_stream_that_overflowed_before_the_queue_ran_starts_again(fake, queue, running, monkeypatch):
    monkeypatch.setattr(unread, "MOST_PASSED", 1)
    queue.watch((await fake.cache().informer("pods")).events(initial=False))
    for name in "abc":
        fake.delete(fake.apply(pod(name)))
    fake.apply(pod("stays"))
    await fake.settle()
    async with running() as reconciled:
        assert await eventually(reconciled) == ["default/stays"]


async def test_misuse_of_watch(fake, queue):
    pods = await fake.cache().informer("pods")

    async def keys(each): ...

    for source, options in ((Store(), {}), (pods, {"keys": keys}), (pods, {"when": True})):
        with pytest.raises(TypeError):
            queue.watch(source, **options)
    await pods.close()
    with pytest.raises(StaleError):
        queue.watch(pods)


async def test_retry_backs_off_with_no_error(queue, caplog, metric):
    moments = []

    async def reconcile(key):
        moments.append(asyncio.get_running_loop().time())
        for _ in range(2 if len(moments) < 5 else 0):
            queue.retry(key)
        if len(moments) == 5:
            queue.close()

    queue.add("a")
    await queue.run(reconcile)
    assert moments[4] - moments[3] >= 0.04 and (caplog.text, metric("workqueue_retries_total")) == ("", 0)
    queue.add("late")
    assert (len(queue), repr(queue)) == (0, "<WorkQueue 'default', closed>")


async def test_a_plain_function_is_refused_as_a_reconciler(queue):
    calls = []

    def plain(key):
        calls.append(key)

    queue.add("a")
    for reconcile in (plain, functools.partial(plain), print, None):
        with pytest.raises(TypeError, match="async def"):
            await queue.run(reconcile)
    assert calls == []
    with pytest.raises(TypeError, match="async def"):
        await queue.run(lambda key: plain(key))
    running = asyncio.create_task(queue.run(lambda key: asyncio.to_thread(plain, key)))
    await eventually(lambda: len(calls) == 2)
    queue.close()
    await running


async def test_owning(fake):
    owner, machine = fake.apply(replica_set("r")), fake.apply(node("n"))
    cache = fake.cache()
    sets, nodes = await cache.informer("replicasets", namespace="default"), await cache.informer("nodes")
    assert names(sets.owning(owned_by(owner, "p"))) == ["r"] and names(nodes.owning(owned_by(machine, "p"))) == ["n"]
    earlier = owner | {"metadata": {"name": "r", "uid": "another"}}
    assert sets.owning(owned_by(earlier, "p")) == sets.owning(owned_by(machine, "p", "elsewhere")) == []
    assert (await cache.informer("replicasets")).owning(owned_by(owner, "p", "elsewhere")) == []
    for namespace in ("elsewhere", None):
        with pytest.raises(ScopeError):
            sets.owning(owned_by(owner, "p", namespace))
    assert names(Store([replica_set("r")]).owning(owned_by(replica_set("r"), "p"))) == ["r"]


async def test_by_key_kind_annotations_and_reprs(fake):
    fake.apply(pod("a", labels={"app": "web"}, metadata={"annotations": {"note": "hunter2"}}))
    cache = fake.cache()
    pods = await cache.informer("pods", selector="app", metadata_only=True)
    by_key = pods.by_key
    fake.apply(pod("b", labels={"app": "web"}))
    await fake.settle()
    assert (list(by_key), len(by_key), by_key.get("default/c"), 7 in by_key) == (
        ["default/a", "default/b"],
        2,
        None,
        False,
    )
    seen = []
    for key, each in by_key.items():
        seen.append((key, each.kind, json.dumps(each.annotations)))
        for name in "ab" * (key == "default/a"):
            fake.delete("pods", name)
        await fake.settle()
    assert seen == [("default/a", "Pod", '{"note": "hunter2"}'), ("default/b", "Pod", "{}")] and not by_key
    with pytest.raises(ScopeError):
        by_key["a"]
    with pytest.raises(TypeError):
        by_key["default/a"] = each
    async with pods.events("app=web") as events:
        assert [repr(each) for each in (cache, pods, events, pods.view("a=b"))] == [
            f"<Cache 'default' of {fake.url}, watching pods>",
            "<Informer for pods, 'app', metadata only, 0 objects>",
            "<EventStream of pods matching 'app=web', 0 unread>",
            "<View of pods matching 'a=b' with 0 objects>",
        ]
