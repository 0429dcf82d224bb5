"""Turns wire format into the caller's own types."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec import inspect

from labelcache._errors import ObjectError
from labelcache._objects.models import builder

T = TypeVar("T")

_RECORDS = (inspect.StructType, inspect.DataclassType)
_type_info = lru_cache(maxsize=256)(inspect.type_info)


def decode(data: dict[str, Any], target: type[T], key: str) -> T:
    convert: Callable[[Any], Any]
    if hasattr(target, "model_validate") and "openapi_types" not in vars(target):  # the caller's own pydantic model
        convert = target.model_validate  # type: ignore[attr-defined]
    elif hasattr(target, "openapi_types"):
        convert = builder(cast(Any, target))
    else:
        shape = _type_info(cast(Any, target))
        if not isinstance(shape, _RECORDS):
            raise TypeError(f"decode() takes a generated model, a msgspec Struct or a dataclass, not {target!r}")

        def convert(data: Any) -> Any:
            return msgspec.convert(_respell(data, shape), target)

    try:
        return cast(T, convert(data))
    except (ValueError, TypeError, AttributeError) as error:
        problem, _, place = str(error).partition(" - at ")
        # Other messages can quote a value.
        safe = isinstance(error, msgspec.ValidationError) and problem.startswith(("Expected", "Object missing"))
        where = f" at {place}" if place and isinstance(error, msgspec.ValidationError) else ""
    raise ObjectError(f"{key!r} does not fit {target.__name__}{where}{f': {problem}' if safe else ''}")


def section_names(target: Any) -> list[str]:
    """The top-level fields of a target, as its author spelt them."""
    names = getattr(target, "openapi_types", None) or getattr(target, "model_fields", None)
    return list(names or (field.encode_name for field in getattr(_type_info(target), "fields", ())))


def _respell(value: Any, shape: inspect.Type) -> Any:
    """Gives a field `pod_ip` the value of `podIP`. Otherwise it would quietly keep its default."""
    if isinstance(value, dict) and isinstance(shape, _RECORDS):
        squashed = None
        for field in shape.fields:
            name = source = field.encode_name
            if name not in value:
                squashed = squashed or {key.lower(): key for key in value}
                source = squashed.get(name.replace("_", "").lower(), name)
            if source in value:
                value[name] = _respell(value.pop(source), field.type)
    elif isinstance(value, dict) and isinstance(shape, inspect.DictType):
        return {key: _respell(item, shape.value_type) for key, item in value.items()}
    elif isinstance(value, list) and isinstance(shape, inspect.CollectionType):
        return [_respell(item, shape.item_type) for item in value]
    elif isinstance(shape, inspect.UnionType):
        for member in shape.types:
            value = _respell(value, member)
    elif isinstance(shape, inspect.Metadata):
        return _respell(value, shape.type)
    return value
