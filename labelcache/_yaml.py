"""YAML as kubectl reads it, which differs from PyYAML in a few places."""

from __future__ import annotations

import math
import re
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
_is_number = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?").fullmatch


class Loader(yaml.SafeLoader):
    """Not PyYAML's C loader, which some builds lack and which deep nesting can crash."""

    bool_values = yaml.SafeLoader.bool_values | {"y": True, "n": False}

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        name = tag.removeprefix(_TAG)
        if name in ("timestamp", "value") or (name in ("int", "float") and ":" in value):  # 2024-01-31, =, 12:30
            return f"{_TAG}str"
        if name == "str" and implicit[0]:  # it has no quotes
            if value in ("y", "Y", "n", "N"):
                return f"{_TAG}bool"
            if _is_number(value) and math.isfinite(float(value)):  # 1e3, 089
                return f"{_TAG}float"
        return tag

    def scan_to_next_token(self) -> None:
        """A tab is a space wherever it cannot be indentation, as in JSON or at the end of a line."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()


def flaw_of(error: Exception) -> str:
    """What is wrong, and where. PyYAML's own message quotes the text, which may hold a secret."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, yaml.reader.ReaderError):
        return f"it is not UTF-8 or UTF-16 text at position {error.position}"
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return "it is not valid YAML"
    at, begun = error.problem_mark, error.context_mark
    within = f", in what begins at line {begun.line + 1}" if begun and begun.line != at.line else ""
    return f"it is not valid YAML at line {at.line + 1}, column {at.column + 1}{within}"
