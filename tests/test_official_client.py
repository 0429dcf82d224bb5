"""The official `kubernetes` client. The last test runs the blocking ones again on version 31."""

import asyncio
import base64
import os
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from kubernetes import client as k8s
from kubernetes import config
from kubernetes.stream import stream
from kubernetes_asyncio import client as asyncio_k8s

from labelcache import Cache, ScopeError, SyncError, blocking
from tests.support.certificates import Certificate
from tests.support.objects import config_map, crd, manifest, node, pod, secret, service
from tests.support.programs import published
from tests.support.proxy import Proxy
from tests.support.real import ADMIN
from tests.support.waiting import install

ROOT = Path(__file__).parents[1]


@pytest.fixture
def official(real, tmp_path):
    with config.new_client_from_config(real.kubeconfig(tmp_path / "config")) as client:
        yield client


@pytest.fixture
def threaded(official, registry):
    with blocking.Cache(official, registry=registry) as cache:
        yield cache


@pytest.fixture
def from_cache(metric):
    return lambda: metric("wrapped_calls_total", source="cache")


@pytest.fixture
async def objects(api, ns, group):
    probe = {"exec": {"command": ["true"]}}
    container = {"name": "c", "image": "i", "livenessProbe": probe, "resources": {"limits": {"cpu": "1"}}}
    await install(api, crd(group))
    for each in (
        pod("b", ns, {"app": "web"}, containers=[container], nodeName="n"),
        pod("a", ns),
        secret("s", ns, data={"k": base64.b64encode(b"\xff").decode()}),
        service("s", ns, {"app": "web"}),
        node(ns, {"x": ns}),
        manifest("v1", "Event", "e", ns, involvedObject={"namespace": ns}),
        manifest(f"{group}/v1", "Widget", "w", ns, spec={"a": [1.5]}),
    ):
        await api.create(each)
    return [
        ("pods", "CoreV1Api", "list_namespaced_pod", [ns], {}),
        (
            "pods",
            "CoreV1Api",
            "list_namespaced_pod",
            [ns],
            {"label_selector": "app", "field_selector": "spec.nodeName=n"},
        ),
        ("secrets", "CoreV1Api", "list_namespaced_secret", [ns], {"watch": False, "_request_timeout": 5}),
        ("services", "CoreV1Api", "list_namespaced_service", [ns], {}),
        ("events", "CoreV1Api", "list_namespaced_event", [ns], {}),
        ("nodes", "CoreV1Api", "list_node", [], {"label_selector": f"x={ns}"}),
        (
            "crds",
            "ApiextensionsV1Api",
            "list_custom_resource_definition",
            [],
            {"field_selector": f"metadata.name=widgets.{group}"},
        ),
        (f"widgets.{group}", "CustomObjectsApi", "list_namespaced_custom_object", [group, "v1", ns, "widgets"], {}),
    ]


def same(client, ours, theirs):
    items = [each["items"] if isinstance(each, dict) else each.items for each in (ours, theirs)]
    assert type(ours) is type(theirs) and items[0] == items[1] != []
    ours, theirs = map(client.sanitize_for_serialization, (ours, theirs))
    assert ours["metadata"].pop("resourceVersion") and theirs["metadata"].pop("resourceVersion")
    return ours == theirs


async def test_blocking_lists_equal_the_servers(official, threaded, objects, from_cache):
    for number, (resource, api_class, method, arguments, options) in enumerate(objects, 1):
        threaded.informer(resource)
        plain = getattr(k8s, api_class)(official)
        ours, theirs = (getattr(each, method)(*arguments, **options) for each in (threaded.wrap(plain), plain))
        assert same(official, ours, theirs) and from_cache() == number, method
    assert threaded.resolve("po").kind == "Pod"


def test_blocking_everything_else_goes_to_the_server(official, threaded, ns, from_cache):
    threaded.informer("pods", namespace=ns)
    v1 = threaded.wrap(k8s.CoreV1Api(official))
    assert v1.list_namespaced_pod(ns, limit=1).items == v1.list_namespaced_pod(ns, async_req=True).get().items == []
    assert v1.list_namespaced_pod_with_http_info(ns)[1] == v1.list_namespaced_pod(ns, _preload_content=False).status
    assert v1.list_namespaced_pod("kube-public").items == []
    with pytest.raises(k8s.ApiException, match="400"):
        v1.list_namespaced_pod(ns, label_selector="a in")
    threaded.close()
    assert (v1.list_namespaced_pod(ns).items, from_cache()) == ([], 0)


def test_blocking_writes_are_seen_and_take_a_resource(official, threaded, ns, from_cache):
    maps = threaded.informer("configmaps", namespace=ns)
    v1 = threaded.wrap(k8s.CoreV1Api(official))

    def listed():
        return [each.metadata.name for each in v1.list_namespaced_config_map(ns).items]

    for name in map(str, range(20)):
        v1.create_namespaced_config_map(ns, config_map(name, ns, data={"a": "b"}))
        assert listed() == [name]
        v1.delete_namespaced_config_map(name, ns)
        assert listed() == []
    assert from_cache() > 0
    maps.wait_for_write(v1.create_namespaced_config_map(ns, config_map("a", ns, data={"a": "b"})))
    assert v1.replace_namespaced_config_map("a", ns, maps.get("a")).data == {"a": "b"}
    assert v1.patch_namespaced_config_map("a", ns, body=maps.get("a")).data == {"a": "b"}
    with pytest.raises(ScopeError, match="erase"):
        v1.replace_namespaced_config_map("a", ns, threaded.informer("cm", namespace=ns, metadata_only=True).get("a"))
    model = v1.list_namespaced_config_map(ns).items[0]
    model.data = {"c": "d"}
    assert v1.replace_namespaced_config_map("a", ns, model).data == v1.list_namespaced_config_map(ns).items[0].data


def configured(real, **settings):
    configuration = k8s.Configuration(host=real.url, api_key={"authorization": f"Bearer {ADMIN}"})
    for name, value in ({"ssl_ca_cert": real.ca} | settings).items():
        setattr(configuration, name, value)
    return k8s.ApiClient(configuration)


def can_list(client):
    """The cache and the client itself must agree."""
    try:
        k8s.CoreV1Api(client).list_namespace(limit=1)
        by_itself = True
    except Exception:
        by_itself = False
    try:
        with blocking.Cache(client, registry=None) as cache:
            return by_itself, bool(cache.informer("namespaces").get("default"))
    except SyncError:
        return by_itself, False


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize(
    ("settings", "works"),
    [
        ({"ssl_ca_cert": None}, False),
        ({"ssl_ca_cert": None, "verify_ssl": False}, True),
        ({"tls_server_name": "a.test"}, False),
        ({"tls_server_name": "a.test", "assert_hostname": False}, True),
        ({"assert_hostname": "a.test"}, False),
        ({"assert_hostname": "kubernetes"}, True),
        ({"api_key": {}}, False),
    ],
    ids=str,
)
def test_blocking_tls(real, settings, works):
    assert can_list(configured(real, retries=0, **settings)) == (works, works)


def test_blocking_certificate_proxy_and_headers(real, tmp_path):
    certificate, key = real.write_client_certificate(tmp_path, 3600).values()
    assert can_list(configured(real, api_key={}, cert_file=certificate, key_file=key)) == (True, True)
    with Proxy(*Certificate("CN=proxy").write(tmp_path / "proxy")) as proxy:
        login = {"Proxy-Authorization": "Basic " + base64.b64encode(b"a:b").decode()}
        for no_proxy, users in (("127.0.0.0/8", set()), ("a.test", {"a:b"})):
            client = configured(real, proxy=f"http://{proxy.address}", proxy_headers=login, no_proxy=no_proxy)
            with blocking.Cache(client, registry=None) as cache:
                assert cache.resolve("pods") and set(proxy.users) == users
    (client := configured(real)).set_default_header("Impersonate-User", "nobody")
    assert can_list(client) == (False, False)


def test_blocking_token_refresh_does_not_hold_up_the_cache(real):
    threads = set()

    def refresh(configuration):
        threads.add(threading.current_thread().name)
        configuration.api_key["authorization"] = f"Bearer {ADMIN}"

    with blocking.Cache(configured(real, api_key={"authorization": "old"}, refresh_api_key_hook=refresh)) as cache:
        assert cache.informer("namespaces").get("default") and threads and "labelcache" not in threads


async def test_a_client_of_the_other_sort_is_told_where_to_go(official, threaded, client):
    with pytest.raises(TypeError, match=r"wrapped by labelcache\.Cache"):
        threaded.wrap(asyncio_k8s.CoreV1Api(client))
    async with Cache(official, registry=None) as cache:
        assert (await cache.informer("namespaces")).get("default")
        with pytest.raises(TypeError, match=r"labelcache\.blocking\.Cache"):
            cache.wrap(k8s.CoreV1Api(official))
    with pytest.raises(TypeError, match="pass its api_client"):
        Cache(k8s.CoreV1Api(official))


async def test_the_async_client(real, objects, ns, registry, from_cache, tmp_path):
    aio, aio_config = import_module("kubernetes.aio.client"), import_module("kubernetes.aio.config")
    client = await aio_config.new_client_from_config(real.kubeconfig(tmp_path / "config"))
    async with client, Cache(client, registry=registry) as cache:
        for number, (resource, api_class, method, arguments, options) in enumerate(objects, 1):
            await cache.informer(resource)
            plain = getattr(aio, api_class)(client)
            options = {name: float(value) if name == "_request_timeout" else value for name, value in options.items()}
            ours, theirs = [await getattr(each, method)(*arguments, **options) for each in (cache.wrap(plain), plain)]
            assert same(client, ours, theirs) and from_cache() == number, method
        v1, secrets = cache.wrap(aio.CoreV1Api(client)), await cache.informer("secrets")
        assert (await v1.list_namespaced_secret_with_http_info(ns)).status_code == 200
        assert (await v1.list_namespaced_secret_without_preload_content(ns)).status == 200
        assert (await v1.replace_namespaced_secret("s", ns, secrets.get(f"{ns}/s"))).data == {"k": "/w=="}
        with pytest.raises(aio.ApiException, match="409"):
            await v1.create_namespaced_secret(ns, secret("s", ns))
        for number in range(20):
            await v1.create_namespaced_secret(ns, secret(f"n{number}", ns))
            assert len((await v1.list_namespaced_secret(ns)).items) == number + 2


async def test_kubernetes_asyncio_takes_a_resource_as_a_body(api, cache, client, ns):
    await api.create(config_map("a", ns, data={"a": "b"}))
    held = (await cache.informer("configmaps", namespace=ns)).get("a")
    assert (await cache.wrap(asyncio_k8s.CoreV1Api(client)).replace_namespaced_config_map("a", ns, held)).data == {
        "a": "b"
    }


@pytest.mark.slow
def test_mypy_catches_a_misspelt_option(tmp_path):
    (tmp_path / "a.py").write_text("from labelcache import blocking\nblocking.Cache(max_stalenes=3)\n")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--cache-dir", tmp_path, tmp_path / "a.py"]
    assert '"max_stalenes"' in subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


async def test_version_31(need):
    need("kube-apiserver")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(published("kubernetes==31.0.0")), str(ROOT)])}
    code = "import kubernetes, pytest, sys; print(kubernetes.__version__); sys.exit(pytest.main(sys.argv[1:]))"
    command = [sys.executable, "-c", code, __file__, "-k", "test_blocking_", "-q", "-p", "no:cacheprovider"]
    done = await asyncio.to_thread(subprocess.run, command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("31."), done.stdout[-3000:]


async def test_blocking_exec_and_other_uses_of_a_wrappers_client(official, threaded):
    class Mine(k8s.CoreV1Api):
        def create_note(self, obj):
            return obj.name

    v1 = threaded.wrap(threaded.wrap(Mine(official)))
    assert v1.api_client is official and v1.create_namespaced_pod.__name__ == "create_namespaced_pod"
    assert v1.create_note(threaded.informer("namespaces").get("default")) == "default"

    async def greet(request):
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        await socket.send_bytes(b"\x01hello")
        await socket.close()
        return socket

    async with RawTestServer(greet) as server:
        client = k8s.ApiClient(k8s.Configuration(host=f"http://127.0.0.1:{server.port}"))
        with blocking.Cache(client, registry=None) as cache:
            connect = cache.wrap(k8s.CoreV1Api(client)).connect_get_namespaced_pod_exec
            assert await asyncio.to_thread(stream, connect, "a", "default", command=["ls"], stdout=True) == "hello"
