"""Paths into an object, such as `spec.containers[*].image` or `metadata.labels["app.kubernetes.io/name"]`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from types import EllipsisType
from typing import Any

import msgspec
from msgspec import Raw

from labelcache._errors import SelectorError, quoted
from labelcache._objects.rawjson import open_level

Steps = tuple[str | int | EllipsisType, ...]  # a key, a list index, or `...` for `[*]`

MAX_PATH_LENGTH = 1000

_STEP = re.compile(
    r"""\.(?P<key>(?:[^\s.\[\]{}*?@$'"=,\\]|\\.)+)
      | \.?\[\s*(?: "(?P<double>[^"]*)" | '(?P<single>[^']*)' | (?P<index>-?[0-9]+) | (?P<each>\*) )\s*\]""",
    re.VERBOSE,
)


def parse_path(path: str) -> Steps:
    if not isinstance(path, str) or len(path) > MAX_PATH_LENGTH:
        raise SelectorError(f"a path is a string of at most {MAX_PATH_LENGTH} characters, not {quoted(path)}")
    return _parse(path)


@lru_cache(maxsize=1024)
def _parse(path: str) -> Steps:
    text = path.strip()
    if text.startswith("{") and text.endswith("}"):  # kubectl's JSONPath spelling
        text = text[1:-1]
    text = "." + text.removeprefix("$").removeprefix(".")
    steps: list[str | int | EllipsisType] = []
    at = 0
    while at < len(text):
        match = _STEP.match(text, at)
        if not match or (not steps and match.lastgroup in ("index", "each")):
            raise SelectorError(
                f"bad path {quoted(path)} at {quoted(text[at:].removeprefix('.'))}: "
                """write it like status.phase, spec.containers[*].image or metadata.labels["a.b/c"]"""
            )
        kind = match.lastgroup or ""
        step = re.sub(r"\\(.)", r"\1", match[kind]) if kind == "key" else match[kind]
        steps.append(... if kind == "each" else int(step) if kind == "index" else step)
        at = match.end()
    return tuple(steps)


def walk(node: Any, steps: Steps, at: int = 0, decode: Callable[[Raw], Any] = msgspec.json.decode) -> list[Any]:
    """Every value at the path, nulls left out. `Raw` JSON is decoded only along the way."""
    while at < len(steps):
        if type(node) is Raw:
            node = open_level(node)
        step = steps[at]
        at += 1
        if step is ...:
            found = []
            for item in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
                found += walk(item, steps, at, decode)
            return found
        if isinstance(step, int):
            if not (isinstance(node, list) and -len(node) <= step < len(node)):
                return []
            node = node[step]
        elif isinstance(node, dict):
            while at < len(steps) and isinstance(steps[at], str):
                if step in node and (found := walk(node[step], steps, at, decode)):
                    return found
                step = f"{step}.{steps[at]}"  # the dot may belong to the key, as in `capacity.nvidia.com/gpu`
                at += 1
            node = node.get(step)
        elif isinstance(node, list):
            raise SelectorError(f"the path meets a list before {quoted(step)}; put [*] or an index there")
        else:
            return []
    value = decode(node) if type(node) is Raw else node
    return [] if value is None else [value]
