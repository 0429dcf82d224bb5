"""What FakeCluster has beyond the API: manifests, controls and refusals."""

import asyncio

import pytest
import yaml
from kubernetes_asyncio import client as k8s

from labelcache import Cache, ObjectError
from labelcache.testing import FakeCluster
from tests.support.objects import crd, manifest, names, pod

MANIFESTS = """
---
# only a comment
---
apiVersion: example.com/v1
kind: Octopus
metadata: {name: before-its-crd, labels: null}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: octopi.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Octopus, plural: octopi}
  versions: [{name: v1, served: true}]
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: web, creationTimestamp: 2026-01-02T03:04:05Z, uid: mine}
  status: {phase: Running}
- {apiVersion: other.example.com/v1, kind: Policy, metadata: {name: without-a-crd, namespace: prod}}
"""


async def test_manifests_as_yaml_gives_them():
    async with FakeCluster(yaml.safe_load_all(MANIFESTS)) as cluster, cluster.cache() as cache:
        web = (await cache.informer("pods")).get("default/web")
        assert (web.uid, web.field("status.phase")) == ("mine", "Running")
        assert web.field("metadata.creationTimestamp") == "2026-01-02T03:04:05Z"
        assert (await cache.informer("octopi")).get("default/before-its-crd")
        assert (await cache.informer("policies.other.example.com")).get("prod/without-a-crd")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"metadata": {"name": "a"}}, "needs kind"),
        (manifest("v1", "Pud", "a"), "does not serve 'Pud'"),
        (manifest("apps/v1beta1", "Deployment", "a"), "v1beta1"),
        (pod("a", labels={"version": 1}), "'version' is not a string"),
        (pod("a", labels={"a b": "c"}), "not valid"),
        (pod(None), "name"),
        (manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "a"), "spec.group"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_manifest_changes_nothing(fake, bad, message):
    with pytest.raises(ObjectError, match=message):
        fake.apply(bad)
    assert fake._state.version == 1


@pytest.mark.slow
async def test_settle_covers_every_cache_and_scope(fake):
    async with Cache(kubeconfig=fake.kubeconfig) as own:
        everything = await own.informer("pods")
        narrow = await fake.cache().informer("pods", namespace=["a", "b"], selector="x")
        for turn in range(6):
            if turn % 2:
                fake.disconnect()
            fake.apply(k8s.V1Pod("v1", "Pod", k8s.V1ObjectMeta(name=f"p{turn}", namespace="a", labels={"x": ""})))
            fake.apply(pod(f"p{turn}", "c"))
            if turn % 3 == 0:
                fake.compact()
            await fake.settle()
            assert (len(everything), len(narrow)) == (2 * turn + 2, turn + 1)
        fake.delete("Pod", "p0", namespace="a")
        fake.delete(narrow.get("a/p1"))
        await fake.settle()
        assert names(narrow.list()) == ["p2", "p3", "p4", "p5"]
        with pytest.raises(ObjectError, match="not found"):
            fake.delete("pods", "p0")


async def test_settle_after_a_crd_is_deleted_and_made_again(fake):
    definition, widget = crd("example.com"), manifest("example.com/v1", "Widget", "w")
    fake.apply(definition), fake.apply(widget)
    widgets = await fake.cache().informer("widgets")
    fake.delete(definition)
    await fake.settle()
    assert len(widgets) == 0
    fake.apply(definition), fake.apply(widget)
    await fake.settle()
    assert len(widgets) == 1


async def test_it_refuses_what_it_does_not_model(fake):
    fake.apply(pod("p"))
    v1 = k8s.CoreV1Api(fake.api_client())
    for call in (
        v1.read_namespaced_pod_log("p", "default"),
        v1.patch_namespaced_pod("p", "default", [{"op": "remove", "path": "/spec"}]),
        v1.patch_namespaced_pod("p", "default", {"spec": {"containers": [{"name": "main"}]}}),
        v1.create_namespaced_pod("default", pod("q"), dry_run="All"),
        v1.delete_namespaced_pod("p", "default", propagation_policy="Foreground"),
        v1.list_namespaced_pod("default", resource_version="1"),
        v1.delete_namespace("default"),
    ):
        with pytest.raises(k8s.ApiException, match="FakeCluster does not model"):
            await call
    assert len((await v1.list_namespaced_pod("default")).items) == 1


async def test_it_closes_what_it_made():
    before = asyncio.all_tasks()
    async with FakeCluster() as cluster:
        cache, client = cluster.cache(), cluster.api_client()
        await cache.informer("pods")
    assert not cache.healthy and client.rest_client.pool_manager.closed
    assert asyncio.all_tasks() == before


async def test_a_name_is_looked_up_again_once_nothing_watches_it(fake):
    cache = fake.cache()
    definition = fake.apply(crd("example.com", scope="Cluster"))
    await (await cache.informer("widgets")).close()
    fake.delete(definition)
    fake.apply(crd("example.com"))
    assert (await cache.informer("widgets", namespace="prod")).list() == []
