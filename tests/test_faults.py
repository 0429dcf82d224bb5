"""Faults on the wire: the real API server, behind a relay that spoils what it is told to."""

import asyncio
import itertools
import logging
import math
import time
import traceback

import pytest
from kubernetes_asyncio.client import CoreV1Api

from labelcache import Cache, LabelCacheError, StaleError, SyncError
from labelcache._kube import listing
from tests.support.api import ApiError, path_of
from tests.support.model import check_index
from tests.support.objects import config_map, crd, manifest, names, read_access, secret
from tests.support.real import ADMIN, LIMITED
from tests.support.relay import status
from tests.support.waiting import converged, eventually, install, is_stale, times_out_with


@pytest.fixture
def path(ns):
    return f"/api/v1/namespaces/{ns}/configmaps"


@pytest.fixture
def watch(relay, new_cache, ns):
    async def start(resource="configmaps", **options):
        return await new_cache(relay.url, **options).informer(resource, namespace=ns)

    return start


def gaps(requests):
    return [later.at - earlier.at for earlier, later in itertools.pairwise(requests)]


async def test_changes_missed_before_a_410(real, api, relay, watch, ns, path, metric):
    made = {name: await api.create(config_map(name, ns, {"v": "old"})) for name in ("gone", "moved", "again", "same")}
    maps = await watch()
    before, states = maps.list(), []
    await relay.go_down()
    await api.delete(made["gone"])
    await api.relabel(made["moved"], v="new")
    await api.delete(made["again"])
    await api.create(config_map("again", ns, {"v": "old"}))
    real.compact()
    relay.heal()
    after = await api.list(path)
    while not states or states[-1] != after:
        states.append(maps.list())
        await asyncio.sleep(0)
    assert all(state in (before, after) for state in states)
    assert names(maps.list("v=old")) == ["again", "same"]
    assert maps.get("same") is before[-1]
    assert metric("relists_total", reason="expired") == 1
    check_index(maps)


@pytest.mark.parametrize("fault", ["hang", "go_silent"])
async def test_a_connection_that_carries_nothing(api, relay, watch, ns, path, metric, fault):
    maps = await watch(watch_timeout=1)
    rule = relay.inject("watch", fault)
    await eventually(lambda: rule.times == 0)
    await api.create(config_map("meanwhile", ns))
    await converged(maps, api, path)
    assert (metric("errors_total", reason="timeout"), metric("relists_total")) == (1, 1)


@pytest.mark.parametrize("fault", ["hang", "go_silent"])
async def test_a_list_that_carries_nothing(relay, watch, metric, fault):
    relay.inject("list", fault)
    assert (await watch(watch_timeout=1)).list() == []
    assert metric("errors_total", reason="timeout") == 1


async def test_when_every_watch_is_swallowed_lists_keep_it_right(api, relay, watch, ns, path, metric):
    relay.inject("watch", "go_silent", math.inf)
    maps = await watch(watch_timeout=1)
    await api.create(config_map("meanwhile", ns))
    await converged(maps, api, path)
    assert metric("relists_total", reason="silence") == 1


@pytest.mark.parametrize("fault", ["cut_mid_line", "end_mid_line"])
async def test_half_a_line_is_dropped(api, relay, watch, ns, path, metric, fault):
    maps = await watch()
    applied = await api.create(config_map("applied", ns))
    await converged(maps, api, path)
    assert relay.disturb(fault) == 1
    await api.create(config_map("torn", ns))
    await converged(maps, api, path)
    assert relay.requests("watch")[1].query["resourceVersion"] == applied["metadata"]["resourceVersion"]
    assert (metric("errors_total", reason="disconnected"), metric("relists_total")) == (1, 1)


@pytest.mark.parametrize(("fault", "logged"), [("garble", "does not parse"), ("flood", "limit of 32 MiB")])
async def test_a_bad_line_is_never_skipped(api, relay, watch, ns, metric, caplog, fault, logged):
    secrets = await watch("secrets")
    relay.disturb(fault)
    await api.create(secret("spoilt", ns, data={"password": "aHVudGVyMg=="}))
    await converged(secrets, api, f"/api/v1/namespaces/{ns}/secrets")
    assert metric("errors_total", reason="malformed") == metric("relists_total", reason="malformed") == 1
    assert logged in caplog.text and "aHVudGVyMg" not in caplog.text


async def test_a_huge_event_arrives_whole(api, watch, ns, metric):
    maps = await watch()
    data = {"text": "<" * 1_000_000 + "\x85\u2028end"}
    await api.create(config_map("huge", ns, data=data))
    assert (await eventually(lambda: maps.get("huge")))["data"] == data
    assert metric("errors_total") == 0
    assert (await watch()).get("huge")["data"] == data


async def test_the_continue_token_keeps_expiring(real, api, relay, watch, ns, path, metric, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    made = [await api.create(config_map(f"c{number}", ns)) for number in range(6)]

    async def expire(seen):
        if seen.kind == "page":
            await api.delete(made.pop(0))  # it was on the first page, which must be dropped
            real.compact()

    relay.before_forwarding = expire
    maps = await watch()
    assert maps.list() == made
    await relay.go_down()
    real.compact()
    relay.heal()
    await eventually(lambda: metric("errors_total", reason="continue_expired") == 2)
    await converged(maps, api, path)


@pytest.mark.parametrize(("kind", "code"), [("list", 429), ("watch", 503)])
async def test_retry_after_is_honoured(relay, watch, kind, code):
    relay.inject(kind, status(code, retry_after=1), times=2)
    await watch()
    assert len(gaps(relay.requests(kind))) == 2 and min(gaps(relay.requests(kind))) >= 1


async def test_too_large_resource_version(api, relay, watch, ns, metric):
    with pytest.raises(ApiError, match="ResourceVersionTooLarge") as caught:  # the real answer, to play back
        await api.list("/api/v1/secrets", resourceVersion=str(10**9), resourceVersionMatch="NotOlderThan")
    relay.inject("watch", status(**caught.value.status))
    await watch("secrets")
    assert metric("relists_total", reason="rollback") == 1
    assert gaps(relay.requests("watch"))[0] >= 1


@pytest.mark.parametrize("fault", ["end", "refuse", status(500), status(410)], ids=["end", "refuse", "500", "410"])
async def test_watches_that_fail_at_once_back_off_and_never_give_up(api, relay, watch, ns, path, metric, fault):
    maps = await watch()
    relay.inject("watch", fault, math.inf)
    relay.disturb("cut")
    await eventually(lambda: metric("errors_total") >= 5)
    attempts = relay.requests("watch")[1:]
    assert len(attempts) <= 2 * metric("errors_total")  # aiohttp retries a dropped one itself
    assert attempts[-1].at - attempts[0].at >= 0.2 + 0.4 + 0.8
    relay.heal()
    await api.create(config_map("after", ns))
    await converged(maps, api, path)


async def test_an_outage(api, relay, new_cache, ns, path, metric, caplog):
    caplog.set_level(logging.INFO, "labelcache")
    cache = new_cache(relay.url, max_staleness=3, name="strict")
    maps = await cache.informer("configmaps", namespace=ns)
    relay.inject("watch probe list", status(503), math.inf)
    await eventually(lambda: is_stale(maps))
    for read in (maps.list, maps.count, maps.explain, maps.__len__, lambda: maps.get("a"), lambda: maps.count_by("a")):
        with pytest.raises(StaleError, match=f"no proof of freshness for \\d+ s of configmaps in {ns}: .*503"):
            read()
    assert not cache.healthy
    assert metric("stale") == 1 and metric("contact_age_seconds") >= 3
    await eventually(lambda: metric("errors_total") >= 5)
    relay.heal()
    await converged(maps, api, path)
    await eventually(lambda: cache.healthy and metric("stale") == 0 and "back in contact" in caplog.text)
    assert [record.getMessage().split(": ")[1] for record in caplog.records] == ["lost contact", "back in contact"]


async def test_without_max_staleness_it_keeps_serving(api, relay, watch, ns, metric):
    made = await api.create(config_map("kept", ns))
    lenient, strict = await watch(max_staleness=None), await watch(max_staleness=2)
    await relay.go_down()
    await eventually(lambda: is_stale(strict))
    assert lenient.list() == [made]


async def test_reads_check_the_clock_themselves(watch):
    maps = await watch(max_staleness=1.5)
    time.sleep(1.6)  # the loop is blocked, so no timer can have fired
    assert is_stale(maps)
    await eventually(lambda: maps.list() == [])


async def test_permission_is_taken_away_and_given_back(api, watch, ns, path):
    role, binding = read_access("reader", "configmaps", ns)
    await api.create(role)
    await api.create(binding)
    maps = await watch(token=LIMITED, max_staleness=2)
    await api.delete(binding)
    assert '"list" and "watch"' in await eventually(lambda: is_stale(maps))
    await api.create(config_map("meanwhile", ns))
    await api.create(binding)
    await converged(maps, api, path)


async def test_a_crd_is_installed_late_edited_deleted_and_made_again(api, relay, new_cache, ns, group, caplog):
    cache = new_cache(relay.url, watch_timeout=1)
    starting = asyncio.create_task(cache.informer(f"widgets.{group}"))
    await eventually(lambda: "waiting for" in caplog.text)
    assert not cache.healthy
    schema = {"type": "object", "properties": {"size": {"type": "integer"}}}
    definition = crd(group, schema=schema)
    await install(api, definition)
    widgets = await starting
    made = await api.create(manifest(f"{group}/v1", "Widget", "a", ns))
    await eventually(lambda: widgets.list() == [made])

    schema["properties"]["size"]["default"] = 3  # changes the object, but not its resourceVersion
    await api.patch(definition, {"spec": definition["spec"]})
    await eventually(lambda: widgets.list() == [made | {"size": 3}])

    moved = crd(group, versions=("v1", "v2"), schema=schema)
    moved["spec"]["versions"][0]["served"] = False
    await api.patch(definition, {"spec": moved["spec"]})
    await eventually(lambda: widgets.get("a", namespace=ns)["apiVersion"] == f"{group}/v2")

    await relay.go_down()  # so that the DELETED events are missed
    await api.delete(definition)

    async def is_gone():
        return definition["metadata"]["name"] not in names(await api.list(path_of(definition).rpartition("/")[0]))

    await eventually(is_gone)
    relay.heal()
    await eventually(lambda: widgets.list() == [])

    await install(api, crd(group))
    await api.create(manifest(f"{group}/v1", "Widget", "b", ns))
    await eventually(lambda: names(widgets.list()) == ["b"])


async def test_a_404_from_something_in_between_empties_nothing(api, relay, watch, ns, path, metric):
    made = await api.create(config_map("kept", ns))
    maps = await watch(watch_timeout=1)
    relay.inject("watch probe list other", status(404), math.inf)
    await eventually(lambda: metric("errors_total", reason="not_found") >= 3)
    assert maps.list() == [made]


async def test_the_caller_closes_their_client(client, new_cache, ns):
    cache = new_cache(client=client, watch_timeout=1, max_staleness=None)
    maps = await cache.informer("configmaps", namespace=ns)
    await client.close()
    with pytest.raises(SyncError, match="ApiClient that you passed was closed"):
        await cache.informer("pods")
    assert "ApiClient that you passed was closed" in await eventually(lambda: is_stale(maps))
    assert not cache.healthy


async def test_150_informers_do_not_starve_their_client(client, new_cache, ns):
    cache = new_cache(client=client)
    informers = await asyncio.gather(*(cache.informer("secrets", namespace=ns, selector=f"!k{n}") for n in range(150)))
    await CoreV1Api(client).create_namespaced_secret(ns, secret("s", ns), _request_timeout=10)
    await eventually(lambda: all(len(each) == 1 for each in informers))


@pytest.mark.parametrize("text", ["a/b", "..", "../secrets", "a?watch=1", "a#b", "a%2Fb", "a\nb", "a..b", "{x}", 7])
async def test_names_that_are_not_names_never_reach_a_url(relay, new_cache, text):
    cache = new_cache(relay.url)
    for arguments in ({"resource": text}, {"resource": "pods", "namespace": text}):
        with pytest.raises(LabelCacheError, match=r"is not a (resource|namespace's) name"):
            await cache.informer(**arguments)
    assert relay.seen == []


async def test_no_token_or_secret_in_logs_errors_or_reprs(api, relay, new_cache, ns, caplog):
    caplog.set_level(logging.DEBUG)
    await api.create(secret("s", ns, data={"password": "aHVudGVyMg=="}))
    cache = new_cache(relay.url, max_staleness=1.5)
    secrets = await cache.informer("secrets", namespace=ns)
    texts = [repr(cache), repr(secrets), repr(secrets.list()), str(secrets.explain())]
    relay.inject("watch probe list", status(403, message=f"bad header Bearer {ADMIN}"), math.inf)
    with pytest.raises(SyncError) as caught:
        await cache.informer("secrets")
    texts += traceback.format_exception(caught.value)
    for fault, cause in ((status(500, message="at aHVudGVyMg=="), "500"), ("refuse", "broke")):
        relay.heal()
        relay.inject("watch probe list", fault, math.inf)
        error = await times_out_with(cause, lambda timeout: cache.informer("secrets", timeout=timeout))
        texts += traceback.format_exception(error)
    texts += [await eventually(lambda: is_stale(secrets)), caplog.text]
    assert "bad header" in "".join(texts)
    assert ADMIN not in "".join(texts) and "aHVudGVyMg" not in "".join(texts)


async def test_probes_that_fail_do_not_stop_the_watch(api, relay, watch, ns, path):
    relay.inject("probe", status(429, retry_after=60), math.inf)
    maps = await watch(watch_timeout=1)
    await eventually(lambda: len(relay.requests("watch")) >= 3)
    await api.create(config_map("meanwhile", ns))
    await converged(maps, api, path)
    assert len(relay.requests("probe")) == 1


async def test_a_wait_ends_when_the_cache_goes_stale(relay, watch):
    maps = await watch(max_staleness=1.5)
    await relay.go_down()
    with pytest.raises(StaleError):
        await maps.wait_for(bool, timeout=None)


def test_a_cache_whose_event_loop_has_ended_does_not_answer(real):
    async def start_and_walk_away():
        cache = Cache(kubeconfig=real.kubeconfig(), registry=None)
        return await cache.informer("namespaces")

    assert "closed" in is_stale(asyncio.run(start_and_walk_away()))
