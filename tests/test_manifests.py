"""Manifests as people write them, and selectors whose meaning depends on where they stand."""

import json
import subprocess

import pytest
import yaml
from kubernetes_asyncio.client import V1NetworkPolicy, V1ObjectMeta, V1Pod, V1PodList

from labelcache import ObjectError, ScopeError, Selector, SelectorError, Store
from labelcache._objects.catalog import plural_of
from labelcache.testing import FakeCluster
from tests.support.objects import manifest, names, node, pod, service

FILE = """
---
# nothing here
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: with-date, labels: {day: 2026-02-01}}}
---
apiVersion: v1
kind: Secret
metadata: {name: with-blank, labels: {blank: }, annotations: {note: ~}}
---
apiVersion: v1
kind: Service
metadata: {name: front}
spec: {ports: [{port: 80}], selector: {day: 2026-02-01, blank: }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: budget}
spec: {selector: {matchLabels: {blank: }, matchExpressions: [{key: day, operator: In, values: [2026-02-01]}]}}
---
apiVersion: v1
kind: Pod
metadata: {generateName: once-, labels: {day: 2026-02-01, blank: }}
spec: {containers: [{name: c, image: i}]}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: scaler}
spec: {maxReplicas: 2, scaleTargetRef: {kind: Deployment, apiVersion: apps/v1, name: d}}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: room}
storageClassName: s
---
"""


def documents():
    return list(yaml.safe_load_all(FILE))


def essence(obj):
    metadata = obj["metadata"]
    name = metadata["name"][:-5] if "generateName" in metadata else metadata["name"]
    return obj["kind"], name, metadata.get("labels"), metadata.get("annotations")


async def test_a_file_is_read_as_kubectl_and_the_server_read_it(real, need, ns, tmp_path, cache):
    command = [need("kubectl"), f"--kubeconfig={real.kubeconfig()}", f"--cache-dir={tmp_path}", "-n", ns]
    output = subprocess.run(
        [*command, "create", "-f-", "-ojson"], input=FILE, text=True, capture_output=True, check=True
    )
    made = json.loads("[" + output.stdout.replace("}\n{", "},{") + "]")
    store = Store(documents())
    assert sorted(map(essence, store.list()), key=str) == sorted(map(essence, made), key=str)
    async with FakeCluster(documents()) as fake:
        for each in made:
            (found,) = (await fake.cache().informer(plural_of(each["kind"]))).list(namespace="default")
            assert essence(found) == essence(each)
    for each, kind in zip(documents()[3:5], ("services", "pdb"), strict=True):
        (held,) = (await cache.informer(kind, namespace=ns)).list()
        assert Selector.of(each, any_namespace=True) == Selector.of(held, any_namespace=True)
        assert (await cache.informer(kind, namespace=ns)).selecting(documents()[5]) == [held]
        assert len(store.list(Selector.of(each))) == len(Store([each]).selecting(documents()[5])) == 1


def test_lists_in_other_forms():
    assert names(Store({"kind": "List", "items": [pod("a")]}).list()) == ["a"]
    assert names(Store(V1PodList(items=[V1Pod(metadata=V1ObjectMeta(name="a"))])).list()) == ["a"]
    typed = {"kind": "ServiceList", "apiVersion": "v1", "items": [{"metadata": {"name": "a"}}]}
    assert Store([typed, {"kind": "List", "items": None}]).get("a")["kind"] == "Service"
    for add in (Store().upsert, FakeCluster().apply):
        with pytest.raises(ObjectError, match=r"List.*items"):
            add(typed | {"metadata": {}})
    with pytest.raises(ObjectError, match="safe_load_all"):
        Store(FILE)


PODS = [pod(f"in-{each}", each, {"app": "web", "rev": each}) for each in "abc"]
UNPLACED = service("web", None, {"app": "web"})


async def test_a_manifest_with_no_namespace_selects_only_where_that_is_settled():
    selector = Selector.of(UNPLACED)
    async with FakeCluster(PODS) as fake:
        cache = fake.cache()
        everywhere, in_two = await cache.informer("pods"), await cache.informer("pods", namespace=["a", "b"])
        for pods in (everywhere, in_two, Store(PODS)):
            for read in (pods.list, pods.count, pods.view, lambda each, pods=pods: pods.list(each | "x=y")):
                with pytest.raises(ScopeError, match="any_namespace=True"):
                    read(selector)
            with pytest.raises(ScopeError):
                pods.list(selector, namespace=["a", "b"])
            assert names(pods.list(selector & "rev", namespace="b")) == ["in-b"]
        assert len(everywhere.list(Selector.of(UNPLACED, any_namespace=True))) == 3
        assert names((await cache.informer("pods", namespace="c")).list(selector)) == ["in-c"]
        assert names((await cache.informer("pods", namespace="c", selector=selector)).list()) == ["in-c"]
        with pytest.raises(ScopeError):
            await cache.informer("pods", selector=selector)
    with pytest.raises(SelectorError):
        Selector.parse(str(selector))


def test_manifests_with_no_namespace_among_themselves():
    selector, pods = Selector.of(UNPLACED), Store([pod("bare", None, {"app": "web"})])
    view = pods.view(selector)
    assert selector.matches({"app": "web"}) and selector.matches(pods.get("bare"))
    pods.upsert(PODS[0])
    assert names(view.list()) == ["bare"]
    placed = pods.get("a/in-a")
    assert [selector.matches(placed, namespace=each) for each in "ab"] == [True, False]
    for ask in (selector.matches, Store([UNPLACED]).selecting):
        with pytest.raises(ScopeError, match="no namespace"):
            ask(placed)
    assert Store([UNPLACED]).selecting(pod("other", "a")) == []


def custom(name, namespace, **spec):
    return manifest("example.com/v1", "Monitor", name, namespace, spec=spec)


def test_whether_a_custom_resource_has_a_namespace_is_known_once_it_is_stored():
    written, pods = custom("m", None, selector={"app": "web"}), Store(PODS)
    with pytest.raises(ScopeError):
        pods.list(Selector.of(written, "spec.selector"))
    written["metadata"]["uid"] = "1"
    assert pods.count(Selector.of(written, "spec.selector")) == 3
    monitors = Store([custom("m", "a", selector={"app": "web"})])
    assert len(monitors.selecting(node("n", {"app": "web"}), path="spec.selector")) == 1
    with pytest.raises(ScopeError):
        monitors.selecting(pod("p", None, {"app": "web"}), path="spec.selector")


TERMS = "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution[*].labelSelector"


def attracted(*terms):
    terms = [{"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "zone"} | each for each in terms]
    return pod(
        "p", "a", {"rev": "b"}, affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    )


@pytest.mark.parametrize(
    ("beside", "selected"),
    [
        ({"namespaceSelector": {}}, "abc"),
        ({"namespaces": ["b"]}, "abc"),
        ({"matchLabelKeys": ["rev", "absent"]}, "b"),
        ({"mismatchLabelKeys": ["rev"]}, "ac"),
    ],
    ids=lambda each: each if isinstance(each, str) else next(iter(each)),
)
def test_settings_beside_a_selector(beside, selected):
    written = attracted(beside)
    for obj in (written, Store([written]).get("a/p")):
        with pytest.raises(ScopeError, match=rf"{next(iter(beside))} .*any_namespace=True.*namespace=\["):
            Selector.of(obj, TERMS)
        found = Store(PODS).list(Selector.of(obj, TERMS, any_namespace=True), namespace=iter("abc"))
        assert "".join(each.namespace for each in found) == selected
    holders = Store([written])
    with pytest.raises(ScopeError, match="'a/p'"):
        holders.selecting(pod("q", "a", {"app": "web", "rev": selected[0]}), path=TERMS)
    assert holders.selecting(pod("other", "a"), path=TERMS) == []
    assert [bool(holders.selecting(each, path=TERMS, any_namespace=True)) for each in PODS] == [
        n in selected for n in "abc"
    ]


def test_settings_that_change_nothing_and_those_that_cannot_be_known():
    pods = Store(PODS)
    assert names(pods.list(Selector.of(attracted({"namespaces": [], "namespaceSelector": None}), TERMS))) == ["in-a"]
    deployment = manifest("apps/v1", "Deployment", "d", "a", spec={"template": attracted({"matchLabelKeys": ["rev"]})})
    with pytest.raises(ScopeError, match="pass a Pod"):
        Selector.of(deployment, f"spec.template.{TERMS}", any_namespace=True)
    peers = [{"namespaceSelector": {"matchLabels": {"team": "x"}}}]
    policy = manifest("networking.k8s.io/v1", "NetworkPolicy", "n", "a", spec={"ingress": [{"from": peers}]})
    assert Selector.of(policy, "spec.ingress[*].from[*].namespaceSelector").matches({"team": "x"})
    assert pods.count(Selector.of(policy, "spec.ingress[*].from[*].podSelector", any_namespace=True)) == 3
    with pytest.raises(ScopeError):
        Selector.of(custom("m", "a", selector={"matchLabels": {}}, namespaces=["b"]), "spec.selector.matchLabels")


async def test_a_bad_selector_selects_nothing_and_is_reported_once(registry, metric, caplog):
    bad = custom("bad", "a", selector={"matchExpressions": [{"key": "app", "operator": "in", "values": ["web"]}]})
    listed = custom("listed", "c", selector=[])
    async with FakeCluster([bad, listed, *(custom("good", each, selector={"app": "web"}) for each in "ab")]) as fake:
        monitors = await fake.cache(registry=registry).informer("monitors")
        for number in range(3):
            assert [names(monitors.selecting(each, path="spec.selector")) for each in PODS[:2]] == [["good"]] * 2
            fake.apply(bad | {"status": {"seen": number}})
            await fake.settle()
        assert (metric("bad_selectors_total"), caplog.text.count("'a/bad' selects nothing: the operator")) == (2, 1)
        fake.apply(custom("bad", "a", selector={}))
        await fake.settle()
        assert names(monitors.selecting(PODS[0], path="spec.selector")) == ["bad", "good"]


def test_a_path_that_does_not_suit_one_object_raises_in_its_namespace_only():
    monitors = Store([custom("good", "a", at={"selector": {}}), custom("odd", "b", at=[{"selector": {}}])])
    assert names(monitors.selecting(PODS[0], path="spec.at.selector")) == ["good"]
    with pytest.raises(ObjectError, match=r"'b/odd'.*meets a list"):
        monitors.selecting(PODS[1], path="spec.at.selector")


async def test_several_namespaces_on_a_read():
    async with FakeCluster(PODS) as fake:
        pods = await fake.cache().informer("pods", namespace=["a", "b"])
        assert [pods.count(namespace=each) for each in (["a", "b"], {"b"}, [], "")] == [2, 1, 0, 2]
        assert pods.list(namespace=[]) == [] and len(pods.view(namespace=("a",))) == 1
        assert len(await pods.wait_for(len, namespace=(each for each in "ab"))) == 2
        for wrong in (["a", "c"], "a,b", [""], [pods.get("a/in-a")], pods.get("a/in-a")):
            with pytest.raises(ScopeError):
                pods.list(namespace=wrong)
    with pytest.raises(ScopeError, match="list of names"):
        Store(PODS).list(namespace="a,b")


def test_count_by_a_path():
    two = [{"name": "a", "image": "x"}, {"name": "b", "image": "x"}, {"name": "c", "image": "y"}]
    pods = Store(pod(f"p{n}", labels={"status.phase": "label"}, status={"phase": "Running"}) for n in range(9))
    pods.upsert(pod("odd", "other", {"status.example.com/a": "b"}, status={"phase": "Failed"}, containers=two))
    pods.upsert(pod("new"))
    assert pods.count_by("status.phase") == pods.count_by("{.status.phase}") == {"Failed": 1, "Running": 9}
    assert pods.count_by("spec.containers[*].image", namespace="other") == {"x": 1, "y": 1}
    assert pods.count_by("status.example.com/a") == pods.count_by('metadata.labels["status.example.com/a"]') == {"b": 1}
    assert pods.count_by('metadata.labels["status.phase"]') == {"label": 9}
    pods.upsert(pod("odd", "other", status={"phase": {"not": "text"}}))
    assert pods.count_by("status.phase", namespace="default") == {"Running": 9}
    with pytest.raises(ObjectError, match="other/odd"):
        pods.count_by("status.phase")


def test_a_key_is_not_an_owner():
    with pytest.raises(SelectorError, match="is a key"):
        Store(PODS).list(owner="default/blog")


def test_label_keys_spoil_nothing_outside_their_namespace():
    assert Store([attracted({"matchLabelKeys": ["rev"]})]).selecting(PODS[1], path=TERMS) == []


def test_a_namespace_selector_with_a_longer_name():
    prometheus = custom("p", "a", ruleSelector={}, ruleNamespaceSelector={})
    assert Selector.of(prometheus, "spec.ruleNamespaceSelector").matches({})
    with pytest.raises(ScopeError, match="ruleNamespaceSelector"):
        Selector.of(prometheus, "spec.ruleSelector")


def test_a_models_to_dict():
    peers = [{"podSelector": {"matchLabels": {"app": "web"}}}]
    written = manifest("networking.k8s.io/v1", "NetworkPolicy", "n", "a", spec={"ingress": [{"from": peers}]})
    spelt = Store([written]).get("a/n").decode(V1NetworkPolicy).to_dict()
    assert names(Store(PODS).list(Selector.of(spelt, "spec.ingress[*].from[*].podSelector"))) == ["in-a"]
    with pytest.raises(ObjectError, match="pass the model itself"):
        Store([spelt])


def test_a_cluster_scoped_kind_loses_its_namespace():
    assert Store([manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "r", "a")]).get("r").namespace is None


def test_count_by_a_field_of_events():
    events = Store([manifest("v1", "Event", "e", "a", involvedObject={"kind": "Pod"}, reason="Killing")])
    assert (events.count_by("involvedObject.kind"), events.count_by(".reason")) == ({"Pod": 1}, {"Killing": 1})
