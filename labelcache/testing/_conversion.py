"""The one built-in kind that is served in two versions. A HorizontalPodAutoscaler is stored as v2."""

from __future__ import annotations

from typing import Any

import msgspec

from labelcache._objects.catalog import Kind

# The section, its field in v1, the list in v2 that has the same, and the member of that list's item.
_CPU = (
    ("spec", "targetCPUUtilizationPercentage", "metrics", "target"),
    ("status", "currentCPUUtilizationPercentage", "currentMetrics", "current"),
)


def as_stored(kind: Kind, version: str, obj: dict[str, Any]) -> dict[str, Any]:
    for section, field, metrics, member in _CPU if _is_old(kind, version) else ():
        if (percent := (obj.get(section) or {}).pop(field, None)) is not None:
            amount = ({"type": "Utilization"} if member == "target" else {}) | {"averageUtilization": percent}
            obj[section][metrics] = [{"type": "Resource", "resource": {"name": "cpu", member: amount}}]
    return obj


def as_served(kind: Kind, version: str, obj: dict[str, Any]) -> dict[str, Any]:
    """What v1 has no field for is left out. A real server puts it in annotations."""
    if not _is_old(kind, version):
        return obj
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(obj))
    for section, field, metrics, member in _CPU:
        members = plain.get(section) or {}
        for name in ("behavior", "conditions"):
            members.pop(name, None)
        for metric in members.pop(metrics, None) or ():
            resource = metric.get("resource") or {}
            if resource.get("name") == "cpu" and "averageUtilization" in resource.get(member, ()):
                members[field] = resource[member]["averageUtilization"]
    return plain


def _is_old(kind: Kind, version: str) -> bool:
    return version == "v1" and kind.resource == ("autoscaling", "horizontalpodautoscalers")
