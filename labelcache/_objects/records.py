"""Decodes only the fields that a Struct or a dataclass asks for.

A field `pod_ip` takes `podIP`, and msgspec has to be told such spellings. So an object with a key that has not been
seen before is opened level by level, which notes each key. The rest go straight into Structs that are made from those
notes and refuse any other key. Either way, `msgspec.convert` then checks the values and builds the caller's types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, inspect

from labelcache._objects.rawjson import UNDECODABLE, open_level

RECORDS = (inspect.StructType, inspect.DataclassType)

_MOST_KEYS = 200  # noted at one place. A record that is laid over a free-form map could meet no end of them


def squashed(name: str) -> str:
    return name.replace("_", "").lower()


class RecordDecoder:
    """Threads may share one. Its notes only ever grow, and a decoder made from older ones just refuses more."""

    def __init__(self, target: Any) -> None:
        self._target = target
        self._root = _Place([inspect.type_info(target)], self._note_change)
        self._wanted = {squashed(field.encode_name) for record in self._root.records for field in record.fields}
        self._takes_all = any(getattr(record, "tag_field", None) or _is_strict(record) for record in self._root.records)
        self._labels: dict[str, bytes] = {}  # by section: how it begins in JSON, or b"" if it is not wanted
        self._decode: Callable[[bytes], Any] | None = None

    def decode(self, sections: dict[str, bytes], unpack: Callable[[bytes], bytes]) -> Any:
        labels = self._labels
        if not labels.keys() >= sections.keys():
            labels = self._labels = (labels if len(labels) < _MOST_KEYS else {}) | {n: self._label(n) for n in sections}
        text = b"{%b}" % b",".join([labels[name] + unpack(packed) for name, packed in sections.items() if labels[name]])
        decode = self._decode
        if decode is None:
            decode = self._decode = msgspec.json.Decoder(self._root.annotation()).decode
        try:
            return msgspec.convert(decode(text), self._target, from_attributes=True)
        except UNDECODABLE:  # which includes what does not fit
            pass
        return msgspec.convert(self._root.open(Raw(text)), self._target)

    def _label(self, section: str) -> bytes:
        return msgspec.json.encode(section) + b":" if self._takes_all or squashed(section) in self._wanted else b""

    def _note_change(self) -> None:
        self._decode = None


class _Place:
    """One place in the objects, with the types that may be there and the keys that have been."""

    def __init__(self, shapes: Iterable[inspect.Type], on_change: Callable[[], None]) -> None:
        self._shapes = [each for shape in shapes for each in _alternatives(shape)]
        self._on_change = on_change
        self.records = [each for each in self._shapes if isinstance(each, RECORDS) and not _is_array(each)]
        self._is_leaf = not any(map(_has_records, self._shapes))
        self._seen: type | None = None  # dict or list
        self._within: dict[str | None, _Place] = {}  # by a field's name; None is any item
        self._spellings: dict[str, str] = {}  # by a field's name
        self._ignored: dict[str, None] = {}

    def open(self, raw: Raw) -> Any:
        """As plain data that has only the wanted keys, each spelt as its field is."""
        value = msgspec.json.decode(raw) if self._is_leaf else open_level(raw)
        if self._is_leaf or not isinstance(value, dict | list):
            return value
        if self._seen is None:
            self._seen = type(value)
            self._on_change()
        if isinstance(value, list):
            return [self._items().open(each) for each in value]
        if not self.records:
            return {key: self._items().open(each) for key, each in value.items()}
        return dict(self._open_record(value))

    def annotation(self) -> Any:
        """A type that decodes what has been seen here, and refuses what would need more than that."""
        if self._is_leaf:
            return Any
        if (
            self._seen is None
            or len(self.records) > 1
            or any(getattr(each, "tag_field", None) for each in self.records)
        ):
            return None
        if self._seen is list or not self.records:
            items = self._items().annotation()
            return (list[items] if self._seen is list else dict[str, items]) | None  # type: ignore[valid-type]
        fields: list[Any] = []
        for field in self.records[0].fields:
            if (key := self._spellings.get(field.encode_name)) is not None:
                defaults = {"default": field.default, "default_factory": field.default_factory}
                filling = msgspec.field(name=key, **defaults)
                fields.append((field.name, self._member(field.encode_name).annotation(), filling))
        for number, key in enumerate(list(self._ignored)):
            fields.append((f"_{number}", Raw, msgspec.field(default=None, name=key)))
        return msgspec.defstruct("Seen", fields, kw_only=True, forbid_unknown_fields=True, gc=False) | None

    def _open_record(self, members: dict[str, Raw]) -> Iterator[tuple[str, Any]]:
        names = {field.encode_name for record in self.records for field in record.fields}
        by_squashed = {squashed(name): name for name in names}
        for key, raw in members.items():
            name = key if key in names else by_squashed.get(key.lower())
            if name is not None and (name == key or name not in members):
                if name not in self._spellings:
                    self._spellings[name] = key
                    self._on_change()
                yield name, self._member(name).open(raw)
            elif any(_is_strict(each) or getattr(each, "tag_field", None) == key for each in self.records):
                yield key, msgspec.json.decode(raw)
            elif name is None and key not in self._ignored and len(self._ignored) < _MOST_KEYS and _is_plain(key):
                self._ignored[key] = None
                self._on_change()

    def _member(self, name: str) -> _Place:
        if name not in self._within:
            shapes = [field.type for record in self.records for field in record.fields if field.encode_name == name]
            self._within.setdefault(name, _Place(shapes, self._on_change))
        return self._within[name]

    def _items(self) -> _Place:
        if None not in self._within:
            self._within.setdefault(
                None, _Place([item for each in self._shapes for item in _items_of(each)], self._on_change)
            )
        return self._within[None]


def _alternatives(shape: inspect.Type) -> list[inspect.Type]:
    if isinstance(shape, inspect.Metadata):
        return _alternatives(shape.type)
    return (
        [each for member in shape.types for each in _alternatives(member)]
        if isinstance(shape, inspect.UnionType)
        else [shape]
    )


def _items_of(shape: inspect.Type) -> list[inspect.Type]:
    if isinstance(shape, inspect.CollectionType):
        return [shape.item_type]
    if isinstance(shape, inspect.TupleType):
        return list(shape.item_types)
    return [shape.value_type] if isinstance(shape, inspect.DictType) else []


def _has_records(shape: inspect.Type) -> bool:
    within = (each for item in _items_of(shape) for each in _alternatives(item))
    return (isinstance(shape, RECORDS) and not _is_array(shape)) or any(map(_has_records, within))


def _is_array(record: inspect.Type) -> bool:
    return bool(getattr(record, "array_like", False))


def _is_strict(record: inspect.Type) -> bool:
    return bool(getattr(record, "forbid_unknown_fields", False))


def _is_plain(key: str) -> bool:
    """msgspec refuses other characters in a field's name."""
    return key.isprintable() and '"' not in key and "\\" not in key
