"""Turns wire format into the caller's own types."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import inspect

from labelcache._errors import ObjectError, quoted
from labelcache._objects.models import builder
from labelcache._objects.rawjson import UNDECODABLE
from labelcache._objects.records import RECORDS, RecordDecoder

_place_in = re.compile(r" - at ((?:`key` in )?`\$[^`']*`)\Z").search
_type_info = lru_cache(maxsize=256)(inspect.type_info)


def model_builder(target: Any) -> Callable[[bytes], Any] | None:
    """What builds a model from a whole object's JSON. None if the target is not a model."""
    if hasattr(target, "model_validate") and "openapi_types" not in vars(target):  # the caller's own pydantic model
        return lambda text: target.model_validate(msgspec.json.decode(text))
    return builder(target) if hasattr(target, "openapi_types") else None


@lru_cache(maxsize=256)
def record_decoder(target: Any) -> RecordDecoder:
    if not isinstance(_type_info(target), RECORDS):
        raise TypeError(f"decode() takes a generated model, a msgspec Struct or a dataclass, not {target!r}")
    return RecordDecoder(target)


def misfit(key: str, target: Any, error: Exception) -> ObjectError:
    """Its cause is set only if the caller's own code raised that. Other messages can quote a value."""
    where = why = ""
    cause: BaseException | None = None
    if isinstance(error, msgspec.ValidationError):
        place, cause = _place_in(str(error)), error.__cause__
        problem = str(error)[: place.start()] if place else str(error)
        where = f" at {place[1]}" if place else ""
        why = f": {problem}" if cause is None and problem.startswith(("Expected `", "Object missing")) else ""
    elif isinstance(error, UNDECODABLE):
        why = ": a part that it asks for cannot be decoded"
    elif model_builder(target) is None:
        cause = error
    refusal = ObjectError(f"{quoted(key, 320)} does not fit {target.__name__}{where}{why}")
    refusal.__cause__ = cause
    return refusal


def section_names(target: Any) -> list[str]:
    """The top-level fields of a target, as its author spelt them."""
    names = getattr(target, "openapi_types", None) or getattr(target, "model_fields", None)
    return list(names or (field.encode_name for field in getattr(_type_info(target), "fields", ())))
