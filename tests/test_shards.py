"""Informers that split a resource between them, on a server that ignores the shard and on one that applies it."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes_asyncio.client import CoreV1Api

from labelcache import ScopeError
from labelcache._kube import listing
from labelcache._selectors.shard import MAX_SHARDS, Shard, fnv1a
from labelcache.testing import FakeCluster
from tests.support.objects import names, pod, secret
from tests.support.relay import Relay, status
from tests.support.sharding import ShardingRelay, hash_of, range_in
from tests.support.ticker import Ticker
from tests.support.waiting import eventually


def index_of(obj, count):
    return hash_of(obj["metadata"]["uid"]) * count >> 64


def test_the_hash_gives_fnvs_published_values():
    for text, expected in (("", 0xCBF29CE484222325), ("a", 0xAF63DC4C8601EC8C), ("foobar", 0x85944171F73967E8)):
        assert fnv1a(text) == hash_of(text) == expected


@given(st.integers(1, 40), st.uuids().map(str) | st.text())
def test_the_ranges_are_equal_and_cover_every_hash_once(count, uid):
    shards = [Shard(index, count) for index in range(count)]
    ranges = [range_in(each.selector) for each in shards]
    assert [0, *(each.stop for each in ranges)] == [*(each.start for each in ranges), 2**64]
    assert {each.stop - each.start - 2**64 // count for each in ranges} <= {0, 1}
    assert [each.holds(uid) for each in shards] == [hash_of(uid) in each for each in ranges]


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ((4, 4), "from 0 to 3"),
        ((-1, 4), "from 0 to 3"),
        ((0, 0), "count is from 1"),
        ((0, MAX_SHARDS + 1), "count is from 1"),
        *((given, "two integers") for given in (("0", 4), (0, 4.0), (False, 2), 0, "01", (), (0, 1, 2))),
    ],
)
async def test_a_bad_shard_is_refused_before_any_request(fake, shard, message):
    async with fake.cache() as cache:
        with pytest.raises(ScopeError, match=message):
            await cache.informer("pods", shard=shard)
    assert not fake.requests


def test_a_blocking_cache_on_the_fake_cluster():
    with FakeCluster([pod(f"p{number:02}") for number in range(40)]) as cluster, cluster.cache() as cache:
        shards = [cache.informer("pods", shard=(index, 2)) for index in range(2)]
        everything = cache.informer("pods").list()
        for index, shard in enumerate(shards):
            assert shard.list() == [each for each in everything if index_of(each, 2) == index] != []
            assert f"shard {index} of 2" in repr(shard)


@pytest.fixture(params=[Relay, ShardingRelay], ids=["ignored", "applied"])
async def relay(request, real):
    async with request.param(real.url, real.ca) as relay:
        yield relay


@pytest.fixture
async def cache(new_cache, relay):
    return new_cache(relay.url, watch_timeout=2, relist_interval=None)


async def create_in(api, ns, index, labels=None, name=None):
    """An object in this one of two shards."""
    while index_of(made := await api.create(secret(name or f"in-{index}", ns, labels)), 2) != index:
        await api.delete(made)
    return made


@pytest.mark.parametrize("options", [{}, {"selector": "keep"}, {"metadata_only": True}], ids=str)
async def test_shards_are_disjoint_and_complete(api, relay, new_cache, ns, metric, monkeypatch, options):
    monkeypatch.setattr(listing, "PAGE_SIZE", 4)  # so that some pages have nothing for a shard
    cache, path = new_cache(relay.url, watch_timeout=1, relist_interval=1), f"/api/v1/namespaces/{ns}/secrets"

    async def churn(first):
        made = [await api.create(secret(f"s{first + number}", ns, {"keep": ""})) for number in range(12)]
        for each in made[:4]:  # under a new uid, and so most likely in another shard
            await api.delete(each)
            await api.create(secret(each["metadata"]["name"], ns, {"keep": ""}))
        await api.relabel(made[4], keep=None)
        await api.delete(made[5])

    async def is_split():
        listed = await api.list(path, labelSelector=options.get("selector", ""))
        expected = [[each["metadata"] for each in listed if index_of(each, 3) == index] for index in range(3)]
        return [[each["metadata"] for each in shard.list()] for shard in shards] == expected

    await churn(0)
    shards = [await cache.informer("secrets", namespace=ns, shard=(index, 3), **options) for index in range(3)]
    assert await is_split()
    await churn(100)
    await eventually(is_split)
    await eventually(lambda: metric("relists_total", reason="periodic") > 4)
    assert not metric("errors_total", reason="drift")

    relay.inject("watch", status(410), float("inf"))
    await eventually(lambda: metric("relists_total", reason="expired") >= 3)
    await churn(200)
    await eventually(is_split)
    assert getattr(relay, "withheld", 1)


async def test_a_stream_hears_only_of_its_own_objects(api, cache, ns):
    secrets = await cache.informer("secrets", namespace=ns, shard=(0, 2))
    ours = await create_in(api, ns, 0, name="reused")
    await secrets.wait_for_write(ours)
    async with secrets.events(initial=False) as events:
        await api.delete(ours)
        theirs = await create_in(api, ns, 1, name="reused")
        await secrets.wait_for_write(await api.relabel(theirs, a="b"))
        heard = list(iter(events.take, None))
    assert (heard[0].type, heard[0].object.uid, heard[0].gone) == ("deleted", ours["metadata"]["uid"], True)
    assert all(index_of(event.object, 2) == 0 for event in heard) and secrets.get("reused") is None


@pytest.mark.parametrize("selector", ["", "keep"])
async def test_a_wait_for_a_write_returns_whichever_shard_it_is_in(api, relay, new_cache, ns, selector):
    secrets = await new_cache(relay.url).informer("secrets", namespace=ns, selector=selector, shard=(0, 2))
    for index in (1, 0):
        made = await create_in(api, ns, index, {"keep": ""})
        await secrets.wait_for_write(made, timeout=20)
        assert names(secrets.list()) == names([made] if index == 0 else [])
        await secrets.wait_for_write(await api.relabel(made, more="1"), timeout=20)
        assert secrets.count("more") == 1 - index
        await secrets.wait_for_write(await api.delete(made), timeout=20)
        assert secrets.list() == []


async def test_an_object_whose_uid_is_replaced_in_etcd_leaves_its_shard(real, api, new_cache, ns):
    cache = new_cache()
    made = await create_in(api, ns, 0)
    shards = [await cache.informer("secrets", namespace=ns, shard=(index, 2)) for index in range(2)]
    metadata = {"name": made["metadata"]["name"], "namespace": ns}
    uid = next(each for each in (f"{n}-restored" for n in range(99)) if hash_of(each) >> 63)
    stored = json.dumps(made | {"metadata": metadata | {"uid": uid}}).encode()
    await asyncio.to_thread(real.put_in_etcd, {f"/registry/secrets/{ns}/{metadata['name']}": stored})
    await eventually(lambda: [len(each) for each in shards] == [0, 1])


async def test_an_empty_shard_stays_fresh_where_timeouts_are_ignored(real, api, new_cache, new_namespace, ns, metric):
    await create_in(api, ns, 1)
    async with Relay(real.url, real.ca) as relay, Ticker(api, await new_namespace()):
        relay.ignored_parameters = ["timeoutSeconds"]
        secrets = await new_cache(relay.url, watch_timeout=1).informer("secrets", namespace=ns, shard=(0, 2))
        await eventually(lambda: len(relay.requests("watch")) > 5)
        await secrets.wait_for_write({"kind": "SecretList"})  # which only proof can end
    assert metric("relists_total") == 1


async def test_wrap_never_answers_from_a_shard(api, client, new_cache, ns, metric):
    cache = new_cache(client=client)
    made = [await create_in(api, ns, index) for index in range(2)]
    await cache.informer("secrets", namespace=ns, shard=(0, 2))
    await cache.informer("secrets", namespace=ns, shard=(0, 1))
    listed = await cache.wrap(CoreV1Api(client)).list_namespaced_secret(ns)
    assert [each.metadata.name for each in listed.items] == names(made)
    assert (metric("wrapped_calls_total", source="cache"), metric("wrapped_calls_total", source="server")) == (0, 1)
