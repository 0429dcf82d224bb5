"""Builds generated models from wire format, without their constructors, which are slow and reject real data.

Each model gets a function written for it, as dataclasses do, because plain attribute stores are several times
quicker than filling a `__dict__` in a loop:

    def V1Probe(data):
        instance = new(V1Probe_class)
        instance._period_seconds = data.get("periodSeconds")
        instance._http_get = None if (v0 := data.get("httpGet")) is None else V1HTTPGetAction(v0)
        ...
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from datetime import date, datetime
from functools import cache
from typing import Any

_AS_IT_IS = {"str", "int", "long", "float", "bool", "object"}
_match_container = re.compile(r"list\[(?P<item>.*)\]|dict[(\[]str, (?P<value>.*)[)\]]").fullmatch


@cache
def builder(model: Any) -> Callable[[dict[str, Any]], Any]:
    generated = next(each for each in model.__mro__ if "openapi_types" in vars(each))
    writer = _Writer(sys.modules[generated.__module__])
    writer.write("build", model)
    build: Callable[[dict[str, Any]], Any] = writer.names["build"]
    return build


class _Writer:
    """Writes the function for a model, and for those within it. The source comes from the classes, never from data."""

    def __init__(self, module: Any) -> None:
        self.names: dict[str, Any] = {"datetime": datetime.fromisoformat, "date": date.fromisoformat}
        self.names["new"] = object.__new__
        self._models = sys.modules[module.__package__]
        self._lenient = module.Configuration()
        self._lenient.client_side_validation = False

    def write(self, function: str, model: Any) -> None:
        self.names[function] = None  # models can refer to each other
        self.names[f"{function}_class"] = model
        sample = model(local_vars_configuration=self._lenient)
        self.names |= {f"{function}_{name}": value for name, value in vars(sample).items()}
        values = {name: f"{function}_{name}" for name in vars(sample)}
        for attribute, type_name in model.openapi_types.items():
            setattr(sample, attribute, marker := object())  # to find where the model keeps it
            name = next(name for name, value in vars(sample).items() if value is marker)
            source = f"data.get({model.attribute_map[attribute]!r})"
            values[name] = self._convert(type_name, f"(v0 := {source})", 0) or source
        stores = "".join(f"    instance.{name} = {value}\n" for name, value in values.items())
        exec(f"def {function}(data):\n    instance = new({function}_class)\n{stores}    return instance", self.names)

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
