"""The built-in kinds that can be watched, as of Kubernetes 1.34."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

# Group and versions, kind, short names, then any of: cluster(-scoped), status (subresource), generation, echo (a delete
# answers with the object instead of a Status).
_BUILT_IN = """
v1                               ConfigMap                         cm
v1                               Endpoints                         ep
v1                               Event                             ev
v1                               LimitRange                        limits
v1                               Namespace                         ns        cluster status echo
v1                               Node                              no        cluster status
v1                               PersistentVolumeClaim             pvc       status echo
v1                               PersistentVolume                  pv        cluster status echo
v1                               Pod                               po        status generation echo
v1                               PodTemplate                       -         generation echo
v1                               ReplicationController             rc        status generation
v1                               ResourceQuota                     quota     status echo
v1                               Secret                            -
v1                               ServiceAccount                    sa        echo
v1                               Service                           svc       status echo
apiregistration.k8s.io/v1        APIService                        -         cluster status
apps/v1                          ControllerRevision                -
apps/v1                          DaemonSet                         ds        status generation
apps/v1                          Deployment                        deploy    status generation
apps/v1                          ReplicaSet                        rs        status generation
apps/v1                          StatefulSet                       sts       status generation
events.k8s.io/v1                 Event                             ev
autoscaling/v2,v1                HorizontalPodAutoscaler           hpa       status
batch/v1                         CronJob                           cj        status generation
batch/v1                         Job                               -         status generation
certificates.k8s.io/v1           CertificateSigningRequest         csr       cluster status
networking.k8s.io/v1             IngressClass                      -         cluster generation
networking.k8s.io/v1             Ingress                           ing       status generation
networking.k8s.io/v1             IPAddress                         ip        cluster
networking.k8s.io/v1             NetworkPolicy                     netpol    generation
networking.k8s.io/v1             ServiceCIDR                       -         cluster status
policy/v1                        PodDisruptionBudget               pdb       status generation
rbac.authorization.k8s.io/v1     ClusterRoleBinding                -         cluster
rbac.authorization.k8s.io/v1     ClusterRole                       -         cluster
rbac.authorization.k8s.io/v1     RoleBinding                       -
rbac.authorization.k8s.io/v1     Role                              -
storage.k8s.io/v1                CSIDriver                         -         cluster echo
storage.k8s.io/v1                CSINode                           -         cluster echo
storage.k8s.io/v1                CSIStorageCapacity                -
storage.k8s.io/v1                StorageClass                      sc        cluster echo
storage.k8s.io/v1                VolumeAttachment                  -         cluster status echo
storage.k8s.io/v1                VolumeAttributesClass             vac       cluster echo
admissionregistration.k8s.io/v1  MutatingWebhookConfiguration      -         cluster generation
admissionregistration.k8s.io/v1  ValidatingAdmissionPolicy         -         cluster status generation
admissionregistration.k8s.io/v1  ValidatingAdmissionPolicyBinding  -         cluster generation
admissionregistration.k8s.io/v1  ValidatingWebhookConfiguration    -         cluster generation
apiextensions.k8s.io/v1          CustomResourceDefinition          crd,crds  cluster status generation echo
scheduling.k8s.io/v1             PriorityClass                     pc        cluster generation
coordination.k8s.io/v1           Lease                             -
node.k8s.io/v1                   RuntimeClass                      -         cluster
discovery.k8s.io/v1              EndpointSlice                     -         generation
resource.k8s.io/v1               DeviceClass                       -         cluster generation echo
resource.k8s.io/v1               ResourceClaim                     -         status echo
resource.k8s.io/v1               ResourceClaimTemplate             -         echo
resource.k8s.io/v1               ResourceSlice                     -         cluster generation echo
flowcontrol.apiserver.k8s.io/v1  FlowSchema                        -         cluster status generation
flowcontrol.apiserver.k8s.io/v1  PriorityLevelConfiguration        -         cluster status generation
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
        short_names = () if short == "-" else tuple(short.split(","))
        kinds.append(Kind(group, tuple(version.split(",")), name, plural_of(name), short_names, *flags))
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


IS_NAMESPACED = {kind.name: kind.namespaced for kind in built_in_kinds()}
BUILT_IN_GROUPS = frozenset(kind.group for kind in built_in_kinds())
