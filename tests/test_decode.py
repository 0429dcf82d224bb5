import dataclasses
import datetime
import json
from types import SimpleNamespace

import msgspec
import pytest
from kubernetes_asyncio import client as k8s

from bench import workload
from labelcache import ObjectError, Store
from tests.support.objects import crd, manifest, pod, secret, service

POLICY = {"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16"]}}]}]}
SCHEMA = {"type": "object", "properties": {"a": {"type": "number", "maximum": 3, "not": {"enum": [1]}}}}


def resource(obj):
    return Store([obj]).list()[0]


@pytest.mark.parametrize(
    ("obj", "model"),
    [
        (next(workload.pods(1)), k8s.V1Pod),
        (service("s", ports=[{"port": 1, "targetPort": "http"}, {"port": 2, "targetPort": 2}], new="x"), k8s.V1Service),
        (manifest("networking.k8s.io/v1", "NetworkPolicy", "n", spec=POLICY), k8s.V1NetworkPolicy),
        (
            manifest("coordination.k8s.io/v1", "Lease", "l", spec={"renewTime": "2026-01-02T03:04:05.123456Z"}),
            k8s.V1Lease,
        ),
        (crd("example.com", schema=SCHEMA), k8s.V1CustomResourceDefinition),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
async def test_equals_the_clients_own_deserializer(obj, model):
    async with k8s.ApiClient() as client:
        expected = client.deserialize(SimpleNamespace(data=json.dumps(obj)), model.__name__)
        decoded = resource(obj).decode(model)
        assert type(decoded) is model and decoded == expected
        assert client.sanitize_for_serialization(decoded) == client.sanitize_for_serialization(expected)


def test_each_result_is_private():
    cached = resource(pod("p", labels={"a": "1"}))
    cached.decode(k8s.V1Pod).metadata.labels["a"] = "2"
    cached.decode(k8s.V1Pod).spec.containers[0].image = "other"
    again = cached.decode(k8s.V1Pod)
    assert (again.metadata.labels, again.spec.containers[0].image) == ({"a": "1"}, "app:1")


async def test_real_data_that_the_constructors_reject(api, cache, client, ns):
    await api.create(manifest("discovery.k8s.io/v1", "EndpointSlice", "s", ns, addressType="IPv4"))
    await api.create(manifest("v1", "Event", "e", ns, involvedObject={"namespace": ns}, reason="Old"))
    with pytest.raises(ValueError, match="must not be `None`"):
        await k8s.EventsV1Api(client).list_namespaced_event(ns)
    (event,) = (await cache.informer("events.events.k8s.io", namespace=ns)).list()
    (empty,) = (await cache.informer("endpointslices", namespace=ns)).list()
    assert (event.decode(k8s.EventsV1Event).event_time, event.decode(k8s.EventsV1Event).reason) == (None, "Old")
    assert empty.decode(k8s.V1EndpointSlice).endpoints is None


@dataclasses.dataclass
class Condition:
    type: str
    last_transition_time: datetime.datetime | None = None


@dataclasses.dataclass
class Status:
    conditions: list[Condition]
    pod_ip: str = ""
    qosClass: str = ""


@dataclasses.dataclass
class Pod:
    api_version: str
    status: Status | None = None


class Spec(msgspec.Struct, rename="camel"):
    node_name: str


class Addresses(msgspec.Struct, rename="camel"):
    pod_ip: str = ""


class StructPod(msgspec.Struct):
    spec: Spec
    status: Status


def test_dataclasses_and_structs_in_either_spelling():
    obj = next(workload.pods(1))
    status = resource(obj).decode(Pod).status
    assert (status.pod_ip, status.qosClass) == (obj["status"]["podIP"], "Burstable")
    assert status.conditions[0].last_transition_time == datetime.datetime.fromisoformat(workload.STAMP)
    assert resource(obj).decode(StructPod) == StructPod(Spec(obj["spec"]["nodeName"]), status)


def test_a_renamed_field_finds_its_acronym():
    assert resource(pod("p") | {"podIP": "192.0.2.1"}).decode(Addresses).pod_ip == "192.0.2.1"


def test_an_object_that_does_not_fit():
    with pytest.raises(ObjectError, match=r"'default/p' does not fit StructPod at `\$.spec`.*nodeName"):
        resource(pod("p")).decode(StructPod)
    with pytest.raises(ObjectError, match="does not fit V1Secret") as caught:
        resource(secret("s", metadata={"creationTimestamp": "hunter2"})).decode(k8s.V1Secret)
    assert "hunter2" not in str(caught.value) and caught.value.__context__ is None
    with pytest.raises(TypeError, match="dataclass"):
        resource(pod("p")).decode(int)
