"""Several namespaces with namespaced permissions, and metadata only."""

import dataclasses

import pytest
from kubernetes_asyncio.client import V1Secret

from labelcache import ScopeError, StaleError, SyncError
from tests.support.objects import config_map, crd, manifest, read_access, secret
from tests.support.real import LIMITED
from tests.support.waiting import eventually, install, is_stale


async def test_several_namespaces_with_only_roles(real, api, relay, new_cache, new_namespace):
    first, second, other = sorted([await new_namespace() for _ in range(3)])
    for namespace in (second, first):
        for each in (*read_access("reader", "configmaps", namespace), config_map("a", namespace, {"x": "1"})):
            await api.create(each)
    cache = new_cache(relay.url, LIMITED, max_staleness=3)
    with pytest.raises(SyncError, match=f"Role in {other}"):
        await cache.informer("configmaps", namespace=[first, other])
    maps = await cache.informer("configmaps", namespace=(second, first))
    assert [each.key for each in maps.list("x")] == [f"{first}/a", f"{second}/a"]
    for read in (lambda: maps.get("a"), lambda: maps.list(namespace=other), lambda: maps.get(f"{other}/a")):
        with pytest.raises(ScopeError):
            read()

    await relay.go_down()  # each namespace then relists, and must leave the other's objects alone
    await api.delete(config_map("a", first))
    real.compact()
    relay.heal()
    await maps.wait_for_write(await api.create(config_map("b", first)))
    await maps.wait_for_write(await api.create(config_map("b", second)))
    assert [each.key for each in maps.list()] == [f"{first}/b", f"{second}/a", f"{second}/b"]

    await api.delete(read_access("reader", "configmaps", second)[1])
    assert f"configmaps in {second}" in await eventually(lambda: is_stale(maps))
    with pytest.raises(StaleError):
        maps.list()


async def test_no_namespaces_is_not_all_of_them(cache):
    with pytest.raises(ScopeError, match="None for all"):
        await cache.informer("pods", namespace=[])


async def test_metadata_only(api, cache, ns):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u"}
    listed = await api.create(
        secret("listed", ns, {"a": "1"}, data={"k": "dg=="}, metadata={"ownerReferences": [owner]})
    )
    secrets = await cache.informer("secrets", namespace=ns, metadata_only=True, fields="type=Opaque")
    watched = await api.create(secret("watched", ns, data={"k": "dg=="}))
    await secrets.wait_for_write(watched)
    assert secrets.list() == [
        {key: obj[key] for key in ("kind", "apiVersion", "metadata")} for obj in (listed, watched)
    ]
    (found,) = secrets.list("a=1", owner="u", fields="metadata.name=listed")
    for read in (
        lambda: found["data"],
        lambda: found.get("data"),
        lambda: found.field("data.k"),
        lambda: found.decode(V1Secret),
        lambda: secrets.list(fields="type=Opaque"),
        lambda: secrets.add_index("k", "data.k"),
        lambda: secrets.view(sums={"k": "data.k"}),
    ):
        with pytest.raises(ScopeError, match="metadata_only"):
            read()
    partial = dataclasses.make_dataclass("Partial", [("api_version", str), ("metadata", dict)])
    assert found.decode(partial) == partial("v1", listed["metadata"])


async def test_metadata_only_for_a_custom_resource(api, cache, group):
    await install(api, crd(group, scope="Cluster"))
    widgets = await cache.informer(f"widgets.{group}", metadata_only=True)
    await widgets.wait_for_write(await api.create(manifest(f"{group}/v1", "Widget", "w", spec={})))
    assert sorted(widgets.get("w")) == ["apiVersion", "kind", "metadata"]
