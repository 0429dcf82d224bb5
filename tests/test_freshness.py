"""No answer is older than max_staleness, and a healthy cluster never looks stale: on real servers and links."""

import asyncio
import json
import math
import subprocess
import sys

import pytest
from kubernetes_asyncio.client import CoreV1Api

from labelcache import Selector, StaleError, WaitTimeout
from tests.support.link import Link, port_of
from tests.support.objects import config_map, manifest, names, read_access, secret, service
from tests.support.real import LIMITED
from tests.support.relay import status
from tests.support.ticker import Ticker
from tests.support.waiting import converged, eventually, is_stale


@pytest.fixture(scope="module")
def replica(real):
    with real.replica() as (url, _):
        yield url


def event(name, namespace):
    return manifest("v1", "Event", name, namespace, involvedObject={"namespace": namespace})


async def never_older(ticker, informer, bound, *, until):
    def check():
        assert (ticker.lag(informer) or 0) <= bound
        return until()

    await eventually(check, timeout=90)


@pytest.mark.parametrize("max_staleness", [2, 6])
async def test_the_server_that_carries_the_watch_loses_etcd(real, api, new_cache, ns, metric, max_staleness):
    with real.replica() as (url, to_etcd), Link(url) as balancer:
        async with Ticker(api, ns) as ticker:
            secrets = await new_cache(balancer.url, max_staleness=max_staleness).informer("secrets", namespace=ns)
            lists = metric("relists_total")
            to_etcd.alive.clear()
            balancer.port = port_of(real.url)
            target = ticker.tick + 10 * (max_staleness + 2)  # late enough for the old value to break the bound
            await never_older(ticker, secrets, max_staleness, until=lambda: ticker.seen_by(secrets) > target)
    assert metric("relists_total") == lists and metric("errors_total", reason="timeout") >= 1


async def test_the_only_server_loses_etcd(real, api, new_cache, ns):
    with real.replica() as (url, to_etcd):
        async with Ticker(api, ns) as ticker:
            secrets = await new_cache(url, max_staleness=3).informer("secrets", namespace=ns)
            to_etcd.alive.clear()
            target = ticker.tick + 70
            await never_older(ticker, secrets, 3, until=lambda: ticker.tick > target)
            assert is_stale(secrets)
            to_etcd.alive.set()
            await never_older(ticker, secrets, 3, until=lambda: ticker.seen_by(secrets) > target)


async def test_changes_arrive_more_slowly_than_they_are_made(real, api, new_cache, ns, metric, caplog):
    with Link(real.url) as link:
        async with Ticker(api, ns, padding=15_000) as ticker:
            cache = new_cache(link.url, max_staleness=4)
            lenient = await new_cache(link.url, max_staleness=None, watch_timeout=1, name="lenient").informer(
                "secrets", namespace=ns
            )
            secrets = await cache.informer("secrets", namespace=ns)
            link.rate = 20_000

            def shows_the_lag():
                assert ticker.lag(lenient) <= metric("contact_age_seconds", cache="lenient")
                return is_stale(secrets) and not cache.healthy

            await never_older(ticker, secrets, 4, until=shows_the_lag)
            target = ticker.tick  # which would take minutes to come through the watch
            await never_older(
                ticker, secrets, 4, until=lambda: shows_the_lag() is not None and ticker.seen_by(lenient) > target
            )
            assert metric("relists_total", reason="behind") >= 1
            assert "lost contact" in caplog.text
        await converged(secrets, api, f"/api/v1/namespaces/{ns}/secrets", timeout=60)


@pytest.mark.parametrize("balancer", ["none", "by request", "without keep-alive"])
async def test_a_healthy_cluster_keeps_giving_proof_and_is_listed_once(
    real, replica, api, relay, new_cache, new_namespace, ns, metric, balancer
):
    if balancer != "none":
        relay.spread(real.url, replica, replica)
        relay.keep_alive = balancer == "by request"
    await api.create(event("e", ns))
    cache = new_cache(relay.url, watch_timeout=1)
    async with Ticker(api, busy := await new_namespace()):  # so the server's version keeps moving
        await cache.informer("secrets", namespace=busy)
        for resource in ("events", "secrets", "configmaps", "deployments"):
            await cache.informer(resource, namespace=ns)
        await cache.informer("nodes", selector="absent")
        errors = metric("errors_total")  # a replica that has just started may answer 429
        started = len(relay.requests("watch"))
        await eventually(lambda: len(relay.requests("watch")) >= started + 6 * 8, timeout=60)
        for resource in ("events", "secrets", "configmaps", "deployments.apps", "nodes"):
            await eventually(lambda resource=resource: 0 < metric("contact_age_seconds", resource=resource) < 2.5)
    assert metric("relists_total") == 6
    assert metric("errors_total") - metric("errors_total", reason="behind") == errors


async def test_a_watch_and_its_probes_keep_to_one_connection(real, api, new_cache, new_namespace, ns, metric):
    with Link(real.url) as link:
        async with Ticker(api, await new_namespace()) as ticker:
            await new_cache(link.url, watch_timeout=1).informer("events", namespace=ns)
            await eventually(lambda: ticker.tick > 40 and metric("contact_age_seconds") < 2.5)
        assert link.connections == 1


@pytest.mark.parametrize("max_staleness", [1.5, 2])
async def test_a_bound_shorter_than_two_watches_can_be_met(api, new_cache, new_namespace, ns, metric, max_staleness):
    async with Ticker(api, await new_namespace()):
        cache = new_cache(max_staleness=max_staleness)
        for resource in ("events", "secrets", "configmaps"):
            await cache.informer(resource, namespace=ns)
        streak = 0

        def stays_healthy():  # for three seconds on end, however long a busy machine needs to grant them
            nonlocal streak
            streak = streak + 1 if cache.healthy else 0
            return streak > 150

        await eventually(stays_healthy, timeout=120)
    assert metric("relists_total") == 3


async def test_quiet_events_outlast_a_compaction_without_a_list(real, api, relay, new_cache, new_namespace, ns, metric):
    made = await api.create(event("e", ns))
    events = await new_cache(relay.url, watch_timeout=1).informer("events", namespace=ns)
    revision = real.new_revision()
    probes = len(relay.requests("probe"))
    await eventually(lambda: len(relay.requests("probe")) >= probes + 4)  # the server compacts with such a delay
    real.compact(revision)
    await eventually(lambda: len(relay.requests("probe")) >= probes + 6)
    await events.wait_for_write(later := await api.create(event("later", ns)))
    assert events.list() == [made, later] and metric("relists_total") == 1


async def test_a_watch_that_replays_a_long_history_in_silence_is_no_proof(real, api, relay, new_cache, ns):
    events = await new_cache(relay.url).informer("events", namespace=ns, selector="wanted")
    await relay.go_down()
    other = {f"/registry/events/{ns}/other": json.dumps(event("other", ns)).encode()}
    await asyncio.to_thread(lambda: [real.put_in_etcd(other) for _ in range(6001)])
    wanted = event("wanted", ns)
    wanted["metadata"]["labels"] = {"wanted": ""}
    made = await api.create(wanted)
    earlier = len(relay.requests("watch"))
    relay.heal()
    await events.wait_for_write({"kind": "EventList"})  # which only proof can end
    assert events.list() == [made] and int(relay.requests("watch")[earlier].query["timeoutSeconds"]) > 3


async def test_proof_comes_from_beside_the_watch_while_probes_fail(api, relay, new_cache, new_namespace, ns, metric):
    async with Ticker(api, ns) as ticker:
        secrets = await new_cache(relay.url, watch_timeout=2).informer("secrets", namespace=ns)
        rule = relay.inject("probe", "hang")
        await eventually(lambda: rule.times == 0)
        target = ticker.tick + 10
        await eventually(lambda: ticker.seen_by(secrets) > target and metric("errors_total"))
        await secrets.wait_for_write({"kind": "SecretList"})  # which only proof can end
    assert metric("errors_total", reason="timeout") >= 1 and metric("relists_total") == 1


async def test_events_alone_are_no_proof(api, relay, new_cache, ns, metric):
    async with Ticker(api, ns):
        secrets = await new_cache(relay.url, max_staleness=3).informer("secrets", namespace=ns)
        relay.inject("probe", status(500), math.inf)
        assert "500" in await eventually(lambda: is_stale(secrets))
    assert metric("relists_total") == 1


@pytest.mark.parametrize("version", ["0", "1", "", "a/b"])
async def test_a_bookmark_never_moves_the_version_back(api, relay, new_cache, ns, version):
    doomed = await api.create(secret("doomed", ns))
    secrets = await new_cache(relay.url).informer("secrets", namespace=ns)
    relay.disturb(json.dumps({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}}).encode())
    latest = await api.create(secret("latest", ns))
    await eventually(lambda: secrets.get("latest"))
    await relay.go_down()
    await api.delete(doomed)
    relay.heal()
    await eventually(lambda: names(secrets.list()) == ["latest"])
    assert relay.requests("watch")[-1].query["resourceVersion"] == latest["metadata"]["resourceVersion"]
    assert len(relay.requests("list")) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux do the usual clocks stop in a suspend")
async def test_time_asleep_counts(real):
    code = """
import sys, time
asleep, clock_gettime = 0, time.clock_gettime
time.clock_gettime = lambda clock: clock_gettime(clock) + (asleep if clock == time.CLOCK_BOOTTIME else 0)
from labelcache import StaleError, blocking
with blocking.Cache(kubeconfig=sys.argv[1], watch_timeout=2) as cache:
    namespaces = cache.informer("namespaces")
    asleep = 3600
    try:
        print(len(namespaces))
    except StaleError as error:
        print(cache.healthy, error)
    cache.wait_for_health()
    print(bool(namespaces.get("default")))
"""
    command = [sys.executable, "-c", code, real.kubeconfig()]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
    stale, healed = done.stdout.splitlines()
    assert stale.startswith("False no proof of freshness for 36") and healed == "True"


@pytest.mark.parametrize("how", ["forbidden", "deleted"])
async def test_one_namespace_spoils_only_the_reads_that_could_include_it(
    api, new_client, new_cache, new_namespace, how
):
    good, bad = [await new_namespace() for _ in range(2)]
    for namespace in (good, bad):
        for each in (*read_access("reader", "services", namespace), service("web", namespace, {"app": "web"})):
            await api.create(each)
    client = new_client(token=LIMITED)
    cache = new_cache(client=client, watch_timeout=1, max_staleness=6)
    services = await cache.informer("services", namespace=[good, bad])
    views = {each: services.view(namespace=each) for each in (good, bad)}
    owners = {each: services.get("web", namespace=each) for each in (good, bad)}
    if how == "deleted":  # no controller runs here to empty the namespace
        await api.delete(manifest("v1", "Namespace", bad))
        await api.delete(service("web", bad))
    await api.delete(read_access("reader", "services", bad)[1])
    await eventually(lambda: is_stale(services))

    def reads(namespace):
        other = bad if namespace == good else good
        selector = Selector.of(service("s", namespace, {"no": "match"}))
        return [
            lambda: services.list(namespace=namespace),
            lambda: services.count(fields={"metadata.namespace": namespace}),
            lambda: services.count(fields=f"metadata.namespace!={other}"),
            lambda: services.count_by("a", selector),
            lambda: services.explain(selector | selector & "x"),
            lambda: services.list(owner=owners[namespace]),
            lambda: services.get(f"{namespace}/web"),
            lambda: services.selecting(secret("s", namespace, {"app": "web"})),
            lambda: services.view(namespace=namespace).close(),
            views[namespace].list,
        ]

    for read in reads(good):
        await eventually(lambda read=read: read() or True)
    for read in (*reads(bad), services.list, services.__len__, lambda: services.list(owner="uid")):
        with pytest.raises(StaleError, match=f"services in {bad}.*403"):
            read()
    with pytest.raises(StaleError):
        await services.wait_for(bool, namespace=bad)
    assert not cache.healthy

    made = await api.create(service("new", good))
    await services.wait_for_write(made)
    assert names(await services.wait_for(bool, namespace=good)) == ["new", "web"]
    await services.wait_for_write(await api.delete(made))
    assert len((await cache.wrap(CoreV1Api(client)).list_namespaced_service(good)).items) == 1


@pytest.mark.parametrize("write", ["create", "delete", "delete collection"])
@pytest.mark.parametrize("end", ["stale", "informer closed", "cache closed", "client closed"])
async def test_an_endless_wait_for_a_write_ends_with_the_cache(api, relay, new_client, new_cache, ns, write, end):
    made = await api.create(config_map("c", ns))
    client = new_client(relay.url)
    cache = new_cache(client=client, max_staleness=2 if end == "stale" else None)
    maps, _keeps_it_open = [await cache.informer("configmaps", namespace=ns) for _ in range(2)]
    await relay.go_down()
    if write == "delete collection":
        written = await api.request("DELETE", f"/api/v1/namespaces/{ns}/configmaps")
    else:
        written = await (api.delete(made) if write == "delete" else api.create(config_map("d", ns)))
    waiting = asyncio.create_task(maps.wait_for_write(written, timeout=None))
    await asyncio.sleep(0)
    if end != "stale":
        await {"informer closed": maps, "cache closed": cache, "client closed": client}[end].close()
    for wait in (waiting, maps.wait_for_write(written, timeout=None)):
        with pytest.raises(StaleError, match="no proof" if end == "stale" else "closed"):
            await asyncio.wait_for(wait, 30)


async def test_waiting_for_health_to_change(relay, new_cache, ns):
    cache = new_cache(relay.url, max_staleness=3)
    await cache.informer("configmaps", namespace=ns)
    await cache.wait_for_health()
    falling = asyncio.create_task(cache.wait_for_health(False))
    await relay.go_down()
    await falling
    assert not cache.healthy
    with pytest.raises(WaitTimeout, match=f"configmaps in {ns}.*broke"):
        await cache.wait_for_health(timeout=0.01)
    relay.heal()
    await cache.wait_for_health()
    assert cache.healthy
