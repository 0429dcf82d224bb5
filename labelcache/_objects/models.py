"""Builds generated models from wire format, without their constructors, which are slow and reject real data.

Each model gets a function written for it, as dataclasses do, because plain attribute stores are several times
quicker than filling a `__dict__` in a loop. `data` is a Struct with the model's fields, which is quicker both to
decode and to read than a dict:

    def V1Probe(data):
        instance = new(V1Probe_class)
        instance._period_seconds = data.period_seconds
        instance._http_get = None if (v0 := data.http_get) is None else V1HTTPGetAction(v0)
        ...
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from datetime import date, datetime
from functools import cache
from typing import Any

import msgspec

_AS_IT_IS = {"str", "int", "long", "float", "bool", "bytes", "object"}
_match_container = re.compile(r"[lL]ist\[(?P<item>.*)\]|[dD]ict[(\[]str, (?P<value>.*)[)\]]").fullmatch


@cache
def builder(model: Any) -> Callable[[bytes], Any]:
    """It takes JSON."""
    generated = next(each for each in model.__mro__ if "openapi_types" in vars(each))
    writer = _Writer(sys.modules[generated.__module__])
    writer.write("build", model)
    build, decode = writer.names["build"], msgspec.json.Decoder(writer.structs["build"]).decode
    return lambda text: build(decode(text))


class _Writer:
    """Writes the function for a model, and for those within it. The source comes from the classes, never from data."""

    def __init__(self, module: Any) -> None:
        self.names: dict[str, Any] = {"datetime": datetime.fromisoformat, "date": date.fromisoformat}
        self.names["new"] = object.__new__
        self.structs: dict[str, Any] = {}  # by function
        self._models = sys.modules[module.__package__]
        self._module = module

    def write(self, function: str, model: Any) -> None:
        self.names[function] = None  # models can refer to each other
        self.names[f"{function}_class"] = model
        fields = [(name, Any, None) for name in model.openapi_types]
        struct = self.structs[function] = msgspec.defstruct(function, fields, rename=model.attribute_map, gc=False)
        stores = (
            self._pydantic_stores(function, model) if hasattr(model, "model_fields") else self._stores(function, model)
        )
        body = "".join(f"    {line}\n" for line in (f"instance = new({function}_class)", *stores, "return instance"))
        exec(f"def {function}(data):\n{body}", self.names)
        # msgspec reads these when a decoder is made, and by then every Struct that they name exists.
        struct.__annotations__ = {name: self._type(each) for name, each in model.openapi_types.items()}

    def _type(self, type_name: str) -> Any:
        if container := _match_container(type_name):
            inner = self._type(container["item"] or container["value"])
            return Any if inner is Any else (list[inner] if container["item"] else dict[str, inner]) | None  # type: ignore[valid-type]
        return self.structs[type_name] | None if type_name in self.structs else Any

    def _stores(self, function: str, model: Any) -> list[str]:
        lenient = self._module.Configuration()
        lenient.client_side_validation = False
        sample = model(local_vars_configuration=lenient)
        self.names |= {f"{function}_{name}": value for name, value in vars(sample).items()}
        values = {name: f"{function}_{name}" for name in vars(sample)}
        for attribute in model.openapi_types:
            setattr(sample, attribute, marker := object())  # to find where the model keeps it
            name = next(name for name, value in vars(sample).items() if value is marker)
            values[name] = self._value(model, attribute)
        return [f"instance.{name} = {value}" for name, value in values.items()]

    def _pydantic_stores(self, function: str, model: Any) -> list[str]:
        """What `model_construct` does. The client's deserializer marks every field as set, so one set serves all."""
        attributes = {key: attribute for attribute, key in model.attribute_map.items()}
        fields = {name: attributes[field.serialization_alias or name] for name, field in model.model_fields.items()}
        self.names[f"{function}_fields"] = set(fields)
        for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"):
            self.names[f"set{slot}"] = [vars(each)[slot] for each in model.__mro__ if slot in vars(each)][-1].__set__
        self.names[f"{function}_blank"] = dict.fromkeys(fields)
        return [
            f"values = {function}_blank.copy()",
            *(
                f"if data.{attribute} is not None: values[{name!r}] = {self._value(model, attribute)}"
                for name, attribute in fields.items()
            ),
            "set__dict__(instance, values)",
            f"set__pydantic_fields_set__(instance, {function}_fields)",
            "set__pydantic_extra__(instance, None)",
            "set__pydantic_private__(instance, None)",
        ]

    def _value(self, model: Any, attribute: str) -> str:
        source = f"data.{attribute}"
        return self._convert(model.openapi_types[attribute], f"(v0 := {source})", 0) or source

    def _convert(self, type_name: str, binding: str, depth: int) -> str | None:
        """An expression that converts `binding`, whose value is then in v<depth>. None if it needs no converting."""
        value, item = f"v{depth}", f"v{depth + 1}"
        if container := _match_container(type_name):
            inner = self._convert(container["item"] or container["value"], item, depth + 1)
            if inner is None:
                return None
            as_list, as_dict = f"[{inner} for {item} in {value}]", f"{{k: {inner} for k, {item} in {value}.items()}}"
            return f"None if {binding} is None else {as_list if container['item'] else as_dict}"
        if type_name not in self.names:
            if type_name in _AS_IT_IS or not getattr(self._models, type_name).openapi_types:
                return None
            self.write(type_name, getattr(self._models, type_name))
        return f"None if {binding} is None else {type_name}({value})"
