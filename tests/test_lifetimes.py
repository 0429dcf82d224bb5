"""What belongs to one caller ends with its informer, and health covers every informer that has been asked for."""

import asyncio
import gc
import sys
import weakref

import pytest
from kubernetes_asyncio.client import ApiClient, Configuration

from labelcache import Cache, ObjectError, SelectorError, StaleError, Store, SyncError, blocking
from tests.support.model import check_index, subscribers
from tests.support.objects import crd, names, pod
from tests.support.real import free_port
from tests.support.waiting import eventually


@pytest.fixture
async def cache(fake, registry):
    fake.apply(pod("a", labels={"x": "1", "y": "2"}))
    return fake.cache(registry=registry)


class Label:
    """An index or sum function that counts its calls."""

    def __init__(self, key):
        self.key, self.calls = key, 0

    def __call__(self, pod):
        self.calls += 1
        return pod.labels[self.key]


async def test_an_index_can_be_defined_anew_once_all_who_added_it_have_closed(fake, cache):
    first, second, later = [await cache.informer("pods") for _ in range(3)]
    old = Label("x")
    for each in (first, second):
        each.add_index("i", old)
    await first.close()
    with pytest.raises(SelectorError, match="already another index"):
        later.add_index("i", Label("y"))
    assert second.count(fields={"i": "1"}) == 1
    await second.close()
    with pytest.raises(SelectorError, match="no field 'i'"):
        later.count(fields={"i": "1"})
    later.add_index("i", Label("y"))
    fake.apply(pod("b", labels={"x": "1", "y": "2"}))
    await fake.settle()
    assert (later.count(fields={"i": "1"}), later.count(fields={"i": "2"}), old.calls) == (0, 2, 1)
    check_index(later)


async def test_a_standing_query_never_moves_to_another_index_of_the_same_name(fake, cache):
    adder, borrower = [await cache.informer("pods") for _ in range(2)]
    adder.add_index("i", Label("x"))
    view = borrower.view(fields={"i": "1"})
    async with borrower.events(fields={"i": "1"}, initial=False) as events:
        reading = asyncio.create_task(anext(events))
        await asyncio.sleep(0)
        await adder.close()
        borrower.add_index("i", Label("y"))
        fake.apply(pod("b", labels={"x": "2", "y": "1"}))
        await fake.settle()
        with pytest.raises(SelectorError, match="ended with the informer that added it"):
            await reading
    with pytest.raises(SelectorError, match="ended with the informer that added it"):
        view.list()


async def test_views_streams_and_waits_end_with_their_informer(fake, cache):
    other, total = await cache.informer("pods"), Label("x")
    others_view = other.view()
    async with await cache.informer("pods") as pods:
        view = pods.view(sums={"x": total})
        events = await pods.events().__aenter__()
        waiting = asyncio.create_task(pods.wait_for(lambda _: False, timeout=None))
        await asyncio.sleep(0)
    fake.apply(pod("b", labels={"x": "1"}))
    await fake.settle()
    for read in (view.list, pods.list, pods.view, lambda: pods.add_index("i", total)):
        with pytest.raises(StaleError, match="closed"):
            read()
    with pytest.raises(StaleError, match="closed"):
        await waiting
    assert [event async for event in events] == [] and total.calls == 1
    assert len(others_view) == 2 and len(set(subscribers(other))) == 1


async def test_a_blocking_informer_is_a_context_manager(fake):
    def program():
        with blocking.Cache(kubeconfig=fake.kubeconfig, registry=None) as cache:
            with cache.informer("pods") as pods:
                view = pods.view()
            with pytest.raises(StaleError, match="closed"):
                len(view)
            cache.wait_for_health()
        cache.wait_for_health(False)
        with pytest.raises(StaleError, match="closed"):
            cache.wait_for_health()

    await asyncio.to_thread(program)


async def test_a_closed_cache_is_freed(fake):
    async with Cache(kubeconfig=fake.kubeconfig) as cache:
        pods = await cache.informer("pods")
        pods.add_index("i", function := Label("x"))
    reference = weakref.ref(function)
    del cache, pods, function
    await eventually(lambda: gc.collect() is None or reference() is None)


READS = {
    "list": lambda reader: reader.list(),
    "get": lambda reader: reader.get("default/a"),
    "len": len,
    "view": lambda reader: reader.view(),
    "add_index": lambda reader: reader.add_index("other", "metadata.name"),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("when", ["at once", "on a change"])
async def test_a_function_cannot_read_its_own_informer(fake, cache, read, when):
    pods, twin = [await cache.informer("pods") for _ in range(2)]

    def nosy(pod):
        if when == "at once" or pod.name == "b":
            READS[read](twin)
        return "1"

    pods.add_index("nosy", nosy)
    summed, bystander = pods.view(sums={"nosy": nosy}), pods.view("x")
    for name in "bc":
        fake.apply(pod(name, labels={"x": "1"}))
    fake.delete("pods", "c")
    await fake.settle()
    for spoilt in (lambda: pods.list(fields={"nosy": "1"}), lambda: summed.sum("nosy")):
        with pytest.raises(ObjectError, match="must depend on its object alone"):
            spoilt()
    assert names(bystander.list()) == names(pods.list()) == ["a", "b"]
    check_index(pods)


def test_whatever_a_function_itself_raises_is_that_objects_failure():
    def looks_at_its_caller(pod):
        frame = sys._getframe(1)
        raise LookupError(frame.f_lineno)

    store = Store()
    store.add_index("exits", lambda _: sys.exit())
    store.add_index("looks", lambda pod: looks_at_its_caller(pod))
    store.upsert(pod("a"))
    for name, cause in (("exits", "SystemExit"), ("looks", "LookupError")):
        with pytest.raises(ObjectError, match=cause):
            store.list(fields={name: ""})
    assert names(store.list()) == ["a"]


def test_a_function_cannot_change_its_own_store_but_may_read_another():
    store, other = Store([pod("a")]), Store([pod("z")])
    store.add_index("fine", lambda _: len(other))
    store.add_index("writes", lambda _: store.upsert(pod("b")))
    with pytest.raises(ObjectError, match="must depend on its object alone"):
        store.list(fields={"writes": "x"})
    assert names(store.list(fields={"fine": 1})) == ["a"]


async def test_a_stream_with_unread_events_wakes_after_a_relist_that_does_not_concern_it(fake, cache):
    pods = await cache.informer("pods")
    async with pods.events("x") as events:
        fake.disconnect()
        for number in range(3000):
            fake.apply(pod(f"p{number}"))
        fake.compact()
        while pods._caller.table.is_settled:
            await asyncio.sleep(0)
        assert (await asyncio.wait_for(anext(events), 30)).object.name == "a"


async def test_an_informer_that_waits_for_its_crd_is_not_healthy(fake, cache, registry):
    def synced():
        return registry.get_sample_value("labelcache_synced", {"cache": "default", "resource": "widgets.example.com"})

    await cache.informer("pods")
    falling = asyncio.create_task(cache.wait_for_health(False))
    starting = asyncio.create_task(cache.informer("Widgets.example.com", timeout=None))
    await falling
    assert (cache.healthy, synced()) == (False, 0)
    fake.apply(crd("example.com"))
    await cache.wait_for_health()
    assert len(await starting) == 0 and synced() == 1


async def test_an_informer_that_waits_for_its_server_is_not_healthy(registry):
    async with (
        ApiClient(Configuration(host=f"http://127.0.0.1:{free_port()}")) as client,
        Cache(client, registry=registry) as cache,
    ):
        starting = asyncio.create_task(cache.informer("pods", timeout=None))
        await cache.wait_for_health(False)
        assert registry.get_sample_value("labelcache_synced", {"cache": "default", "resource": "pods"}) == 0
        rising = asyncio.create_task(cache.wait_for_health())
        await cache.close()
        with pytest.raises(SyncError, match="closed"):
            await starting
        with pytest.raises(StaleError, match="closed"):
            await rising
    assert not [family for family in registry.collect() if family.samples]
