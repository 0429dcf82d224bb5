"""Decodes only the fields that a Struct or a dataclass asks for.

A field `pod_ip` takes `podIP`, and msgspec has to be told such spellings. So an object with a key that has not been
seen before is opened level by level, which notes each key. The rest go straight into Structs that are made from those
notes, and refuse any other key that could matter. Either way, `msgspec.convert` then checks the values and builds the
caller's types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import NODEFAULT, UNSET, Raw, inspect

from labelcache._objects.rawjson import UNDECODABLE, open_level

RECORDS = (inspect.StructType, inspect.DataclassType)

_PLAIN = {str: inspect.StrType(), int: inspect.IntType(), bool: inspect.BoolType(), type(None): inspect.NoneType()}
_MOST_KEYS = 200  # noted at one place. A record that is laid over a free-form map could meet no end of them


def squashed(name: str) -> str:
    return name.replace("_", "").lower()


class RecordDecoder:
    """Threads may share one. Its notes only ever grow, and a decoder made from older ones just refuses more."""

    def __init__(self, target: Any) -> None:
        self.target = target
        record: Any = inspect.type_info(target)
        self._root = _Place(record, self._note_change)
        self._wanted = {squashed(field.encode_name) for field in record.fields}
        self._takes_all = _tag_of(record) is not None or _is_strict(record)
        self._is_trimmed = not self._takes_all and not any(
            _may_take(field.type, "managedfields")
            for field in record.fields
            if squashed(field.encode_name) == "metadata"
        )
        self._decode: Callable[[bytes], Any] | None = None
        self.outline = lru_cache(maxsize=16)(self._outline)

    def decode(self, text: bytes) -> Any:
        decode = self._decode
        if decode is None:
            decode = self._decode = msgspec.json.Decoder(self._root.annotation()).decode
        try:
            return msgspec.convert(decode(text), self.target, from_attributes=True)
        except UNDECODABLE:  # which includes what does not fit
            pass
        return msgspec.convert(self._root.open(Raw(text)), self.target)

    def _outline(self, sections: tuple[str, ...]) -> list[tuple[str, bytes, bool]]:
        """Each wanted section's name, the JSON that goes before it, and whether it can do without managedFields."""
        names = [name for name in sections if self._takes_all or squashed(name) in self._wanted]
        return [
            (name, (b"," if at else b"{") + msgspec.json.encode(name) + b":", name == "metadata" and self._is_trimmed)
            for at, name in enumerate(names)
        ]

    def _note_change(self) -> None:
        self._decode = None


class _Place:
    """One place in the objects, with the types that may be there and the keys that have been."""

    def __init__(self, shape: inspect.Type, on_change: Callable[[], None]) -> None:
        self._shapes = _alternatives(shape)
        self._on_change = on_change
        self._is_leaf = not _has_records(shape, set())
        self._seen: inspect.Type | None = None
        self._within: dict[object, _Place] = {}
        self._spellings: dict[str, str] = {}  # by a field's name
        self._ignored: dict[str, None] = {}

    def open(self, raw: Raw) -> Any:
        """As plain data that has only the wanted keys, each spelt as its field is."""
        shape = None if self._is_leaf else self._shape_of(value := open_level(raw))
        if shape is None:
            return msgspec.json.decode(raw)
        if len(self._shapes) > 1 and _tag_of(shape) is not None:  # each member of the union has its own keys
            return self._inner(shape.cls, shape).open(raw)
        if self._seen is None:
            self._seen = shape
            self._on_change()
        if isinstance(shape, inspect.DictType):
            return {key: self._inner(dict, shape.value_type).open(each) for key, each in value.items()}
        if isinstance(shape, inspect.CollectionType):
            return [self._inner(list, shape.item_type).open(each) for each in value]
        if isinstance(value, dict):
            return dict(self._open_record(shape, value))
        positions = zip(value, [*_parts_of(shape), *[inspect.AnyType()] * len(value)], strict=False)
        return [self._inner(at, part).open(each) for at, (each, part) in enumerate(positions)]

    def annotation(self) -> Any:
        """A type that decodes what has been seen here, and refuses what would need more than that."""
        shape: Any = self._seen
        if self._is_leaf:
            return Any
        if isinstance(shape, inspect.DictType):
            return dict[str, self._inner(dict, shape.value_type).annotation()] | None  # type: ignore[misc]
        if isinstance(shape, inspect.CollectionType):
            return list[self._inner(list, shape.item_type).annotation()] | None  # type: ignore[misc]
        if not isinstance(shape, RECORDS) or _is_array(shape) or _tag_of(shape) is not None:
            return None
        names = [each.name for each in shape.fields]
        if any(each.encode_name != each.name and each.encode_name in names for each in shape.fields):
            return None  # `convert` would take one field for the other
        if len({squashed(each.encode_name) for each in shape.fields}) < len(names):
            return None  # which key such a field takes depends on what other keys there are
        if _needs_no_notes(shape) and all(name == key for name, key in self._spellings.items()):
            return shape.cls | None
        fields: list[Any] = []
        for field in shape.fields:
            if (key := self._spellings.get(field.encode_name)) is not None:
                member = self._inner(field.name, field.type).annotation()
                fields.append((field.name, member, msgspec.field(default=_default_of(field), name=key)))
        optional = [name for name, _, filling in fields if filling.default is UNSET]
        for number, key in enumerate(list(self._ignored)):
            fields.append((f"labelcache_ignores_{number}", Raw, msgspec.field(default=None, name=key)))

        def leave_out_what_is_absent(seen: Any) -> None:
            for name in optional:
                if getattr(seen, name) is UNSET:
                    delattr(seen, name)

        hook = {"__post_init__": leave_out_what_is_absent} if optional else {}
        return (
            msgspec.defstruct("Seen", fields, namespace=hook, kw_only=True, forbid_unknown_fields=True, gc=False) | None
        )

    def _shape_of(self, value: Any) -> Any:
        """The member of a union that a value is of. None leaves it to `convert`."""
        for shape in self._shapes if isinstance(value, dict | list) else ():
            is_mapping = isinstance(shape, (*RECORDS, inspect.DictType, inspect.TypedDictType)) and not _is_array(shape)
            if is_mapping == isinstance(value, dict) and (is_mapping or _parts_of(shape)):
                if (tag := _tag_of(shape)) is None or len(self._shapes) == 1:
                    return shape
                written = value.get(shape.tag_field) if is_mapping else next(iter(value), None)  # type: ignore[attr-defined]
                if written is None or msgspec.json.decode(written) == tag:
                    return shape
        return None

    def _open_record(self, record: Any, members: dict[str, Raw]) -> Iterator[tuple[str, Any]]:
        lowered = {key.lower(): key for key in members}
        others = dict(members)
        for field in record.fields:
            name = field.encode_name
            if (key := name if name in members else lowered.get(squashed(name))) in others:
                if name not in self._spellings:
                    self._spellings[name] = key
                    self._on_change()
                yield name, self._inner(field.name, field.type).open(others.pop(key))
        wanted = {squashed(field.encode_name) for field in record.fields}
        for key, raw in others.items():
            if _is_strict(record) or key == getattr(record, "tag_field", None):
                yield key, msgspec.json.decode(raw)
            elif (
                squashed(key) not in wanted
                and key not in self._ignored
                and _is_plain(key)
                and len(self._ignored) < _MOST_KEYS
            ):
                self._ignored[key] = None
                self._on_change()

    def _inner(self, name: object, shape: inspect.Type) -> _Place:
        return self._within.get(name) or self._within.setdefault(name, _Place(shape, self._on_change))


def _alternatives(shape: inspect.Type) -> list[inspect.Type]:
    if isinstance(shape, inspect.Metadata):
        return _alternatives(shape.type)
    return (
        [each for member in shape.types for each in _alternatives(member)]
        if isinstance(shape, inspect.UnionType)
        else [shape]
    )


def _parts_of(shape: Any) -> list[inspect.Type]:
    """The types that it holds, by position where they have one."""
    if isinstance(shape, inspect.CollectionType):
        return [shape.item_type]
    if isinstance(shape, inspect.TupleType):
        return list(shape.item_types)
    if isinstance(shape, inspect.DictType):
        return [shape.value_type]
    tag = [inspect.AnyType()] if _is_array(shape) and _tag_of(shape) is not None else []
    return [*tag, *(field.type for field in getattr(shape, "fields", ()))]


def _has_records(shape: inspect.Type, seen: set[int]) -> bool:
    members = [each for each in _alternatives(shape) if id(each) not in seen]
    seen.update(map(id, members))
    return any(
        isinstance(each, RECORDS) or any(_has_records(part, seen) for part in _parts_of(each)) for each in members
    )


def _may_take(shape: inspect.Type, squashed_key: str) -> bool:
    records = [each for each in _alternatives(shape) if not isinstance(each, inspect.NoneType)]
    return any(
        not isinstance(each, RECORDS)
        or _is_strict(each)
        or squashed_key in [squashed(field.encode_name) for field in each.fields]
        for each in records
    )


def _needs_no_notes(record: Any) -> bool:
    """Whether decoding straight into a record either fails or gives what `convert` would.

    A key that is spelt another way leaves a required field missing, which fails.
    """
    return isinstance(record, inspect.StructType) and all(
        field.required and all(each in _PLAIN.values() for each in _alternatives(field.type)) for field in record.fields
    )


def _default_of(field: inspect.Field) -> Any:
    """UNSET unless `convert` would give the default back as it is. Leaving a field out costs a call for each record."""
    if field.required:
        return NODEFAULT
    if field.default == () and isinstance(field.type, inspect.VarTupleType) and not field.type.min_length:
        return ()
    return field.default if _PLAIN.get(type(field.default)) in _alternatives(field.type) else UNSET


def _tag_of(shape: inspect.Type) -> object:
    return getattr(shape, "tag", None)


def _is_array(record: inspect.Type) -> bool:
    return bool(getattr(record, "array_like", False))


def _is_strict(record: inspect.Type) -> bool:
    return bool(getattr(record, "forbid_unknown_fields", False))


def _is_plain(key: str) -> bool:
    """msgspec refuses other characters in a field's name."""
    return key.isprintable() and '"' not in key and "\\" not in key
