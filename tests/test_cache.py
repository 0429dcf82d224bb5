"""Caches and informers on a real API server that behaves."""

import asyncio
import gc
import math
import os

import pytest
from kubernetes_asyncio.client import CoreV1Api

from labelcache import Cache, ScopeError, Selector, SelectorError, StaleError, SyncError
from labelcache._kube import listing
from tests.support.objects import config_map, crd, manifest, names, node, pod, read_access, service
from tests.support.real import ADMIN, LIMITED, free_port
from tests.support.relay import status
from tests.support.waiting import converged, eventually, install, times_out_with


async def test_pages_then_follows_writes(api, relay, new_cache, ns, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 3)
    made = [await api.create(pod(f"p{number}", ns, {"app": "web"})) for number in range(8)]
    pods = await new_cache(relay.url).informer("pods", namespace=ns)
    assert pods.list() == made
    assert len(relay.requests("page")) == 2
    assert relay.requests("watch")[0].query["allowWatchBookmarks"] == "true"
    await api.relabel(made[0], app="db")
    await api.patch(made[1], {"status": {"phase": "Running"}}, "/status")
    await api.delete(made[2])
    await api.create(pod("new", ns))
    await converged(pods, api, f"/api/v1/namespaces/{ns}/pods")
    assert names(pods.list("app!=web")) == ["new", "p0"]
    assert pods.get("p1")["status"]["phase"] == "Running"


async def test_bookmarks_move_the_resume_point(api, relay, new_cache, ns):
    await new_cache(relay.url, watch_timeout=4).informer("pods", namespace=ns, selector="never")
    version = int((await api.create(pod("outside", ns)))["metadata"]["resourceVersion"])
    await eventually(lambda: int(relay.requests("watch")[-1].query["resourceVersion"]) >= version)
    assert len(relay.requests("list")) == 1


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("pods", ["pods", "pod", "Pod", "po", "PODS", " pods ", "pods.v1.", "pods.v1"]),
        ("deployments.apps", ["deploy", "Deployment", "deployments.apps", "deployments.v1.apps", "deploy.apps"]),
        ("ingresses.networking.k8s.io", ["ing", "ingresses.networking", "Ingress.v1.networking.k8s.io"]),
        ("events", ["events", "ev"]),
        ("events.events.k8s.io", ["events.events.k8s.io"]),
    ],
)
async def test_kubectl_names(cache, expected, spellings):
    assert {str(await cache.resolve(name)) for name in spellings} == {expected}


async def test_custom_resources(api, cache, ns, group):
    await install(api, crd(group, "Gizmo", versions=("v1", "v2beta1"), short_names=["gzm"]))
    made = await api.create(manifest(f"{group}/v1", "Gizmo", "a", ns, {"x": "1"}, spec={"size": 3}, other=[1.5]))
    for name in ("gizmos", "Gizmo", "gzm", f"gizmos.{group}", f"gizmos.v1.{group}"):
        assert (await cache.informer(name)).list("x=1") == [made]
    assert (await cache.informer(f"gizmos.v2beta1.{group}")).list()[0]["apiVersion"] == f"{group}/v2beta1"


async def test_an_ambiguous_name_lists_the_choices(api, cache, group):
    for prefix in "ab":
        await install(api, crd(f"{prefix}.{group}", "Twin"))
    with pytest.raises(SyncError, match=f"ambiguous.*twins.a.{group}, twins.b.{group}"):
        await cache.informer("twins")


async def test_one_broken_group_does_not_stop_discovery(relay, new_cache):
    async def break_batch(seen):
        if seen.path == "/apis/batch/v1":
            raise ConnectionResetError

    relay.before_forwarding = break_batch
    cache = new_cache(relay.url)
    assert (await cache.resolve("deploy")).kind == "Deployment"
    with pytest.raises(SyncError, match="could not ask batch"):
        await cache.resolve("jobs")


@pytest.mark.parametrize(("name", "hint"), [("podz", "pods"), ("deploymnts.apps", "deployments.apps")])
async def test_an_unknown_resource_names_close_matches(cache, name, hint):
    with pytest.raises(SyncError, match=f"^the server has no resource .* did you mean {hint}"):
        await cache.informer(name)


async def test_an_unwatchable_resource(cache):
    with pytest.raises(SyncError, match="watched"):
        await cache.informer("componentstatuses")


async def test_server_side_selector_and_fields(api, relay, new_cache, ns):
    made = await api.create(pod("in", ns, {"app": "web"}, nodeName="a"))
    await api.create(pod("other-node", ns, {"app": "web"}, nodeName="b"))
    await api.create(pod("other-app", ns, {"app": "db"}, nodeName="a"))
    selector = Selector.of(service("s", ns, {"app": "web"}))
    pods = await new_cache(relay.url).informer("pods", selector=selector, fields={"spec.nodeName": "a"})
    assert pods.list() == [made]
    assert relay.requests("list")[0].path == f"/api/v1/namespaces/{ns}/pods"
    await api.relabel(made, app="db")
    await eventually(lambda: len(pods) == 0)


async def test_selectors_that_the_server_cannot_watch(cache):
    with pytest.raises(SelectorError, match="wider informer"):
        await cache.informer("pods", selector=Selector.parse("a") | "b")
    with pytest.raises(SelectorError, match=r"spec\.nodename"):
        await cache.informer("pods", fields="spec.nodename=a")


async def test_scope_errors(api, cache, ns):
    await api.create(node(ns))
    one = await cache.informer("pods", namespace=ns)
    everywhere, nodes = await cache.informer("pods"), await cache.informer("nodes")
    elsewhere = service("s", "elsewhere", {"a": "b"})
    for read in (
        lambda: one.list(namespace="elsewhere"),
        lambda: one.count(Selector.of(elsewhere)),
        lambda: one.list(fields="metadata.namespace=elsewhere"),
        lambda: one.list(owner={"metadata": {"uid": "1", "namespace": "elsewhere"}}),
        lambda: one.get("elsewhere/web-0"),
        lambda: everywhere.get("web-0"),
        lambda: nodes.list(namespace=ns),
        lambda: nodes.list(Selector.of(elsewhere)),
    ):
        with pytest.raises(ScopeError):
            read()
    with pytest.raises(ScopeError):
        await cache.informer("nodes", namespace=ns)
    assert one and one.get("web-0") is None
    assert nodes.get(ns) in nodes.list(Selector.of(pod("p", ns), path="spec.nodeSelector"))


async def test_equal_arguments_share_a_watch_until_the_last_close(api, relay, new_cache, ns):
    cache = new_cache(relay.url)
    first, second = await asyncio.gather(
        cache.informer("pods", namespace=ns, selector="a=1,b"), cache.informer("po", namespace=[ns], selector="b, a==1")
    )
    assert (len(relay.requests("list")), relay.open_watches) == (1, 1)
    await first.close()
    await first.close()
    with pytest.raises(StaleError, match="closed"):
        first.list()
    await api.create(pod("p", ns, {"a": "1", "b": ""}))
    await eventually(lambda: len(second) == 1)
    await second.close()
    await eventually(lambda: relay.open_watches == 0)
    assert len(await cache.informer("pods", namespace=ns, selector="a=1,b")) == 1


async def test_cancelling_one_caller_leaves_the_others(relay, new_cache, ns, metric):
    relay.inject("list", status(503), math.inf)
    cache = new_cache(relay.url)
    first, second = (asyncio.create_task(cache.informer("pods", namespace=ns)) for _ in range(2))
    await eventually(lambda: metric("errors_total"))
    assert not cache.healthy
    first.cancel()
    with pytest.raises(SyncError, match=r"timed out after 0.2 s.*503"):
        await cache.informer("pods", namespace=ns, timeout=0.2)
    relay.heal()
    assert (await second).list() == []
    assert first.cancelled() and cache.healthy


async def test_closing_the_cache_wakes_a_caller_that_is_still_waiting(relay, new_cache):
    relay.inject("list", "hang")
    cache = new_cache(relay.url)
    waiting = asyncio.create_task(cache.informer("pods"))
    await eventually(lambda: relay.requests("list"))
    await cache.close()
    with pytest.raises(SyncError, match="closed"):
        await waiting


async def test_shutdown_leaves_no_task_or_socket(real, ns):
    def descriptors():
        gc.collect()
        return len(os.listdir("/dev/fd"))

    tasks, before = asyncio.all_tasks(), descriptors()
    async with Cache(kubeconfig=real.kubeconfig()) as cache:
        pods = await cache.informer("pods", namespace=ns)
        await cache.informer("deployments")
        assert descriptors() > before
    assert asyncio.all_tasks() <= tasks
    await eventually(lambda: descriptors() <= before)
    assert not cache.healthy
    with pytest.raises(StaleError, match="closed"):
        pods.count()
    with pytest.raises(SyncError, match="closed"):
        await cache.informer("pods")


async def test_a_callers_client_stays_open(client, ns):
    async with Cache(client) as cache:
        await cache.informer("pods", namespace=ns)
    assert (await CoreV1Api(client).read_namespace(ns)).metadata.name == ns


async def test_a_callers_headers_are_used(api, client, new_cache, ns):
    client.set_default_header("Impersonate-User", "nobody")
    with pytest.raises(SyncError, match="nobody"):
        await new_cache(client=client).informer("pods", namespace=ns)


async def test_in_a_pod_it_uses_the_service_account(real, ns, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(ADMIN)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", real.url.rpartition(":")[2])
    for name, value in (
        ("incluster_config.SERVICE_TOKEN_FILENAME", tmp_path / "token"),
        ("incluster_config.SERVICE_CERT_FILENAME", real.ca),
    ):
        monkeypatch.setattr(f"kubernetes_asyncio.config.{name}", str(value))
    async with Cache() as cache:
        assert (await cache.informer("namespaces")).get(ns)


async def test_a_missing_kubeconfig():
    with pytest.raises(SyncError, match=r"no-kubeconfig.*KUBECONFIG"):
        async with Cache():
            pass


async def test_an_unreachable_server(new_cache):
    url = f"https://127.0.0.1:{free_port()}"
    cache = new_cache(url)
    await times_out_with(f"cannot reach {url} (Connection refused); check", lambda t: cache.informer("pods", timeout=t))


@pytest.mark.parametrize("granted", [["get"], ["list"]])
async def test_a_403_names_what_to_grant(api, new_cache, ns, granted):
    for each in read_access("partial", "configmaps", ns, granted):
        await api.create(each)
    with pytest.raises(SyncError, match=f'^cannot sync.*403.*"list" and "watch" on the resource "configmaps".*{ns}'):
        await new_cache(token=LIMITED).informer("configmaps", namespace=ns)


async def test_permission_for_one_name_is_enough(api, relay, new_cache, ns, metric):
    for each in (*read_access("one", "configmaps", ns, resourceNames=["mine"]), config_map("mine", ns)):
        await api.create(each)
    cache = new_cache(relay.url, LIMITED, watch_timeout=1)
    mine = await cache.informer("configmaps", namespace=ns, fields="metadata.name=mine")
    refused = metric("errors_total", reason="forbidden")  # while the role took effect
    await eventually(lambda: len(relay.requests("probe")) >= 3)
    assert names(mine.list()) == ["mine"] and metric("errors_total", reason="forbidden") == refused
    assert {each.query["fieldSelector"] for each in relay.requests("probe")} == {"metadata.name=mine"}


@pytest.mark.parametrize(
    "options", [{"watch_timeout": 0}, {"max_staleness": 0}, {"max_staleness": "300"}, {"name": "a\nb"}], ids=str
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Cache(**options)
