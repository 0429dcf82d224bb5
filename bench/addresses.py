"""The headline job, on each kind of object: collect the ready addresses of a selection."""

from msgspec import Struct


class Metadata(Struct, frozen=True):
    deletion_timestamp: str | None = None


class Spec(Struct, frozen=True):
    node_name: str = ""


class Condition(Struct, frozen=True):
    type: str
    status: str


class Status(Struct, frozen=True):
    phase: str = ""
    pod_ip: str = ""
    conditions: tuple[Condition, ...] = ()


class Pod(Struct, frozen=True):
    metadata: Metadata
    spec: Spec
    status: Status


def from_dicts(pods):
    addresses = []
    for pod in pods:
        status = pod["status"]
        if pod["metadata"].get("deletionTimestamp") is None and status.get("phase") == "Running":
            for condition in status.get("conditions", ()):
                if condition["type"] == "Ready" and condition["status"] == "True":
                    addresses.append((status["podIP"], pod["spec"]["nodeName"]))
                    break
    return addresses


def from_attributes(pods):
    """Of `Pod` above, or of a generated model."""
    addresses = []
    for pod in pods:
        status = pod.status
        if pod.metadata.deletion_timestamp is None and status.phase == "Running":
            for condition in status.conditions or ():
                if condition.type == "Ready" and condition.status == "True":
                    addresses.append((status.pod_ip, pod.spec.node_name))
                    break
    return addresses
