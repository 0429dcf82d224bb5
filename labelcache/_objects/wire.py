"""Whatever users hold an object as (a dict, a generated model, a Resource), turned into wire format."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from labelcache._errors import ObjectError
from labelcache._objects.resource import Resource


def is_model(value: object) -> bool:
    return hasattr(value, "openapi_types") and hasattr(value, "attribute_map")


def kind_of_model(obj: object) -> str:
    """The items of a list have no `kind`, but the name of a model's class says it. "" for anything else."""
    return re.sub(r"^[A-Za-z]*?V[0-9]+((alpha|beta)[0-9]+)?", "", type(obj).__name__) if is_model(obj) else ""


def one_level(value: Any) -> Any:
    """A model or any mapping as a dict with wire-format keys; what it holds is left as it is."""
    if isinstance(value, Resource):
        return value.to_dict()
    if isinstance(value, Mapping):
        return dict(value)
    if is_model(value):
        present = ((key, getattr(value, name)) for name, key in value.attribute_map.items())
        return {key: item for key, item in present if item is not None}
    raise TypeError(f"{type(value).__name__} has no JSON form")


def to_wire(obj: Any) -> dict[str, Any]:
    """A private, plain copy of an object."""
    try:
        wire: dict[str, Any] = msgspec.to_builtins(one_level(obj), enc_hook=one_level)
    except (TypeError, RecursionError) as error:
        raise ObjectError(f"expected a Kubernetes object as a dict, a model or a Resource: {error}") from None
    return wire


def metadata_of(obj: Any) -> Mapping[str, Any]:
    """An object's metadata, without copying the rest of it."""
    metadata = obj.get("metadata") if isinstance(obj, Mapping) else getattr(obj, "metadata", None)
    if isinstance(metadata, Mapping):
        return metadata
    if is_model(metadata):
        return dict(one_level(metadata))
    raise ObjectError(f"expected a Kubernetes object with metadata, not a {type(obj).__name__} without")
