"""Which of the caller's types are safe to share between readers."""

from __future__ import annotations

import dataclasses
import typing
from collections import abc
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType, UnionType
from typing import Any
from uuid import UUID

import msgspec

from labelcache._objects.frozen import FrozenDict

_SCALARS = (str, int, float, bytes, NoneType, date, time, timedelta, Decimal, UUID, Enum, msgspec.UnsetType)
_INSTEAD: dict[Any, str] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection), "tuple[X, ...]"),
    **dict.fromkeys((dict, abc.MutableMapping), "Mapping[str, X]"),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), "frozenset[X]"),
    bytearray: "bytes",
}


def check_immutable(target: Any) -> bool:
    """Raises TypeError if a value of it could be changed. Returns whether its values need `frozen`."""
    if not _is_record(typing.get_origin(target) or target):
        raise TypeError(f"typed() takes a frozen msgspec Struct or a frozen dataclass, not {target!r}")
    return _check(target, target.__name__, set())


def frozen(value: Any) -> Any:
    """msgspec fills a Mapping with a dict, and takes a default such as `[]` as it is."""
    kind = type(value)
    if kind is dict:
        return FrozenDict({key: each if type(each) is str else frozen(each) for key, each in value.items()})
    if kind is tuple or kind is list:
        return tuple(map(frozen, value))
    if kind is set:
        return frozenset(value)
    if isinstance(value, tuple):
        return kind(*map(frozen, value))
    if isinstance(value, msgspec.Struct):
        for name in value.__struct_fields__:
            if type(each := getattr(value, name)) is not str:
                msgspec.structs.force_setattr(value, name, frozen(each))
    elif dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            object.__setattr__(value, field.name, frozen(getattr(value, field.name)))
    return value


def _check(annotation: Any, place: str, seen: set[Any]) -> bool:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if hasattr(annotation, "__supertype__") or hasattr(annotation, "__value__"):  # NewType, and `type X = ...`
        return _check(getattr(annotation, "__supertype__", None) or annotation.__value__, place, seen)
    if isinstance(annotation, typing.TypeVar):  # it is checked where its class is given arguments, if it is
        return True
    if origin is typing.Literal or annotation in (None, ...):
        return False
    if origin in (typing.Annotated, typing.Final):
        return _check(arguments[0], place, seen)
    if isinstance(origin, type) and issubclass(origin, _SCALARS):
        return False
    within = [(each, place) for each in arguments]
    if _is_record(origin):
        if not (origin.__struct_config__ if issubclass(origin, msgspec.Struct) else origin.__dataclass_params__).frozen:
            raise TypeError(f"{place} could be changed, and results are shared; give {origin.__name__} frozen=True")
        if getattr(origin, "__parameters__", ()) and not arguments:
            raise TypeError(f"{place} could be anything, and results are shared; give {origin.__name__} its arguments")
        hints = {} if origin in seen else typing.get_type_hints(origin)
        seen.add(origin)
        names = (
            origin.__struct_fields__
            if issubclass(origin, msgspec.Struct)
            else [each.name for each in dataclasses.fields(origin)]
        )
        within += [(hints[name], f"{place}.{name}") for name in names if name in hints]
        within += [
            (each, place)
            for base in origin.__mro__
            for given in vars(base).get("__orig_bases__", ())
            for each in typing.get_args(given)
            if hints
        ]
    elif isinstance(origin, type) and issubclass(origin, tuple) and origin is not tuple:  # a NamedTuple
        within += [
            (each, f"{place}.{name}") for name, each in typing.get_type_hints(origin).items() if origin not in seen
        ]
        seen.add(origin)
    elif origin not in (typing.Union, UnionType, tuple, frozenset, abc.Mapping) or not arguments:
        instead = _INSTEAD.get(origin, "a frozen Struct, tuple[X, ...], Mapping[str, X] or a plain type such as str")
        raise TypeError(f"{place} could be changed, and results are shared; write {instead}")
    are_loose = [_check(each, where, seen) for each, where in within]
    return origin is abc.Mapping or any(are_loose) or (_is_record(origin) and _makes_defaults(origin))


def _makes_defaults(record: Any) -> bool:
    fields = msgspec.structs.fields(record) if issubclass(record, msgspec.Struct) else dataclasses.fields(record)
    return any(callable(each.default_factory) for each in fields)


def _is_record(cls: Any) -> bool:
    return isinstance(cls, type) and (issubclass(cls, msgspec.Struct) or dataclasses.is_dataclass(cls))
