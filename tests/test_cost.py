"""What a cache costs the API server and its own host, in requests, objects, descriptors and bytes."""

import asyncio
import contextlib
import itertools
import json
import math
import subprocess
import sys
import time

import pytest
from aiohttp import web
from kubernetes_asyncio import client as k8s

from labelcache._kube import listing, pages
from labelcache._kube.transport import LISTS_A_SECOND, LISTS_AT_ONCE, SPARE_CHANNELS
from tests.support.objects import config_map, names, pod, read_access, secret
from tests.support.real import LIMITED
from tests.support.relay import status
from tests.support.ticker import Ticker
from tests.support.waiting import converged, eventually

PODS = 600


@pytest.fixture(scope="module")
def real(start_cluster):
    """Its own, so that its counters count only these tests."""
    with start_cluster() as cluster:
        for first in range(0, PODS, 100):
            pods = [
                pod(f"p{number}", "kube-public", nodeName=f"n{number % 60}") for number in range(first, first + 100)
            ]
            cluster.put_in_etcd(
                {
                    f"/registry/pods/kube-public/{name}": json.dumps(each).encode()
                    for name, each in zip(names(pods), pods, strict=True)
                }
            )
        cluster.restart_apiserver()
        yield cluster


@pytest.fixture
def fetched(real):
    """How many pods the server has read for lists."""
    counters = [f"apiserver_{source}_list_fetched_objects_total" for source in ("cache", "storage")]
    return lambda: sum(real.metric(each, "pods") for each in counters)


def asked(relay):
    return len([each for each in relay.seen if each.kind != "other"])


async def in_batches(calls, size=50):
    calls = list(calls)
    return [each for at in range(0, len(calls), size) for each in await asyncio.gather(*calls[at : at + size])]


async def in_a_process(code, *arguments):
    done = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("scope", ["all", "one node", "a Role in one namespace"])
async def test_an_idle_informer_makes_the_server_read_nothing(api, relay, new_cache, fetched, scope):
    if scope.startswith("a Role"):
        for each in read_access("reader", "pods", "kube-public"):
            await api.create(each)
        await new_cache(relay.url, LIMITED, watch_timeout=1).informer("pods", namespace="kube-public")
    else:
        await new_cache(relay.url, watch_timeout=1).informer("pods", fields="spec.nodeName=n1" * (scope != "all"))
    before, probes = fetched(), len(relay.requests("probe"))
    await eventually(lambda: len(relay.requests("probe")) >= probes + 3)
    assert fetched() == before > 0


async def test_a_narrow_informers_audit_reads_only_its_own_objects(relay, new_cache, fetched, metric):
    pods = await new_cache(relay.url, relist_interval=1).informer("pods", fields="spec.nodeName=n1")
    before = fetched()
    await eventually(lambda: metric("listed_objects_total") >= 4 * len(pods))
    assert 0 < fetched() - before <= metric("relists_total", reason="periodic") * PODS / 60


async def test_the_watch_never_pauses_for_an_audit(api, relay, new_cache, ns, metric, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    made = [await api.create(secret(f"s{number}", ns)) for number in range(7)]
    async with Ticker(api, ns) as ticker:
        secrets = await new_cache(relay.url, relist_interval=1).informer("secrets", namespace=ns)

        async def change_things(seen):
            if seen.kind == "page":  # no page comes until the watch has brought these changes
                await secrets.wait_for_write(await api.delete(made.pop(0)))
                made.append(await api.create(secret(f"new-{ticker.tick}-{len(relay.seen)}", ns)))
                await secrets.wait_for_write(made[-1])

        relay.before_forwarding = change_things
        await eventually(lambda: metric("relists_total", reason="periodic") >= 4)
    assert metric("relists_total") - metric("relists_total", reason="periodic") == 1 and metric("errors_total") == 0


@pytest.mark.parametrize("fault", [status(500), status(403), "hang"], ids=["500", "403", "hang"])
async def test_an_audit_that_fails_harms_nothing(api, relay, new_cache, ns, metric, caplog, fault):
    cache = new_cache(relay.url, relist_interval=1, watch_timeout=1)
    secrets = await cache.informer("secrets", namespace=ns)
    relay.inject("list", fault, math.inf)
    await eventually(lambda: metric("errors_total") >= 1)
    await secrets.wait_for_write(await api.create(secret("s", ns)))
    assert cache.healthy and not caplog.text


@pytest.mark.parametrize("fault", [status(429), status(503), "refuse", "cut"], ids=["429", "503", "refuse", "cut"])
async def test_a_page_that_fails_is_asked_for_again(api, relay, new_cache, metric, monkeypatch, fault):
    monkeypatch.setattr(listing, "PAGE_SIZE", 20)
    passed = itertools.count()

    async def spoil_the_next(seen):
        if seen.kind == "page" and next(passed) % 10 == 0:
            relay.inject("page", fault, times=2)

    relay.before_forwarding = spoil_the_next
    pods = await new_cache(relay.url).informer("pods")
    assert pods.list() == await api.list("/api/v1/pods")
    assert len(relay.requests("list")) == metric("relists_total") == 1 < metric("errors_total")


@pytest.mark.parametrize("selector", ["", "!outside"], ids=["whole", "filtered"])
@pytest.mark.parametrize("order", ["together", "in turn", "newest first"])
async def test_waits_for_deletions_that_were_seen_share_their_evidence(
    real, api, relay, new_cache, ns, selector, order
):
    made = await in_batches(api.create(secret(f"s{number}", ns)) for number in range(300 if selector else 1200))
    secrets = await new_cache(relay.url).informer("secrets", namespace=ns, selector=selector)
    deletions = [await api.delete(made[0]), *await in_batches(map(api.delete, made[1:]))]
    await eventually(lambda: not len(secrets))
    before = asked(relay)
    deletions = deletions[::-1] if order == "newest first" else deletions
    await in_batches(map(secrets.wait_for_write, deletions), len(deletions) if order == "together" else 1)
    assert asked(relay) - before <= 10


@pytest.mark.parametrize("order", ["together", "in turn", "each after its write"])
async def test_waits_for_writes_outside_the_selector_share_their_evidence(api, relay, new_cache, new_namespace, order):
    namespaces = [await new_namespace() for _ in range(3)]
    secrets = await new_cache(relay.url).informer("secrets", selector=namespaces[0])
    before, written = asked(relay), []
    for number in range(200):
        made = await api.create(secret(f"s{number}", namespaces[number % 3], {namespaces[0]: ""} if number % 7 else {}))
        written.append(await (api.delete(made) if number % 2 else api.relabel(made, **{namespaces[0]: None})))
        if order == "each after its write":
            await secrets.wait_for_write(written[-1])
            assert secrets.list() == []
    if order != "each after its write":
        await in_batches(map(secrets.wait_for_write, written), len(written) if order == "together" else 1)
    assert secrets.list() == [] and asked(relay) - before <= 10


async def test_create_ignore_already_exists_and_list(api, relay, new_client, new_cache, new_namespace, metric):
    namespaces = [await new_namespace() for _ in range(12)]
    client = new_client(relay.url)
    cache = new_cache(client=client)
    secrets = await cache.informer("secrets", namespace=namespaces)
    v1 = cache.wrap(k8s.CoreV1Api(client))

    async def ensure_and_list(namespace):
        with pytest.raises(k8s.ApiException, match="AlreadyExists"):
            await v1.create_namespaced_secret(namespace, secret("s", namespace))
        assert [each.metadata.name for each in (await v1.list_namespaced_secret(namespace)).items] == ["s"]

    for namespace in namespaces[1:]:
        await secrets.wait_for_write(await api.create(secret("s", namespace)))
    before = asked(relay)
    for namespace in namespaces[1:] * 4:
        await ensure_and_list(namespace)
    assert (asked(relay) - before, metric("wrapped_calls_total", source="cache")) == (0, 44)

    relay.disturb("go_silent")  # so the cache lacks this one
    await api.create(secret("s", namespaces[0]))
    await ensure_and_list(namespaces[0])


async def test_an_object_that_already_exists_is_not_missed_while_it_is_made_again(
    api, relay, new_client, new_cache, ns
):
    client = new_client(relay.url)
    cache = new_cache(client=client)
    v1, old = cache.wrap(k8s.CoreV1Api(client)), await api.create(secret("s", ns))
    secrets = await cache.informer("secrets", namespace=ns)
    relay.disturb("go_silent")
    await api.delete(old)
    await api.create(secret("s", ns))
    with contextlib.suppress(k8s.ApiException):
        await v1.create_namespaced_secret(ns, secret("s", ns))
    await v1.list_namespaced_secret(ns)
    relay.inject("watch", "go_silent", math.inf)
    relay.disturb("first_line_only")
    await eventually(lambda: not len(secrets))
    assert len((await v1.list_namespaced_secret(ns)).items) == 1


async def test_an_object_that_already_exists_is_not_missed_under_its_new_labels(api, relay, new_client, new_cache, ns):
    client = new_client(relay.url)
    cache = new_cache(client=client)
    v1, old = cache.wrap(k8s.CoreV1Api(client)), await api.create(secret("s", ns, {"turn": "1"}))
    await cache.informer("secrets", namespace=ns)
    relay.disturb("go_silent")
    await api.relabel(old, turn="2")
    with contextlib.suppress(k8s.ApiException):
        await v1.create_namespaced_secret(ns, secret("s", ns))
    assert len((await v1.list_namespaced_secret(ns, label_selector="turn=2")).items) == 1


async def test_a_replay_that_is_refused_backs_off(api, relay, new_cache, ns):
    secrets = await new_cache(relay.url).informer("secrets", namespace=ns, selector="wanted")
    relay.inject("watch", status(429, retry_after=600), math.inf)
    waits = []
    for number in range(30):
        waits.append(asyncio.create_task(secrets.wait_for_write(await api.create(secret(f"s{number}", ns)))))
        await eventually(lambda: len(relay.requests("watch")) > 1)
        await asyncio.sleep(0.02)
    for wait in waits:
        wait.cancel()
    assert len(relay.requests("watch")) <= 5


async def test_a_nodes_informer_never_watches_every_pod(api, relay, new_cache, new_namespace):
    namespaces = [await new_namespace() for _ in range(2)]
    own = [await api.create(pod("own", each, nodeName="mine")) for each in namespaces]
    pods = await new_cache(relay.url).informer("pods", fields="spec.nodeName=mine")
    for each in own:
        await pods.wait_for_write(await api.delete(each, gracePeriodSeconds=0))
    assert pods.list() == []
    assert all(each.query["fieldSelector"] == "spec.nodeName=mine" for each in relay.requests("watch"))
    for each in namespaces:
        await pods.wait_for_write(await api.create(pod("other", each, nodeName="theirs")))
        await api.delete(pod("other", each), gracePeriodSeconds=0)
    assert all("fieldSelector" in each.query for each in relay.requests("watch"))


async def test_deletions_that_name_no_namespace_do_not_widen_a_replay_to_the_cluster(api, relay, new_cache, ns):
    made = [await api.create(secret(name, ns)) for name in "ab"]
    secrets = await new_cache(relay.url).informer("secrets", fields="type=example.com/none")
    for each in made:
        await secrets.wait_for_write(await api.delete(each))
    assert all("fieldSelector" in each.query for each in relay.requests("watch"))


async def test_an_audit_from_a_server_that_is_behind_is_no_drift(api, relay, new_cache, ns, metric, caplog):
    old = await api.request("GET", f"/api/v1/namespaces/{ns}/secrets")
    await api.create(secret("s", ns))
    await new_cache(relay.url, relist_interval=1).informer("secrets", namespace=ns, selector="!outside")
    relay.inject("list", lambda: web.json_response(old))
    await eventually(lambda: metric("relists_total", reason="periodic") >= 4)
    assert (metric("relists_total", reason="drift"), caplog.text) == (0, "")


async def test_informers_share_each_renewal_and_back_off(real, relay, new_cache, ns, tmp_path, metric):
    runs, version = tmp_path / "runs", "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": next(iter(real.tokens))}}
    plugin = f"import time; print(time.monotonic(), file=open({str(runs)!r}, 'a')); print({json.dumps(answer)!r})"
    user = {
        "exec": {"apiVersion": version, "interactiveMode": "Never", "command": sys.executable, "args": ["-c", plugin]}
    }
    cache = new_cache(kubeconfig=real.kubeconfig(tmp_path / "config", url=relay.secure_url, **user))
    await asyncio.gather(*(cache.informer("secrets", namespace=ns, selector=f"!k{number}") for number in range(50)))
    assert len(runs.read_text().split()) == 1
    relay.inject("watch probe list", status(401), math.inf)
    relay.disturb("cut")
    await eventually(lambda: len(runs.read_text().split()) >= 5)
    moments = [float(each) for each in runs.read_text().split()]
    assert moments[4] - moments[1] >= 0.5 + 1 + 2 and metric("errors_total", reason="unauthorized") > 150


MANY_NAMESPACES = """
import asyncio, json, os, resource, sys
from labelcache import Cache, SyncError

kubeconfig, limit, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

async def main():
    async with Cache(kubeconfig=kubeconfig, watch_timeout=1000, max_staleness=None) as cache:
        before = most = len(os.listdir("/dev/fd"))

        async def look():
            nonlocal most
            while True:
                most = max(most, len(os.listdir("/dev/fd")))
                await asyncio.sleep(0.01)

        looking = asyncio.create_task(look())
        try:
            secrets = await cache.informer("secrets", namespace=[f"n{n}" for n in range(count)], timeout=200)
        except SyncError as error:
            return str(error)
        await secrets.wait_for_write({"kind": "SecretList"}, timeout=100)  # which wants proof from every namespace
        assert not looking.done()
        return most - before

print(json.dumps(asyncio.run(main())))
"""


async def test_a_thousand_namespaces_within_the_usual_limit_of_descriptors(real):
    assert 1000 <= await in_a_process(MANY_NAMESPACES, real.kubeconfig(), 1024, 1000) <= 1000 + SPARE_CHANNELS + 2


async def test_a_limit_that_cannot_hold_the_watches_is_refused_at_once(real, relay, tmp_path):
    refusal = await in_a_process(MANY_NAMESPACES, real.kubeconfig(tmp_path / "config", url=relay.secure_url), 256, 250)
    assert "250 connections" in refusal and "limit is 256" in refusal and asked(relay) == 0


async def test_lists_begin_at_a_bounded_rate(relay, new_cache):
    started = time.monotonic()
    await new_cache(relay.url).informer("secrets", namespace=[f"n{number}" for number in range(200)])
    assert relay.requests("list")[-1].at - started >= (199 - LISTS_AT_ONCE) / LISTS_A_SECOND


LARGE_OBJECTS = """
import asyncio, json, sys
from labelcache import Cache

def kilobytes(name):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))

async def main():
    async with Cache(kubeconfig=sys.argv[1]) as cache:
        before = kilobytes("VmRSS")
        maps = await cache.informer("configmaps", namespace=sys.argv[2:], timeout=200)
        peak = kilobytes("VmHWM") - before
        return [peak / 1024, len(maps), sum(len(each.field("data.text", "")) for each in maps.list())]

print(json.dumps(asyncio.run(main())))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_memory_is_bounded_when_large_objects_follow_small_ones(real, relay, ns, tmp_path):
    def stored(name, size):
        return {
            f"/registry/configmaps/{ns}/{name}": json.dumps(config_map(name, ns, data={"text": "x" * size})).encode()
        }

    for number in range(520):
        real.put_in_etcd(stored(f"a{number}", 1))
    for number in range(120):
        real.put_in_etcd(stored(f"b{number}", 1_000_000))
    relay.inject("page", status(410))
    for url in (real.url, relay.secure_url):  # gzipped pages; then one plain response, after an expired token
        megabytes, *held = await in_a_process(LARGE_OBJECTS, real.kubeconfig(tmp_path / "config", url=url), ns)
        assert held == [640, 120_000_520]
        assert megabytes < 64, url


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_memory_is_bounded_across_the_namespaces_of_an_informer(real):
    namespaces = [f"large-{number}" for number in range(8)]
    for namespace, number in itertools.product(namespaces, range(14)):
        large = config_map(f"c{number}", namespace, data={"text": "x" * 1_000_000})
        real.put_in_etcd({f"/registry/configmaps/{namespace}/c{number}": json.dumps(large).encode()})
    megabytes, count, _ = await in_a_process(LARGE_OBJECTS, real.kubeconfig(), *namespaces)
    assert count == 112 and megabytes < 64


async def test_the_next_page_is_asked_for_while_one_is_packed(api, relay, new_cache, ns, metric, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    for name in "abc":
        await api.create(secret(name, ns))
    pack_the_rest = pages.PageReader.rest

    async def once_the_next_page_has_been_asked_for(reader):
        await eventually(lambda: relay.requests("page"), 10)
        async for resources in pack_the_rest(reader):
            yield resources

    monkeypatch.setattr(pages.PageReader, "rest", once_the_next_page_has_been_asked_for)
    secrets = await new_cache(relay.url).informer("secrets", namespace=ns, timeout=9)
    assert [each.name for each in secrets.list()] == ["a", "b", "c"] and not metric("errors_total")


async def test_a_page_whose_packing_is_interrupted_is_not_left_out(api, new_cache, ns, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    for name in "abc":
        await api.create(secret(name, ns))
    pack_the_rest = pages.PageReader.rest

    async def time_out_once(_):
        monkeypatch.setattr(pages.PageReader, "rest", pack_the_rest)
        raise TimeoutError  # as a signal's handler may, and as the network does
        yield

    monkeypatch.setattr(pages.PageReader, "rest", time_out_once)
    assert len(await new_cache().informer("secrets", namespace=ns)) == 3


async def test_a_first_list_that_starts_again_leaves_nothing_of_the_first_try(api, relay, new_cache, ns, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    made = [await api.create(secret(name, ns)) for name in "abcde"]

    async def change_the_first_page(seen):
        if seen.kind == "list" and relay.requests("page"):
            await api.delete(made[0])
            await api.delete(made[1])
            await api.create(secret("b", ns))

    relay.before_forwarding = change_the_first_page
    relay.inject("page", status(410))
    secrets = await new_cache(relay.url).informer("secrets", namespace=ns)
    assert [each.to_dict() for each in secrets.list()] == await api.list(f"/api/v1/namespaces/{ns}/secrets")
    assert len(secrets) == 4


async def test_pages_shrink_for_large_objects(api, relay, new_cache, ns, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 10)
    monkeypatch.setattr(listing, "PAGE_BYTES", 55_000)
    for number in range(40):
        await api.create(config_map(f"c{number:02}", ns, data={"text": "x" * (10_000 if number < 15 else 1)}))
    maps = await new_cache(relay.url).informer("configmaps", namespace=ns)
    await converged(maps, api, f"/api/v1/namespaces/{ns}/configmaps")
    assert [each.query["limit"] for each in relay.requests("page")] == ["5", "5", "10", "10"]
