"""Packs JSON into Resources: each top-level section is compressed, and only indexed metadata is decoded."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from msgspec import Raw

from labelcache._errors import ObjectError, quoted
from labelcache._objects.compression import Compression
from labelcache._objects.frozen import FrozenDict
from labelcache._objects.layout import SLOTS, Layout, Places, Stamp, layout_of
from labelcache._objects.rawjson import UNDECODABLE, only, without_managed_fields
from labelcache._objects.resource import Resource, raw_sections
from labelcache._objects.wire import as_manifest, one_level

Sections = dict[str, Raw]

_RECENT_LABEL_SETS = 256  # enough for a slice of objects to be packed and then indexed
_NO_LABELS = Raw(b"null")
_STUB = Layout({}, ())


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    labels: Raw = _NO_LABELS


_decode_metadata = msgspec.json.Decoder(_Metadata).decode
_decode_labels = msgspec.json.Decoder(dict[str, str] | None).decode
_decode_sections = msgspec.json.Decoder(Sections).decode
_encode = msgspec.json.Encoder(enc_hook=one_level).encode
_refuse_nan = json.JSONEncoder(allow_nan=False, check_circular=False, default=lambda _: None, skipkeys=True).encode


def sections_of(obj: Any) -> Sections:
    """Encode an object that a user supplied."""
    if isinstance(obj, Resource):
        return raw_sections(obj)
    try:
        plain = as_manifest(obj)
        if "api_version" in plain and "apiVersion" not in plain:
            raise TypeError("a model's to_dict() spells its keys differently; pass the model itself")
        sections = _decode_sections(_encode(plain))
        for name, section in sections.items():
            if b"null" in bytes(section):  # msgspec writes NaN and infinity as null; the standard encoder objects
                _refuse_nan(plain.get(name))
    except UnicodeError:
        raise ObjectError("the object holds text that is not valid Unicode") from None
    except RecursionError:
        raise ObjectError("the object is nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise ObjectError(f"expected a Kubernetes object as a dict, a model or a Resource: {error}") from None
    return sections


class Codec:
    """One store's packing state. Its Resources refer to it, so they stay readable after the store is gone."""

    def __init__(self, *, metadata_only: bool = False, keeps: Callable[[str], bool] | None = None) -> None:
        """An object whose uid `keeps` turns down is packed as a stub."""
        self.metadata_only = metadata_only
        self.decode_labels = lru_cache(_RECENT_LABEL_SETS)(_decode_labels)
        self._keeps = keeps
        self._label_sets: WeakValueDictionary[bytes, FrozenDict] = WeakValueDictionary()
        self._compression = Compression()
        self.unpack = self._compression.unpack

    def pack(self, objects: Iterable[Sections], stamp: Stamp = ()) -> list[Resource]:
        """Pack all of the objects or raise ObjectError."""
        identities, layouts = [], []
        texts: list[Raw] = []
        keeps, names, layout = self._keeps, None, _STUB
        for sections in objects:
            identities.append(identity := _identity_in(sections))
            if keeps and not keeps(identity.uid or ""):
                identity.labels = _NO_LABELS
                layouts.append(_STUB)
                continue
            if tuple(sections) != names:
                names = tuple(sections)
                layout = layout_of(names, stamp, self.metadata_only)  # a server may send whole objects all the same
            layouts.append(layout)
            texts += map(sections.__getitem__, layout.stored)
        packed = self._compression.pack(texts)
        resources, start = [], 0
        for identity, (places, stored) in zip(identities, layouts, strict=True):
            own: list[Any] = packed[start : start + len(stored)]
            start += len(stored)
            if len(own) > len(SLOTS):
                own[len(SLOTS) :] = [tuple(own[len(SLOTS) :])]
            resources.append(self._resource(identity, places, own))
        return resources

    def shared_labels(self, text: bytes) -> FrozenDict:
        labels = self._label_sets.get(text)
        if labels is None:
            labels = self._label_sets[text] = FrozenDict(self.decode_labels(text) or ())
        return labels

    def _resource(self, metadata: _Metadata, places: Places, packed: list[Any]) -> Resource:
        name, namespace = metadata.name, metadata.namespace or None
        key = f"{namespace}/{name}" if namespace else name
        if not name or "/" in name or (namespace and "/" in namespace):
            raise ObjectError(f"{quoted(key)}: a name cannot be empty, and a name or namespace cannot contain '/'")
        labels = bytes(metadata.labels)
        try:
            self.decode_labels(labels)
        except ValueError:
            raise ObjectError(f"{quoted(key)}: {_what_is_wrong(labels)}") from None
        return Resource(
            key, namespace, metadata.uid or "", metadata.resource_version or "", labels, self, places, *packed
        )


def _identity_in(sections: Sections) -> _Metadata:
    try:
        try:
            return _decode_metadata(without_managed_fields(bytes(sections["metadata"])))
        except UNDECODABLE:  # as managedFields can be
            return _decode_metadata(only(sections["metadata"], _Metadata.__struct_encode_fields__))
    except (KeyError, ValueError, RecursionError) as error:
        flaw = (
            f"the object's metadata is malformed: {error}" if "metadata" in sections else "the object has no metadata"
        )
        raise ObjectError(f"{flaw}; if it is a List, pass its items" if "items" in sections else flaw) from None


def _what_is_wrong(labels_json: bytes) -> str:
    labels = json.loads(labels_json.decode(errors="replace"))
    for key, value in labels.items() if isinstance(labels, dict) else ():
        if not isinstance(value, str):
            return f"the value of label {quoted(key)} is not a string; quote it"
    return "metadata.labels must map strings to strings"
