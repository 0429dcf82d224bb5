"""One suite for the real API server and for FakeCluster: whatever the fake models, it must model rightly."""

import asyncio
import json
import uuid

import pytest

from labelcache._objects.catalog import built_in_kinds
from labelcache.testing import FakeCluster
from tests.support.api import Api, ApiError, collection_of, path_of
from tests.support.certificates import signing_request
from tests.support.objects import config_map, crd, manifest, names, node, pod, secret, service
from tests.support.programs import minor_version
from tests.support.waiting import eventually, install

METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
STRATEGIC = "application/strategic-merge-patch+json"


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.slow)])
def which(request):
    return request.getfixturevalue("real") if request.param == "real" else None


@pytest.fixture
async def cluster(which):
    async with FakeCluster() as fake:
        yield which or fake


@pytest.fixture
async def api(cluster):
    async with Api(cluster.url, getattr(cluster, "ca", None)) as api:
        yield api


@pytest.fixture
def maps(ns):
    return f"/api/v1/namespaces/{ns}/configmaps"


def version(obj):
    return int(obj["metadata"]["resourceVersion"])


async def refusal(request):
    with pytest.raises(ApiError) as caught:
        await request
    return caught.value.code, caught.value.status.get("reason")


async def watch(api, path, accept="application/json", **query):
    query = {"watch": "true", "timeoutSeconds": 1, **query}
    async with api.session.get(path, params=query, headers={"Accept": accept}) as response:
        assert response.status == 200
        return [(event["type"], event["object"]) for event in map(json.loads, (await response.read()).splitlines())]


async def test_discovery(api, which):
    groups = [each for each in (await api.request("GET", "/apis"))["groups"] if not each["name"].endswith(".com")]
    served = {}
    for api_version in ["v1", *(each["groupVersion"] for group in groups for each in group["versions"])]:
        entries = (await api.request("GET", f"/api{'s' * ('/' in api_version)}/{api_version}"))["resources"]
        for each in entries:
            if "watch" in each["verbs"] and "beta" not in api_version:
                has_status = any(other["name"] == f"{each['name']}/status" for other in entries)
                traits = each["kind"], each["namespaced"], tuple(each.get("shortNames", ())), has_status
                served[api_version, each["name"]] = traits
    catalog = {
        (kind.api_version(version), kind.plural): (kind.name, kind.namespaced, kind.short_names, kind.has_status)
        for kind in built_in_kinds()
        for version in kind.versions
    }
    assert served.items() <= catalog.items() if which and minor_version() < 34 else served == catalog


async def test_a_namespace_is_labelled_with_its_name(api, ns):
    patched = await api.patch(manifest("v1", "Namespace", ns), {"metadata": {"labels": None}})
    assert patched["metadata"]["labels"] == {"kubernetes.io/metadata.name": ns}


async def test_an_autoscaler_in_both_versions(api, ns):
    target = {"kind": "Deployment", "name": "x", "apiVersion": "apps/v1"}
    spec = {"minReplicas": 1, "maxReplicas": 2, "scaleTargetRef": target}
    old = manifest(
        "autoscaling/v1", "HorizontalPodAutoscaler", "a", ns, spec=spec | {"targetCPUUtilizationPercentage": 70}
    )
    assert (await api.create(old))["spec"] == old["spec"]
    assert (await api.patch(old, {"spec": {"targetCPUUtilizationPercentage": 60}}))["spec"]["maxReplicas"] == 2
    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}}
    (new,) = await api.list(f"/apis/autoscaling/v2/namespaces/{ns}/horizontalpodautoscalers")
    assert new["spec"] == spec | {"metrics": [{"type": "Resource", "resource": cpu}]}


async def test_create_and_get(api, ns):
    made = await api.create(config_map("a", ns, {"x": "1"}, data={"k": "v"}))
    assert {"uid", "resourceVersion", "creationTimestamp"} <= made["metadata"].keys()
    assert (made["kind"], made["apiVersion"], made["data"]) == ("ConfigMap", "v1", {"k": "v"})
    assert await api.request("GET", path_of(made)) == made
    generated = await api.request("POST", collection_of(made), {"metadata": {"generateName": "g-"}})
    assert len(generated["metadata"]["name"]) == 7 and generated["metadata"]["namespace"] == ns
    assert (await api.create(secret("s", ns, stringData={"k": "v"})))["data"] == {"k": "dg=="}
    assert await refusal(api.create(config_map("a", ns))) == (409, "AlreadyExists")
    assert await refusal(api.request("GET", path_of(config_map("b", ns)))) == (404, "NotFound")
    for invalid in (config_map("b", ns, {"x": "a b"}), config_map("", ns), config_map("a/b", ns)):
        assert await refusal(api.create(invalid)) == (422, "Invalid")
    assert (await refusal(api.request("POST", collection_of(made), config_map("b", "other"))))[0] == 400
    assert (await refusal(api.create(config_map("b", ns, metadata={"resourceVersion": "1"}))))[0] == 500


async def test_replace_and_patch(api, ns):
    made = await api.create(config_map("a", ns, {"x": "1"}, data={"k": "v", "l": "w"}))
    assert await api.request("PUT", path_of(made), made) == await api.patch(made, {}) == made
    patched = await api.patch(made, {"data": {"k": None, "m": "x"}, "metadata": {"labels": {"x": None}}})
    assert patched["data"] == {"l": "w", "m": "x"} and "labels" not in patched["metadata"]
    assert version(patched) > version(made) and patched["metadata"]["uid"] == made["metadata"]["uid"]
    assert (await api.request("PATCH", path_of(made), {"data": {"l": None}}, STRATEGIC))["data"] == {"m": "x"}
    assert await refusal(api.request("PUT", path_of(made), made)) == (409, "Conflict")
    assert await refusal(api.patch(made, {"metadata": {"resourceVersion": str(version(made))}})) == (409, "Conflict")
    assert "data" not in await api.request("PUT", path_of(made), config_map("a", ns))
    assert (await refusal(api.request("PUT", path_of(made), config_map("b", ns))))[0] == 400
    assert (await refusal(api.patch(config_map("b", ns), {})))[0] == 404


async def test_delete(api, ns, maps):
    made = await api.create(config_map("a", ns))
    wrong = {"preconditions": {"uid": "other"}}
    assert await refusal(api.request("DELETE", path_of(made), wrong)) == (409, "Conflict")
    answer = await api.delete(made)
    assert (answer["kind"], answer["details"]) == (
        "Status",
        {"name": "a", "kind": "configmaps", "uid": made["metadata"]["uid"]},
    )
    assert await refusal(api.delete(made)) == (404, "NotFound")
    for name in "ab":
        await api.create(config_map(name, ns, {"n": name}))
    assert names((await api.request("DELETE", maps, labelSelector="n=a"))["items"]) == ["a"]
    assert names(await api.list(maps)) == ["b"]


async def test_which_kinds_have_a_generation_and_echo_a_delete(api, which, ns):
    name = f"x{uuid.uuid4().hex[:8]}"
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod("p")["spec"]}
    workload = {"template": template, "selector": {"matchLabels": {"a": "b"}}}
    job = {"template": {"spec": pod("p", restartPolicy="Never")["spec"]}}
    storage = {"accessModes": ["ReadWriteOnce"]}
    role = {"roleRef": {"kind": "ClusterRole", "name": "x"}}
    target = {"kind": "Deployment", "name": "x", "apiVersion": "apps/v1"}
    rule = {"apiGroups": ["a.test"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["x"]}
    event = {"eventTime": "2025-01-01T00:00:00.000000Z", "type": "Normal", "regarding": {"namespace": ns}}
    event |= dict.fromkeys(("reportingController", "reportingInstance", "action", "reason"), "x")
    specs = dict.fromkeys(("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"), workload) | {
        "Pod": template["spec"],
        "Service": service("s")["spec"],
        "ReplicationController": {"template": template},
        "Job": job,
        "CronJob": {"schedule": "* * * * *", "jobTemplate": {"spec": job}},
        "Ingress": {"defaultBackend": {"service": {"name": "s", "port": {"number": 80}}}},
        "HorizontalPodAutoscaler": {"maxReplicas": 1, "scaleTargetRef": target},
        "PersistentVolume": storage | {"capacity": {"storage": "1"}, "hostPath": {"path": "/x"}},
        "PersistentVolumeClaim": storage | {"resources": {"requests": {"storage": "1"}}},
        "APIService": {
            "group": f"{name}.example.com",
            "version": "v1",
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
        },
        "CertificateSigningRequest": {"request": signing_request(), "signerName": "a.test/b", "usages": ["any"]},
        "IngressClass": {"controller": "a.test/b"},
        "IPAddress": {"parentRef": {"resource": "services", "name": "x"}},
        "ServiceCIDR": {"cidrs": ["192.0.2.0/24"]},
        "CSIDriver": {},
        "CSINode": {"drivers": []},
        "VolumeAttachment": {"attacher": "x", "nodeName": "x", "source": {"persistentVolumeName": "x"}},
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": "true"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": "x", "validationActions": ["Warn"]},
        "DeviceClass": {},
        "ResourceClaim": {},
        "ResourceClaimTemplate": {"spec": {}},
        "ResourceSlice": {"driver": "a.test", "nodeName": "x", "pool": {"name": "x", "resourceSliceCount": 1}},
        "FlowSchema": {"priorityLevelConfiguration": {"name": "x"}},
        "PriorityLevelConfiguration": {"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}}},
    }
    special_names = {"APIService": f"v1.{name}.example.com", "IPAddress": "192.0.2.1"}
    others = {
        "PodTemplate": {"template": template},
        "ControllerRevision": {"data": {}},
        "CSIStorageCapacity": {"storageClassName": "x"},
        "VolumeAttributesClass": {"driverName": "x", "parameters": {"a": "b"}},
        "RuntimeClass": {"handler": "x"},
        "Event": {"involvedObject": {"namespace": ns}},
        "StorageClass": {"provisioner": "x"},
        "EndpointSlice": {"addressType": "IPv4"},
        "RoleBinding": role,
        "ClusterRoleBinding": role,
    }
    seen, modelled = {}, {}
    for kind in built_in_kinds():
        api_version = kind.api_version(kind.versions[0])
        body = {"spec": specs[kind.name]} if kind.name in specs else others.get(kind.name, {})
        body = event if kind.group == "events.k8s.io" else body
        obj = manifest(api_version, kind.name, special_names.get(kind.name, name), kind.namespaced and ns, **body)
        path = f"{collection_of(obj).rpartition('/')[0]}/{kind.plural}"
        is_too_new = which and minor_version() < 34 and (await api.session.get(path)).status == 404
        if kind.name not in ("Namespace", "CustomResourceDefinition") and not is_too_new:
            made = await api.request("POST", path, obj)
            path += f"/{obj['metadata']['name']}"
            await api.request("PATCH", path, {"metadata": {"finalizers": None}})
            answer = await api.request("DELETE", path, propagationPolicy="Background")
            seen[kind.name] = "generation" in made["metadata"], answer["kind"] != "Status"
            modelled[kind.name] = kind.has_generation, kind.delete_echoes
    if which and minor_version() < 33:  # pods have had a generation since then
        modelled["Pod"] = (False, True)
    assert seen == modelled


async def test_finalizers(api, ns, maps):
    made = await api.create(config_map("a", ns, metadata={"finalizers": ["example.com/hold"]}))
    held = await api.delete(made)
    assert held["metadata"]["deletionTimestamp"] and version(held) > version(made)
    assert await api.list(maps) == [held]
    assert version(await api.patch(made, {"metadata": {"finalizers": None}})) == version(held)
    assert await api.list(maps) == []


async def test_custom_resources_and_status(api, ns, group):
    definition = crd(group, versions=("v1", "v2"), status=True)
    await install(api, definition)
    made = await api.create(manifest(f"{group}/v1", "Widget", "w", ns, spec={"n": 1}, status={"ok": True}))
    assert "status" not in made and made["metadata"]["generation"] == 1
    both = {"spec": {"n": 2}, "status": {"ok": False}}
    status = await api.patch(made, both, "/status")
    assert (status["spec"], status["status"], status["metadata"]["generation"]) == ({"n": 1}, {"ok": False}, 1)
    spec = await api.patch(made, both | {"status": None})
    assert (spec["spec"], spec["status"], spec["metadata"]["generation"]) == ({"n": 2}, {"ok": False}, 2)
    page = await api.request("GET", f"/apis/{group}/v2/widgets")
    assert (page["kind"], page["metadata"]["continue"], page["items"][0]["apiVersion"]) == (
        "WidgetList",
        "",
        f"{group}/v2",
    )
    assert (await refusal(api.request("PATCH", path_of(made), {}, STRATEGIC)))[0] == 415
    assert (await refusal(api.request("PUT", path_of(made), manifest(f"{group}/v1", "Widget", "w", ns))))[0] == 422
    query = {"watch": "true", "resourceVersion": version(spec), "timeoutSeconds": 60}
    async with api.session.get(collection_of(made), params=query) as response:
        await api.delete(definition)
        assert [json.loads(line)["type"] async for line in response.content] == ["DELETED"]

    async def is_404():
        async with api.session.get(collection_of(made)) as response:
            return response.status == 404

    await eventually(is_404)


async def test_a_node_keeps_the_status_it_is_created_with(api, ns):
    assert (await api.create(node(ns, cpu="2")))["status"]["capacity"] == {"cpu": "2"}


async def test_list(api, ns, maps):
    for name in ("b", "a-1", "a", "c"):
        await api.create(config_map(name, ns, {"n": name}))
    page = await api.request("GET", maps, limit=3)
    assert (page["kind"], names(page["items"]), "kind" in page["items"][0]) == (
        "ConfigMapList",
        ["a", "a-1", "b"],
        False,
    )
    await api.create(config_map("d", ns))
    rest = await api.request("GET", maps, limit=3, **{"continue": page["metadata"]["continue"]})
    assert (names(rest["items"]), version(rest), "continue" in rest["metadata"]) == (["c"], version(page), False)
    assert names(await api.list(maps, labelSelector="n notin (a)", fieldSelector="metadata.name!=b")) == [
        "a-1",
        "c",
        "d",
    ]
    assert await api.list("/api/v1/namespaces/absent/configmaps") == []
    for bad in ({"labelSelector": "a in"}, {"fieldSelector": "data.k=v"}):
        assert await refusal(api.list(maps, **bad)) == (400, "BadRequest")
    partial = await api.request("GET", maps, accept=METADATA.format("List"))
    assert partial["kind"] == "PartialObjectMetadataList"
    assert partial["items"][0].keys() == {"kind", "apiVersion", "metadata"}


async def test_watch(api, ns):
    path = f"/api/v1/namespaces/{ns}/secrets"
    start = version(await api.request("GET", path))
    made = await api.create(secret("a", ns, {"x": "1"}))
    changed, left = await api.relabel(made, y="1"), await api.relabel(made, x="2")
    await api.delete(made)
    kept = await api.create(secret("b", ns))
    everything, selected, partial, current, future = await asyncio.gather(
        watch(api, path, resourceVersion=start),
        watch(api, path, resourceVersion=start, labelSelector="x=1"),
        watch(api, path, METADATA.format(""), resourceVersion=start),
        watch(api, path),
        watch(api, path, resourceVersion=10**9),
    )
    assert everything[:3] == [("ADDED", made), ("MODIFIED", changed), ("MODIFIED", left)]
    assert everything[3][0] == "DELETED" and version(left) < version(everything[3][1]) < version(kept)
    assert [kind for kind, _ in selected] == ["ADDED", "MODIFIED", "DELETED"]
    assert (selected[2][1]["metadata"]["labels"]["x"], version(selected[2][1])) == ("1", version(left))
    assert partial[0][1] == {
        "kind": "PartialObjectMetadata",
        "apiVersion": "meta.k8s.io/v1",
        "metadata": made["metadata"],
    }
    assert (current, future) == ([("ADDED", kept)], [])


@pytest.mark.slow
async def test_a_bookmark_comes_before_the_timeout(api, ns):
    path, query = f"/api/v1/namespaces/{ns}/secrets", {"allowWatchBookmarks": "true", "timeoutSeconds": 5}
    query |= {"watch": "true", "labelSelector": "none"}
    start = version(await api.request("GET", path))

    async def ends_past_a_write():
        async with api.session.get(path, params=query | {"resourceVersion": start}) as response:
            made = await api.create(secret(uuid.uuid4().hex, ns))
            events = [json.loads(line) async for line in response.content]
        assert {each["type"] for each in events} <= {"BOOKMARK"}
        return events and version(events[-1]["object"]) >= version(made)

    await eventually(ends_past_a_write)


async def test_compaction(api, cluster, ns, maps):
    first = await api.create(config_map("a", ns))
    await api.create(config_map("b", ns))
    token = (await api.request("GET", maps, limit=1))["metadata"]["continue"]
    cluster.compact()
    ((kind, status),) = await watch(api, maps, resourceVersion=version(first))
    assert (kind, status["code"]) == ("ERROR", 410)
    assert await refusal(api.list(maps, limit=1, **{"continue": token})) == (410, "Expired")
