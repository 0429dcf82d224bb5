"""A resource, as the server names it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ResourceType:
    """What a name such as `deploy` means on a cluster. Get one from `Cache.resolve`."""

    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool

    @property
    def api_version(self) -> str:
        """As in a manifest: `v1` or `apps/v1`."""
        return f"{self.group}/{self.version}" if self.group else self.version

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


def root_path(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


def collection_path(resource: ResourceType, namespace: str | None) -> str:
    within = f"/namespaces/{namespace}" if namespace else ""
    return f"{root_path(resource.group, resource.version)}{within}/{resource.plural}"


def located(resource: ResourceType, namespace: str | None) -> str:
    """For messages."""
    return f"{resource} in {namespace}" if namespace else str(resource)
