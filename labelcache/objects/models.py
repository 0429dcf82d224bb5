"""Builds generated models from wire format, without their constructors, which are slow and reject real data."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from datetime import date, datetime
from functools import cache
from typing import Any

_Convert = Callable[[Any], Any]

_DATES: dict[str, _Convert] = {"datetime": datetime.fromisoformat, "date": date.fromisoformat}
_AS_IT_IS = {"str", "int", "long", "float", "bool", "object"}
_match_container = re.compile(r"list\[(?P<item>.*)\]|dict[(\[]str, (?P<value>.*)[)\]]").fullmatch


class _Builder:
    """Works out where a model keeps each attribute on first use, since models can refer to each other."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._blank: dict[str, Any] = {}
        self._places: dict[str, tuple[str, _Convert | None]] | None = None

    def build(self, data: dict[str, Any]) -> Any:
        places = self._places or self._study()
        state = self._blank.copy()
        for key, value in data.items():
            if key in places:
                name, convert = places[key]
                state[name] = value if convert is None or value is None else convert(value)
        instance = object.__new__(self._model)
        instance.__dict__ = state
        return instance

    def _study(self) -> dict[str, tuple[str, _Convert | None]]:
        model = self._model
        generated = next(each for each in model.__mro__ if "openapi_types" in vars(each))
        module = sys.modules[generated.__module__]
        sample = model(local_vars_configuration=_lenient(module.Configuration))
        self._blank = dict(vars(sample))
        places = {}
        for attribute, type_name in model.openapi_types.items():
            setattr(sample, attribute, marker := object())
            name = next(name for name, value in vars(sample).items() if value is marker)
            places[model.attribute_map[attribute]] = name, _converter(type_name, sys.modules[module.__package__ or ""])
        self._places = places
        return places


@cache
def builder(model: Any) -> _Convert:
    return _Builder(model).build


@cache
def _lenient(configuration_class: Any) -> Any:
    configuration = configuration_class()
    configuration.client_side_validation = False
    return configuration


def _converter(type_name: str, models: Any) -> _Convert | None:
    if container := _match_container(type_name):
        inner = _converter(container["item"] or container["value"], models)
        if inner is None:
            return None
        if container["item"]:
            return lambda items: [None if item is None else inner(item) for item in items]
        return lambda items: {key: None if item is None else inner(item) for key, item in items.items()}
    if type_name in _AS_IT_IS:
        return None
    if type_name in _DATES:
        return _DATES[type_name]
    model = getattr(models, type_name)
    return builder(model) if model.openapi_types else None
