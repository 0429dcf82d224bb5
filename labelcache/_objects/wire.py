"""Whatever users hold an object as (a manifest, a generated model, a Resource), turned into wire format."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from labelcache._errors import ObjectError
from labelcache._objects.catalog import BUILT_IN_GROUPS, IS_NAMESPACED
from labelcache._objects.resource import Resource

_LONGEST_NAME_PREFIX = 58
_SUFFIX_CHARACTERS = "bcdfghjklmnpqrstvwxz2456789"


def is_model(value: object) -> bool:
    return hasattr(value, "openapi_types") and hasattr(value, "attribute_map")


def kind_of_model(obj: object) -> str:
    """The items of a list have no `kind`, but the name of a model's class says it. "" for anything else."""
    return re.sub(r"^[A-Za-z]*?V[0-9]+((alpha|beta)[0-9]+)?", "", type(obj).__name__) if is_model(obj) else ""


def one_level(value: Any) -> Any:
    """A model or any mapping as a dict with wire-format keys; what it holds is left as it is."""
    if type(value) is dict:
        return value.copy()
    if isinstance(value, Resource):
        return value.to_dict()
    if isinstance(value, Mapping):
        return dict(value)
    if is_model(value):
        present = ((key, getattr(value, name)) for name, key in value.attribute_map.items())
        return {key: item for key, item in present if item is not None}
    raise TypeError(f"{type(value).__name__} has no JSON form")


def objects_in(documents: Any) -> Iterator[Any]:
    """As in a file that kubectl reads, an empty document is nothing, and a List is its items."""
    if isinstance(documents, str | bytes):
        raise ObjectError("expected objects, not text; pass yaml.safe_load_all(text)")
    if isinstance(documents, Mapping) or is_model(documents) or not isinstance(documents, Iterable):
        if _items_of(documents) is None:
            raise ObjectError("expected several objects, or a List; pass [obj]")
        documents = [documents]
    for document in documents:
        if (items := _items_of(document)) is not None:
            yield from objects_in(items)
        elif document is not None:
            yield document


def as_manifest(obj: Any) -> dict[str, Any]:
    """The top level of an object, with its metadata as a server would complete it. The rest is not copied."""
    manifest: dict[str, Any] = one_level(obj)
    metadata = manifest.get("metadata")
    if isinstance(metadata, dict | Mapping) or is_model(metadata):
        metadata = manifest["metadata"] = one_level(metadata)
        for name in ("labels", "annotations"):
            if isinstance(texts := metadata.get(name) or {}, dict | Mapping) and None in texts.values():
                metadata[name] = with_blanks(texts)
        kind, api_version = manifest.get("kind"), str(manifest.get("apiVersion"))
        if (
            isinstance(kind, str)
            and IS_NAMESPACED.get(kind) is False
            and api_version.rpartition("/")[0] in BUILT_IN_GROUPS
        ):
            metadata.pop("namespace", None)
        if not metadata.get("name") and (prefix := metadata.get("generateName")) and isinstance(prefix, str):
            metadata["name"] = prefix[:_LONGEST_NAME_PREFIX] + "".join(map(secrets.choice, [_SUFFIX_CHARACTERS] * 5))
    return manifest


def with_blanks(texts: Mapping[str, Any]) -> dict[str, Any]:
    """`canary:` with no value is the empty string."""
    return {key: "" if text is None else text for key, text in texts.items()}


def to_wire(obj: Any) -> dict[str, Any]:
    """A private, plain copy of an object. A date that YAML made of unquoted text is that text again."""
    try:
        wire: dict[str, Any] = msgspec.to_builtins(as_manifest(obj), str_keys=True, enc_hook=one_level)
    except (TypeError, RecursionError) as error:
        raise ObjectError(f"expected a Kubernetes object as a dict, a model or a Resource: {error}") from None
    return wire


def identity_of(obj: Any) -> dict[str, Any]:
    """An object's kind, apiVersion, and those parts of its metadata that name it, label it and name its owners."""
    top = one_level(obj) if isinstance(obj, Mapping) or is_model(obj) else {"metadata": getattr(obj, "metadata", None)}
    if not isinstance(metadata := top.get("metadata"), Mapping) and not is_model(metadata):
        raise ObjectError(f"expected a Kubernetes object with metadata, not a {type(obj).__name__} without")
    members = one_level(metadata)
    members.setdefault("ownerReferences", members.get("owner_references"))  # as a model's to_dict() spells it
    kept = {
        name: members[name] for name in ("name", "namespace", "uid", "labels", "ownerReferences") if name in members
    }
    return to_wire(
        {"kind": top.get("kind") or kind_of_model(obj), "apiVersion": top.get("apiVersion"), "metadata": kept}
    )


def _items_of(document: Any) -> list[Any] | None:
    """None unless it is a list. The items of a PodList, say, take their kind from it."""
    if type(document) is dict:
        top = document
    elif isinstance(document, Resource) or not (isinstance(document, Mapping) or is_model(document)):
        return None
    else:
        top = one_level(document)
    if "items" not in top or not (kind := str(top.get("kind") or kind_of_model(document))).endswith("List"):
        return None
    items = top["items"] or []
    if not isinstance(items, list | tuple):
        raise ObjectError("the items of a List must be a list")
    stamp = {"kind": kind.removesuffix("List"), "apiVersion": top.get("apiVersion")}
    if not all(stamp.values()):
        return list(items)
    return [stamp | one_level(each) if isinstance(each, dict) or is_model(each) else each for each in items]
