"""Proxies and APIs that do not behave as kube-apiserver does."""

import asyncio
import getpass
import math
import socket
import subprocess

import pytest
from kubernetes_asyncio.client import ApiClient, Configuration

from labelcache import Cache, ScopeError, SyncError
from tests.support.aggregated import OddApi
from tests.support.objects import config_map, secret
from tests.support.real import free_port
from tests.support.ticker import Ticker
from tests.support.waiting import converged, eventually


@pytest.fixture
async def nginx(need, relay, tmp_path):
    """With its default buffering."""
    port = free_port()
    folders = " ".join(f"{each}_temp_path {tmp_path};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    server = f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {relay.url}; proxy_http_version 1.1; }} }}"
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; user {getpass.getuser()}; "
        f"events {{}} http {{ access_log off; {folders} {server} }}"
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([need("nginx"), "-p", tmp_path, "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as process:
        try:
            await eventually(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


async def test_behind_nginx_watches_are_short_so_that_nothing_is_held_back_for_long(
    api, relay, nginx, new_cache, ns, metric
):
    secrets = await new_cache(nginx).informer("secrets", namespace=ns)
    assert [each.query["timeoutSeconds"] for each in relay.requests("watch")][:2] == ["45", "1"]
    await secrets.wait_for_write(await api.create(secret("s", ns)))
    assert "45" not in [each.query["timeoutSeconds"] for each in relay.requests("watch")[1:]]
    assert metric("relists_total") == 1


@pytest.mark.parametrize("holds", ["nothing", "one object", "a busy object"])
async def test_a_proxy_that_drops_timeouts_costs_one_list_and_no_warning(
    api, relay, new_cache, new_namespace, ns, metric, caplog, holds
):
    relay.ignored_parameters = ["timeoutSeconds"]
    if holds == "one object":
        await api.create(secret("s", ns))
    async with Ticker(api, ns if holds == "a busy object" else await new_namespace()):
        secrets = await new_cache(relay.url, watch_timeout=1).informer("secrets", namespace=ns)
        await eventually(lambda: len([each for each in relay.requests("watch") if "resourceVersion" in each.query]) > 5)
        await secrets.wait_for_write({"kind": "SecretList"})  # which only proof can end
    assert (metric("relists_total"), caplog.text) == (1, "")


async def test_a_proxy_that_goes_on_to_swallow_watches_is_not_believed(api, relay, new_cache, ns, metric):
    relay.ignored_parameters = ["timeoutSeconds"]
    await api.create(config_map("first", ns))
    maps = await new_cache(relay.url, watch_timeout=1).informer("configmaps", namespace=ns)
    await eventually(lambda: len(relay.requests("watch")) > 4)
    relay.inject("watch", "go_silent", math.inf)
    relay.disturb("cut")
    await api.create(config_map("second", ns))
    await maps.wait_for_write({"kind": "ConfigMapList"})
    assert len(maps) == 2
    await converged(maps, api, f"/api/v1/namespaces/{ns}/configmaps")


@pytest.fixture
async def odd(registry, request):
    async with (
        OddApi(**getattr(request, "param", {})) as server,
        ApiClient(Configuration(host=server.url)) as client,
        Cache(client, registry=registry, watch_timeout=2) as server.cache,
    ):
        yield server


@pytest.mark.parametrize("odd", [{"versioned": False}], indirect=True)
async def test_a_list_without_a_version_is_refused_at_once(odd, metric):
    with pytest.raises(SyncError, match=r"^cannot sync things.*no resourceVersion"):
        await odd.cache.informer("things", timeout=None)


async def test_metadata_only_from_an_api_that_has_only_whole_objects(odd):
    odd.put("listed")
    things = await odd.cache.informer("things", metadata_only=True)
    await things.wait_for_write(odd.put("watched"))
    assert [sorted(each) for each in things.list()] == [["apiVersion", "kind", "metadata"]] * 2
    with pytest.raises(ScopeError, match="metadata_only"):
        things.get("listed")["spec"]


@pytest.mark.slow
async def test_opaque_versions(odd, metric):
    listed = odd.put("a", turn="0")
    odd.put("a", turn="1")
    things = await odd.cache.informer("things")
    await things.wait_for_write(listed)  # overtaken before the list
    overtaken, _ = odd.put("a", turn="2"), odd.put("a", turn="3")
    await things.wait_for_write(overtaken)
    assert things.count_by("turn") == {"3": 1}

    async def keep_busy():
        while True:
            odd.put("busy")
            await asyncio.sleep(0.15)

    busy = asyncio.create_task(keep_busy())
    await things.wait_for_write({"kind": "ThingList"})  # which only proof can end
    busy.cancel()
    assert metric("relists_total") == 1
