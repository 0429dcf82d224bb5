import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from kubernetes_asyncio import client as k8s
from kubernetes_asyncio import watch

from labelcache import ScopeError
from tests.support.objects import crd, manifest, node, pod, secret
from tests.support.waiting import eventually, install, is_stale


@pytest.fixture
async def client(new_client, relay):
    return new_client(relay.url)


@pytest.fixture
async def cache(new_cache, client):
    return new_cache(client=client)


@pytest.fixture
def source(metric):
    """Awaits a call, and says what answered it."""

    async def of(call):
        before = metric("wrapped_calls_total", source="cache")
        result = await call
        return result, "cache" if metric("wrapped_calls_total", source="cache") > before else "server"

    return of


@pytest.fixture
def same_as_server(cache, client, source):
    async def check(api_class, method, *arguments, **options):
        ours, origin = await source(getattr(cache.wrap(api_class(client)), method)(*arguments, **options))
        theirs = await getattr(api_class(client), method)(*arguments, **options)
        assert type(ours) is type(theirs)
        ours, theirs = map(client.sanitize_for_serialization, (ours, theirs))
        assert ours["metadata"].pop("resourceVersion") and theirs["metadata"].pop("resourceVersion")
        assert ours == theirs
        return origin

    return check


def listed(answer):
    return [item.metadata.name for item in answer.items]


async def test_covered_lists_equal_the_servers(api, cache, relay, same_as_server, ns):
    for name, labels, on in (("b", {"app": "web"}, "n1"), ("a", {"app": "web", "x": ns}, "n2"), ("c", None, "n1")):
        await api.create(pod(name, ns, labels, nodeName=on))
    await api.create(node(ns, {"x": ns}))
    for resource in ("pods", "nodes", "namespaces"):
        await cache.informer(resource)
    for method, arguments, options in [
        ("list_namespaced_pod", [ns], {}),
        ("list_namespaced_pod", [ns], {"label_selector": "app in (web)", "field_selector": "spec.nodeName!=n2"}),
        ("list_namespaced_pod", [ns], {"label_selector": "none", "watch": False, "_request_timeout": 5}),
        ("list_namespaced_pod", ["no-such-namespace"], {"label_selector": None, "field_selector": ""}),
        ("list_pod_for_all_namespaces", [], {"label_selector": f"x={ns}"}),
        ("list_node", [], {"label_selector": f"x={ns}"}),
        ("list_namespace", [], {}),
    ]:
        assert await same_as_server(k8s.CoreV1Api, method, *arguments, **options) == "cache"


async def test_every_generated_api_class(api, cache, client, same_as_server, ns):
    await install(api, crd(f"{ns}.example.com"))
    checked = set()
    for name, api_class in vars(k8s).items():
        if not name.endswith("Api") or name == "CustomObjectsApi":
            continue
        assert type(cache.wrap(api_class(client))) is api_class
        for method in dir(api_class):
            if not method.startswith("list_") or method.endswith(("_with_http_info", "_for_all_namespaces")):
                continue
            arguments = [ns] if "_namespaced_" in method else []
            response = await getattr(api_class(client), method)(*arguments, _preload_content=False)
            await response.read()
            if response.status != 200 or "component_status" in method:
                continue
            parts = response.url.parts
            resource = f"{parts[-1]}.v1." if parts[1] == "api" else f"{parts[-1]}.{parts[3]}.{parts[2]}"
            informer = await cache.informer(resource, namespace=arguments or None)
            assert await same_as_server(api_class, method, *arguments) == "cache", method
            await informer.close()
            checked.add(name)
    assert len(checked) >= 15


async def test_custom_objects(api, cache, client, same_as_server, ns, group):
    definition = crd(group)
    definition["spec"]["names"]["listKind"] = "ManyWidgets"
    await install(api, definition)
    informers = [await cache.informer(f"widgets.{group}"), await cache.informer("roles", namespace=ns)]
    custom, where = cache.wrap(k8s.CustomObjectsApi(client)), (group, "v1", ns, "widgets")
    roles = ("rbac.authorization.k8s.io", "v1", ns, "roles")
    await custom.create_namespaced_custom_object(*where, manifest(f"{group}/v1", "Widget", "w", ns, {"a": "1"}, x=1.5))
    await custom.create_namespaced_custom_object(*roles, manifest(f"{roles[0]}/v1", "Role", "r", ns))
    await eventually(lambda: all(map(len, informers)))
    for method, arguments in (
        ("list_namespaced_custom_object", where),
        ("list_cluster_custom_object", (group, "v1", "widgets")),
        ("list_namespaced_custom_object", roles),
    ):
        assert await same_as_server(k8s.CustomObjectsApi, method, *arguments) == "cache"
    await custom.delete_namespaced_custom_object(*where, "w")
    assert (await custom.list_namespaced_custom_object(*where))["items"] == []


@pytest.mark.parametrize(
    ("scope", "asked", "expected"),
    [
        ({"selector": "app=web"}, {"label_selector": "tier=a, app = web"}, "cache"),
        ({"selector": "app,env!=dev"}, {"label_selector": "app in (web,db),env=prod"}, "cache"),
        ({"fields": "type=Opaque"}, {"field_selector": "type==Opaque"}, "cache"),
        ({"selector": "app=web"}, {}, "server"),
        ({"selector": "app=web"}, {"label_selector": "app in (web,db)"}, "server"),
        ({"selector": "app"}, {"label_selector": "app!=web"}, "server"),
        ({"fields": "type=Opaque"}, {"label_selector": "type=Opaque"}, "server"),
        ({"metadata_only": True}, {}, "server"),
        ({"namespace": "default"}, {}, "server"),
        ({}, {"limit": 10}, "server"),
        ({}, {"resource_version": "0"}, "server"),
        ({}, {"timeout_seconds": 5}, "server"),
    ],
    ids=str,
)
async def test_only_what_is_fully_covered_comes_from_the_cache(api, cache, same_as_server, ns, scope, asked, expected):
    for app in ("web", "db"):
        await api.create(secret(app, ns, {"app": app, "tier": "a", "env": "prod"}))
    await cache.informer("secrets", **{"namespace": ns} | scope)
    assert await same_as_server(k8s.CoreV1Api, "list_namespaced_secret", ns, **asked) == expected


async def test_everything_else_goes_to_the_server(api, cache, client, source, metric, ns):
    await api.create(secret("s", ns))
    await cache.informer("secrets", namespace=ns)
    v1 = cache.wrap(k8s.CoreV1Api(client))
    for call in (
        v1.read_namespaced_secret("s", ns),
        v1.list_secret_for_all_namespaces(),
        v1.list_namespaced_config_map(ns),
        v1.list_namespaced_secret_with_http_info(ns),
    ):
        assert (await source(call))[1] == "server"
    async with watch.Watch().stream(v1.list_namespaced_secret, ns, timeout_seconds=1) as stream:
        assert [type(event["object"]) async for event in stream] == [k8s.V1Secret]
    assert metric("wrapped_calls_total", source="server", resource="secrets") == 4
    with pytest.raises(TypeError, match="unexpected keyword"):
        v1.list_namespaced_secret(ns, label_selecter="a")


@pytest.mark.parametrize(
    "bad", [{"label_selector": "a in"}, {"field_selector": "no.such=1"}, {"field_selector": "mine=1"}]
)
async def test_a_bad_selector_raises_the_usual_exception(cache, client, ns, bad):
    (await cache.informer("secrets", namespace=ns)).add_index("mine", "type")
    with pytest.raises(k8s.ApiException) as caught:
        await cache.wrap(k8s.CoreV1Api(client)).list_namespaced_secret(ns, **bad)
    assert caught.value.status == 400


async def test_a_stale_informer_is_passed_over(api, new_cache, client, relay, source, ns):
    cache = new_cache(client=client, max_staleness=1.5)
    secrets = await cache.informer("secrets", namespace=ns)
    relay.inject("watch", "refuse", times=1000)
    await eventually(lambda: is_stale(secrets))
    await api.create(secret("s", ns))
    answer, origin = await source(cache.wrap(k8s.CoreV1Api(client)).list_namespaced_secret(ns))
    assert (listed(answer), origin) == (["s"], "server")


@pytest.mark.parametrize("lag", [False, True], ids=["prompt watch", "lagging watch"])
async def test_a_write_is_visible_to_the_next_list(cache, client, relay, source, ns, lag):
    await cache.informer("pods", namespace=ns)
    v1, other = cache.wrap(k8s.CoreV1Api(client)), cache.wrap(k8s.CoreV1Api(client))
    binding = {"metadata": {"name": "b"}, "target": {"name": "n"}}

    async def bind():
        (await v1.create_namespaced_pod_binding("b", ns, binding, _preload_content=False)).close()

    for write in (
        lambda: v1.create_namespaced_pod(ns, pod("a", ns)),
        lambda: v1.create_namespaced_pod_with_http_info(ns, pod("b", ns)),
        lambda: v1.patch_namespaced_pod("a", ns, {"metadata": {"labels": {"x": "1"}}}),
        lambda: v1.patch_namespaced_pod_status("a", ns, {"status": {"phase": "Running"}}),
        bind,
        lambda: v1.create_namespaced_pod_eviction("a", ns, {"metadata": {"name": "a"}}),
        lambda: v1.delete_namespaced_pod("b", ns, grace_period_seconds=0),
        lambda: asyncio.gather(*(v1.create_namespaced_pod(ns, pod(f"p{number}", ns)) for number in range(120))),
        lambda: v1.delete_collection_namespaced_pod(ns),
    ):
        before = (await v1.list_namespaced_pod(ns)).items
        relay.disturb("go_silent" if lag else None)
        await write()
        expected = (await k8s.CoreV1Api(client).list_namespaced_pod(ns)).items if lag else None
        found = (await other.list_namespaced_pod(ns)).items
        assert found == (expected or (await k8s.CoreV1Api(client).list_namespaced_pod(ns)).items) != before
        relay.disturb(None)

        async def from_the_cache_again(found=found):
            answer, origin = await source(v1.list_namespaced_pod(ns))
            assert answer.items == found
            return origin == "cache"

        await eventually(from_the_cache_again)


async def test_another_cluster_or_user_is_refused(cache, new_client, relay, fake):
    await cache.informer("nodes")
    impersonating = new_client(relay.url)
    impersonating.set_default_header("Impersonate-User", "someone")
    for client in (fake.api_client(), impersonating):
        with pytest.raises(ScopeError, match="another server"):
            cache.wrap(k8s.CoreV1Api(client))
    with pytest.raises(TypeError, match="CoreV1Api"):
        cache.wrap(impersonating)


@pytest.mark.slow
def test_type_checkers_see_the_wrapped_class(tmp_path):
    code = (
        "from kubernetes_asyncio.client import CoreV1Api\n"
        "from labelcache import Cache, blocking\n"
        "reveal_type(Cache().wrap(CoreV1Api()))\n"
        "reveal_type(blocking.Cache().informer('pods', timeout=3).wait_for(bool)[0])\n"
    )
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--follow-untyped-imports",
        f"--cache-dir={tmp_path}",
        "-c",
        code,
    ]
    output = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    assert 'core_v1_api.CoreV1Api"' in output and 'resource.Resource"' in output


async def test_writes_cost_no_request_until_a_list_depends_on_them(cache, client, relay, ns):
    await cache.informer("secrets", namespace=ns, selector="wanted")
    v1 = cache.wrap(k8s.CoreV1Api(client))
    for number in range(15):
        await v1.create_namespaced_secret(ns, secret(f"s{number}", ns))
    assert len(relay.requests("watch")) == 1
    assert listed(await v1.list_namespaced_secret(ns, label_selector="wanted")) == []
    await eventually(lambda: len(relay.requests("watch")) == 2)
