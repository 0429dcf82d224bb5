"""The members that FakeCluster and LocalCluster share, in `with` and in `async with`."""

import asyncio
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from kubernetes_asyncio import client as k8s

from labelcache import ObjectError, SyncError, blocking
from labelcache.testing import FakeCluster, LocalCluster, Request
from tests.support.objects import config_map, crd, manifest, names, pod
from tests.support.waiting import eventually

MERGE = {"_content_type": "application/merge-patch+json"}


@pytest.fixture(scope="module", params=[FakeCluster, pytest.param(LocalCluster, marks=pytest.mark.slow)])
def cluster(request):
    if request.param is LocalCluster:
        request.getfixturevalue("control_plane_on_path")
    objects = [manifest("example.com/v1", "Widget", "first", "default"), crd("example.com", status=True)]
    with request.param(objects) as cluster:
        yield cluster


@pytest.fixture
def ns():
    return f"n{uuid.uuid4().hex[:8]}"


def test_without_an_event_loop(cluster, ns):
    cache = cluster.cache(registry=None)
    assert isinstance(cache, blocking.Cache) and cluster.url in repr(cluster)
    pods = cache.informer("pods", namespace=ns)
    with pods.events() as events:
        stored = cluster.apply(pod("a", ns, status={"phase": "Running"}, metadata={"finalizers": ["example.com/x"]}))
        cluster.delete(stored)
        cluster.settle()
        seen = list(iter(events.take, None))
    assert [each.type for each in seen] == ["added", "deleted"] and stored["status"]["phase"] == "Running"
    assert type(cluster.api_client()).__module__ == "kubernetes.client.api_client"
    assert names(cache.informer("widgets", namespace="default").list()) == ["first"]
    cache.close()


async def test_a_cache_that_missed_a_deletion_lists_again(cluster, ns, registry, metric):
    cluster.apply(config_map("a", ns))
    maps = await cluster.cache(registry=registry).informer("configmaps", namespace=ns)
    cluster.disconnect()
    cluster.delete("cm", "a", namespace=ns)
    cluster.compact()
    await cluster.settle()
    assert (len(maps), metric("relists_total", reason="expired")) == (0, 1)


async def test_chosen_requests_fail_and_all_are_listed(cluster, ns):
    cluster.apply(pod("a", ns))
    v1, patch = k8s.CoreV1Api(cluster.api_client()), {"metadata": {"labels": {"a": "b"}}}
    cluster.fail("patch", "Pod", 409, times=2)
    cluster.fail("*", "pods/status", 503, times=None)
    cluster.requests.clear()

    async def status_of(call):
        try:
            return await call and 200
        except k8s.ApiException as error:
            return error.status

    assert [await status_of(v1.patch_namespaced_pod("a", ns, patch, **MERGE)) for _ in range(3)] == [409, 409, 200]
    assert [await status_of(v1.read_namespaced_pod_status("a", ns)) for _ in range(3)] == [503] * 3
    cluster.fail("*", "pods/status", times=0)
    assert await status_of(v1.read_namespaced_pod_status("a", ns)) == await status_of(v1.list_namespaced_pod(ns)) == 200
    assert [each for each in cluster.requests if each.namespace == ns] == [
        *[Request("patch", "pods", ns, "a")] * 3,
        *[Request("get", "pods/status", ns, "a")] * 4,
        Request("list", "pods", ns, None),
    ]
    for arguments in (("PATCH", "pods"), ("patch", "podz"), ("patch", "pods", 200)):
        with pytest.raises(ValueError, match=r"must be|does not serve"):
            cluster.fail(*arguments)


async def test_apply_keeps_a_controllers_finalizer(cluster, ns):
    cluster.apply(config_map("a", ns, metadata={"finalizers": ["example.com/test"]}, data={"old": "1"}))
    patch = {"metadata": {"finalizers": ["example.com/test", "example.com/controller"]}}
    await k8s.CoreV1Api(cluster.api_client()).patch_namespaced_config_map("a", ns, patch, **MERGE)
    stored = cluster.apply(config_map("a", ns, data={"new": "1"}))
    assert (stored["metadata"]["finalizers"], stored["data"]) == (["example.com/controller"], {"new": "1"})


def test_refusals(cluster, ns):
    with pytest.raises(ObjectError, match="not found"):
        cluster.delete("pods", "absent", namespace=ns)
    with pytest.raises(ObjectError, match="does not serve"):
        cluster.apply(manifest("apps/v1", "Nothing", "a"))
    with pytest.raises(ObjectError, match="label"):
        cluster.apply(pod("a", ns, {"a": "not valid"}))


def children():
    listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,stat="], capture_output=True, text=True).stdout
    return {int(pid): int(parent) for pid, parent, state in map(str.split, listed.splitlines()) if state[0] != "Z"}


def descendants_of(pid):
    return {each for each, parent in children().items() if parent == pid}


async def test_it_collects_garbage_of_a_new_kind_and_leaves_no_process(control_plane_on_path, group):
    before = descendants_of(os.getpid())
    async with LocalCluster() as cluster:
        started = descendants_of(os.getpid()) - before
        cluster.apply(crd(group))
        owner = cluster.apply(manifest(f"{group}/v1", "Widget", "w", "default"))
        reference = {"apiVersion": f"{group}/v1", "kind": "Widget", "name": "w", "uid": owner["metadata"]["uid"]}
        cluster.apply(config_map("owned", metadata={"ownerReferences": [reference]}))
        maps = await cluster.cache(registry=None).informer("configmaps", namespace="default")
        assert maps.get("owned")
        cluster.delete(owner)
        await maps.wait_for(lambda found: not found)
        started |= descendants_of(os.getpid()) - before
    assert len(started) >= 4 and not started & children().keys()


async def test_it_leaves_no_process_or_file_when_its_program_is_killed(control_plane_on_path, tmp_path):
    code = "from labelcache.testing import LocalCluster\nwith LocalCluster(): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as program:
        await asyncio.to_thread(program.stdout.readline)
        started = descendants_of(program.pid)
        program.kill()
    assert len(started) == 4
    await eventually(lambda: not started & children().keys() and not any(Path(tmp_path).iterdir()))


def test_it_says_how_to_get_the_programs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(SyncError, match=r"etcd was not found.*KUBEBUILDER_ASSETS.*conda-forge"), LocalCluster():
        pass


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_disconnect_cuts_a_watch_that_a_forked_child_also_holds(fake, registry, metric):
    await fake.cache(registry=registry, watch_timeout=600, max_staleness=None).informer("pods")
    if not (child := os.fork()):
        try:
            signal.pause()
        finally:
            os._exit(0)
    try:
        fake.disconnect()
        await eventually(lambda: metric("errors_total", reason="disconnected"), 20)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
