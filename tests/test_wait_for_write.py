"""Against the real server, with the informer's own watch held back so that returning early would show."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from kubernetes_asyncio.client import CoreV1Api

from labelcache import ObjectError, StaleError, WaitTimeout
from tests.support.objects import config_map, crd, manifest, names, pod, secret
from tests.support.waiting import converged, eventually, install

SCOPES = pytest.mark.parametrize("selector", ["", "!outside"], ids=["whole", "filtered"])


@pytest.fixture
async def cache(new_cache, relay):
    return new_cache(relay.url)


@pytest.fixture
def lagging(relay):
    @asynccontextmanager
    async def hold_back():
        assert relay.disturb("go_silent")
        await asyncio.sleep(0.01)
        yield
        asyncio.get_running_loop().call_later(0.15, relay.disturb, None)

    return hold_back


@SCOPES
async def test_each_kind_of_write_as_a_model(cache, client, lagging, ns, selector):
    v1, secrets = CoreV1Api(client), await cache.informer("secrets", namespace=ns, selector=selector)
    writes = [
        (lambda: v1.create_namespaced_secret(ns, secret("s", ns, {"v": "1"})), {"1": 1}),
        (lambda: v1.replace_namespaced_secret("s", ns, secret("s", ns, {"v": "2"})), {"2": 1}),
        (lambda: v1.patch_namespaced_secret("s", ns, {"metadata": {"labels": {"v": "3"}}}), {"3": 1}),
        (lambda: v1.delete_namespaced_secret("s", ns), {}),
        (lambda: v1.create_namespaced_secret(ns, secret("s", ns, {"v": "4"})), {"4": 1}),
        (lambda: v1.delete_collection_namespaced_secret(ns), {}),
    ]
    for write, expected in writes:
        async with lagging():
            written = await write()
        await secrets.wait_for_write(written, timeout=30)
        assert secrets.count_by("v") == expected


@SCOPES
async def test_deletions(api, cache, client, lagging, ns, selector):
    pods = await cache.informer("pods", namespace=ns, selector=selector)
    secrets = await cache.informer("secrets", namespace=ns, selector=selector)
    held = {"finalizers": ["example.com/hold"]}
    for each in (pod("now", ns), pod("slowly", ns, nodeName="n"), secret("held", ns, metadata=held)):
        await (pods if each["kind"] == "Pod" else secrets).wait_for_write(await api.create(each))

    async def after(write, informer):
        async with lagging():
            written = await write
        await informer.wait_for_write(written, timeout=30)
        return {each.name: bool(each.field("metadata.deletionTimestamp")) for each in informer.list()}

    assert await after(api.delete(pod("now", ns)), pods) == {"slowly": False}
    assert await after(api.delete(pod("slowly", ns)), pods) == {"slowly": True}
    assert await after(CoreV1Api(client).delete_namespaced_secret("held", ns), secrets) == {"held": True}
    assert await after(api.patch(secret("held", ns), {"metadata": {"finalizers": None}}), secrets) == {}


@pytest.mark.parametrize(("selector", "undo"), [("", "delete"), ("!outside", "delete"), ("!outside", "relabel")])
async def test_an_object_that_the_cache_has_not_seen_yet_cannot_appear_later(api, cache, lagging, ns, selector, undo):
    secrets = await cache.informer("secrets", namespace=ns, selector=selector)
    async with lagging():
        made = await api.create(secret("brief", ns))
        written = await (api.delete(made) if undo == "delete" else api.relabel(made, outside=""))
    await secrets.wait_for_write(written, timeout=30)
    assert int(secrets._caller.shared.freshness.progress(ns).version) > int(made["metadata"]["resourceVersion"])
    assert secrets.list() == []


async def test_writes_that_make_no_event_return_promptly(api, cache, new_namespace, ns):
    secrets = await cache.informer("secrets", namespace=ns, selector="!outside", fields="type!=other")
    inside, seen = await api.create(secret("inside", ns)), await api.create(secret("seen", ns))
    deletion = await api.delete(seen)
    await converged(secrets, api, f"/api/v1/namespaces/{ns}/secrets")
    for written in (
        await api.relabel(inside),
        deletion,
        await api.create(secret("by-label", ns, {"outside": ""})),
        await api.create(secret("by-field", ns, type="other")),
        await api.relabel(secret("by-label", ns), more="1"),
        await api.delete(secret("by-label", ns)),
        await api.create(secret("by-namespace", await new_namespace())),
    ):
        await secrets.wait_for_write(written, timeout=30)  # the next bookmark is 45 s away
    assert names(secrets.list()) == ["inside"]


async def test_custom_resources(api, cache, lagging, ns, group):
    await install(api, crd(group))
    widgets, widget = await cache.informer(f"widgets.{group}"), manifest(f"{group}/v1", "Widget", "w", ns)
    for write, count in ((api.create, 1), (api.delete, 0)):
        async with lagging():
            written = await write(widget)
        await widgets.wait_for_write(written, timeout=30)
        assert len(widgets) == count


async def test_what_is_not_a_write_of_this_kind(api, cache, client, ns):
    secrets = await cache.informer("secrets", namespace=ns)
    other = await api.create(config_map("c", ns))
    (listed,) = (await CoreV1Api(client).list_namespaced_config_map(ns)).items
    for wrong in (other, listed, await api.delete(other)):
        with pytest.raises(ObjectError, match=r"(?i)write is of 'configmap.* has secrets"):
            await secrets.wait_for_write(wrong)
    with pytest.raises(ObjectError, match="what the server answered"):
        await secrets.wait_for_write(secret("unsent", ns))
    with pytest.raises(ObjectError, match="NoneType"):
        await secrets.wait_for_write(None)


async def test_a_timeout_says_what_was_awaited_and_seen(api, cache, relay, ns, metric):
    secrets = await cache.informer("secrets", namespace=ns)
    await relay.go_down()
    await eventually(lambda: metric("errors_total"))
    written = await api.create(secret("s", ns))
    version = written["metadata"]["resourceVersion"]
    with pytest.raises(WaitTimeout, match=rf"'{ns}/s' at version {version}; last saw version \d+ of secrets.*broke"):
        await secrets.wait_for_write(written, timeout=0.2)


async def test_a_helper_watch_that_ends_early_proves_nothing_and_backs_off(api, cache, relay, ns):
    await api.create(secret("a", ns))
    secrets = await cache.informer("secrets", namespace=ns)
    relay.disturb("go_silent")
    relay.inject("watch", "end", times=1000)
    with pytest.raises(WaitTimeout):
        await secrets.wait_for_write(await api.request("DELETE", f"/api/v1/namespaces/{ns}/secrets"), timeout=1.5)
    assert len(relay.requests("watch")) <= 6


async def test_closing_a_shared_informer_ends_its_wait(api, cache, relay, ns):
    secrets, _other = [await cache.informer("secrets", namespace=ns) for _ in range(2)]
    await relay.go_down()
    waiting = asyncio.create_task(secrets.wait_for_write(await api.create(secret("s", ns)), timeout=None))
    await asyncio.sleep(0.01)
    await secrets.close()
    with pytest.raises(StaleError, match="closed"):
        await waiting
