"""The kinds that a FakeCluster serves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

# apiVersion, kind, short name, then any of: cluster(-scoped), status (subresource), generation, echo (a delete
# answers with the object instead of a Status).
_BUILT_IN = """
v1                              ConfigMap                cm
v1                              Endpoints                ep
v1                              Event                    ev
v1                              LimitRange               limits
v1                              Namespace                ns      cluster status echo
v1                              Node                     no      cluster status
v1                              PersistentVolume         pv      cluster status echo
v1                              PersistentVolumeClaim    pvc     status echo
v1                              Pod                      po      status generation echo
v1                              ReplicationController    rc      status generation
v1                              ResourceQuota            quota   status echo
v1                              Secret                   -
v1                              Service                  svc     status echo
v1                              ServiceAccount           sa      echo
apps/v1                         DaemonSet                ds      status generation
apps/v1                         Deployment               deploy  status generation
apps/v1                         ReplicaSet               rs      status generation
apps/v1                         StatefulSet              sts     status generation
autoscaling/v2                  HorizontalPodAutoscaler  hpa     status
batch/v1                        CronJob                  cj      status generation
batch/v1                        Job                      -       status generation
networking.k8s.io/v1            Ingress                  ing     status generation
networking.k8s.io/v1            NetworkPolicy            netpol  generation
policy/v1                       PodDisruptionBudget      pdb     status generation
rbac.authorization.k8s.io/v1    ClusterRole              -       cluster
rbac.authorization.k8s.io/v1    ClusterRoleBinding       -       cluster
rbac.authorization.k8s.io/v1    Role                     -
rbac.authorization.k8s.io/v1    RoleBinding              -
storage.k8s.io/v1               StorageClass             sc      cluster echo
apiextensions.k8s.io/v1         CustomResourceDefinition crd     cluster status generation echo
scheduling.k8s.io/v1            PriorityClass            pc      cluster generation
coordination.k8s.io/v1          Lease                    -
discovery.k8s.io/v1             EndpointSlice            -       generation
"""


@dataclass(frozen=True)
class Kind:
    group: str
    versions: tuple[str, ...]
    name: str
    plural: str
    short_names: tuple[str, ...] = ()
    namespaced: bool = True
    has_status: bool = False
    has_generation: bool = True
    delete_echoes: bool = False
    custom: bool = True

    @property
    def resource(self) -> tuple[str, str]:
        return self.group, self.plural

    def api_version(self, version: str) -> str:
        return f"{self.group}/{version}" if self.group else version

    def discovery(self) -> list[dict[str, Any]]:
        entry = {
            "name": self.plural,
            "singularName": self.name.lower(),
            "kind": self.name,
            "namespaced": self.namespaced,
            "shortNames": self.short_names,
            "verbs": ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
        }
        status = entry | {"name": f"{self.plural}/status", "shortNames": (), "verbs": ["get", "patch", "update"]}
        return [entry, status] if self.has_status else [entry]


def built_in_kinds() -> list[Kind]:
    kinds = []
    for line in _BUILT_IN.strip().splitlines():
        api_version, name, short, *traits = line.split()
        group, _, version = api_version.rpartition("/")
        flags = ("cluster" not in traits, "status" in traits, "generation" in traits, "echo" in traits, False)
        kinds.append(Kind(group, (version,), name, plural_of(name), () if short == "-" else (short,), *flags))
    return kinds


def kind_of_crd(spec: dict[str, Any]) -> Kind:
    served = [version for version in spec["versions"] if version.get("served")]
    return Kind(
        spec["group"],
        tuple(version["name"] for version in served),
        spec["names"]["kind"],
        spec["names"]["plural"],
        tuple(spec["names"].get("shortNames") or ()),
        namespaced=spec["scope"] == "Namespaced",
        has_status=any("status" in (version.get("subresources") or {}) for version in served),
    )


def plural_of(kind: str) -> str:
    name = kind.lower()
    if name.endswith("y") and name[-2:-1] not in "aeiou":
        return f"{name[:-1]}ies"
    return name if name == "endpoints" else f"{name}es" if name.endswith(("s", "x", "ch", "sh")) else f"{name}s"
