"""Faults in the control plane itself, and credentials that expire. These get a cluster of their own to break."""

import asyncio
import contextlib
import sys
import traceback

import pytest

from labelcache import Cache, SyncError
from tests.support.objects import names, secret
from tests.support.waiting import converged, eventually, is_stale


@pytest.fixture(scope="module")
def real(start_cluster):
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture
def path(ns):
    return f"/api/v1/namespaces/{ns}/secrets"


async def test_the_api_server_is_killed_during_writes(real, api, new_cache, ns, path):
    secrets = await new_cache(watch_timeout=2).informer("secrets", namespace=ns)
    written = []

    async def write():
        for number in range(10**9):
            try:
                written.append(await api.create(secret(f"s{number}", ns, {"n": str(number % 3)})))
                await api.delete(written[-3])
            except Exception:
                await asyncio.sleep(0.05)

    writing = asyncio.create_task(write())
    await eventually(lambda: len(written) > 20)
    await asyncio.to_thread(real.restart_apiserver)
    so_far = len(written)
    await eventually(lambda: len(written) > so_far + 20)
    writing.cancel()
    await converged(secrets, api, path)


async def test_etcd_is_restored_from_an_older_copy(real, api, relay, new_cache, ns, path, metric):
    await api.create(secret("old", ns))
    await asyncio.to_thread(real.back_up)
    for number in range(150):  # more than the restarted server writes by itself
        await api.create(secret(f"lost-{number}", ns))
    secrets = await new_cache(relay.url, watch_timeout=2).informer("secrets", namespace=ns)
    await relay.go_down()
    await asyncio.to_thread(real.restore)
    written = await api.create(secret("new", ns))  # with a lower version than the cache has reached
    relay.heal()
    await secrets.wait_for_write(written)
    assert names(secrets.list()) == ["new", "old"]
    assert metric("relists_total", reason="rollback") >= 1


async def test_a_restored_etcd_overtakes_the_cache_unseen(real, api, relay, new_cache, ns, path, metric):
    await asyncio.to_thread(real.back_up)
    for number in range(40):
        await api.create(secret(f"lost-{number}", ns))
    secrets = await new_cache(relay.url, watch_timeout=1, relist_interval=2).informer("secrets", namespace=ns)
    await relay.go_down()
    await asyncio.to_thread(real.restore)
    for number in range(60):
        await api.create(secret(f"new-{number}", ns))
    relay.heal()
    await converged(secrets, api, path)
    assert metric("relists_total", reason="rollback") == 0 < metric("relists_total", reason="periodic")


async def test_watches_that_answer_while_etcd_is_dead_are_not_contact(real, api, relay, new_cache, ns, path):
    secrets = await new_cache(relay.url, max_staleness=9).informer("secrets", namespace=ns)
    real.kill("etcd")
    try:
        await eventually(lambda: is_stale(secrets))
        assert relay.requests("probe")
        async with api.session.get(path, params={**relay.requests("watch")[-1].query, "timeoutSeconds": 1}) as answer:
            assert answer.status == 200
    finally:
        await asyncio.to_thread(real.start_etcd)
    await converged(secrets, api, path, timeout=90)


async def test_every_kind_of_credential_is_renewed(real, api, new_cache, new_client, ns, path, tmp_path):
    token = tmp_path / "token"
    token.write_text("first\n")
    real.tokens["first"] = "rotating,3,system:masters"
    await asyncio.to_thread(real.restart_apiserver)
    version = "client.authentication.k8s.io/v1"
    plugin = (
        f"import json; print(json.dumps({{'apiVersion': {version!r}, 'kind': 'ExecCredential', "
        f"'status': {{'token': open({str(token)!r}).read().strip()}}}}))"
    )
    users = {
        "file": {"tokenFile": str(token)},
        "exec": {
            "exec": {
                "apiVersion": version,
                "interactiveMode": "Never",
                "command": sys.executable,
                "args": ["-c", plugin],
            }
        },
    }

    async def renew(client):
        client.configuration.api_key["BearerToken"] = f"Bearer {token.read_text().strip()}"

    caches = [
        new_cache(kubeconfig=real.kubeconfig(tmp_path / name, **user), watch_timeout=1) for name, user in users.items()
    ]
    caches.append(new_cache(token="first", on_unauthorized=renew, watch_timeout=1))
    renewing = [await cache.informer("secrets", namespace=ns) for cache in caches]
    helpless = await new_cache(token="first", max_staleness=2).informer("secrets", namespace=ns)

    real.tokens["second"] = real.tokens.pop("first")
    token.write_text("second\n")
    await asyncio.to_thread(real.restart_apiserver)
    await api.create(secret("after", ns))
    for secrets in renewing:
        await converged(secrets, api, path)
    await eventually(lambda: "on_unauthorized=" in is_stale(helpless))


async def test_a_client_certificate_expires(real, api, new_cache, ns, path, tmp_path):
    for seconds in (3, 10, 30):  # as long as this machine needs to sync first
        kubeconfig = real.kubeconfig(tmp_path / "config", **real.write_client_certificate(tmp_path, seconds))
        with contextlib.suppress(SyncError):
            secrets = await new_cache(kubeconfig=kubeconfig, max_staleness=2).informer("secrets", namespace=ns)
            break
    await eventually(lambda: "401" in is_stale(secrets))
    real.write_client_certificate(tmp_path, seconds=3600)
    await api.create(secret("after", ns))
    await converged(secrets, api, path)


@pytest.mark.parametrize(
    "text",
    [
        "users:\n- name: a\n  user: {token: hunter2\n",
        "current-context: a\ncontexts: [{name: a, context: {cluster: a, user: a}}]\n"
        "clusters: [{name: a, cluster: {}}]\nusers: [{name: a, usr: {token: hunter2}}]",
    ],
    ids=["syntax", "structure"],
)
async def test_a_broken_kubeconfig_is_not_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(SyncError, match="cannot load") as caught:
        await Cache(kubeconfig=tmp_path / "config").informer("pods")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
