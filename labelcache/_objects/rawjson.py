"""Finds the parts of JSON that msgspec cannot even skip, but that an API server stores and serves.

That is nesting past Python's recursion limit, and half of a surrogate pair. Text here is bytes read as Latin-1, so
that a character is a byte.
"""

from __future__ import annotations

import json
import re
from typing import Any, NoReturn

import msgspec
from msgspec import Raw

UNDECODABLE = (RecursionError, msgspec.DecodeError, UnicodeDecodeError)

_LEVELS_AT_ONCE = 100


def _refuse(_: str) -> NoReturn:
    raise ValueError("it has NaN or Infinity")


_open = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str | int | float | bool | None).decode
_value_at = json.JSONDecoder(parse_int=len, parse_constant=_refuse).raw_decode  # it says where a value ends
_next_bracket = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])', re.DOTALL).match
_next_mark = re.compile(r"[ \t\r\n]*(.?)[ \t\r\n]*", re.DOTALL).match


def open_level(raw: Any) -> Any:
    """A mapping or list with its members still `Raw`, or a scalar. What is not JSON raises ValueError."""
    try:
        return _open(raw)
    except UNDECODABLE:
        text = str(raw, "latin-1").strip(" \t\r\n")
        if not text.startswith(("{", "[")):
            raise
    return _open_by_hand(text)


def members_of(raw: Any) -> dict[str, Raw]:
    if not isinstance(members := open_level(raw), dict):
        raise ValueError("expected an object")
    return members


def without_managed_fields(metadata: bytes) -> bytes:
    """They are most of the metadata, and slow even to skip. They stay unless they are plainly its last member."""
    at = metadata.find(b',"managedFields":[')
    return metadata[:at] + b"}" if at > 0 and metadata.find(b"]", at) == len(metadata) - 2 else metadata


def only(raw: Any, names: tuple[str, ...]) -> bytes:
    """The object with only these of its members."""
    members = members_of(raw)
    return msgspec.json.encode({name: members[name] for name in names if name in members})


def end_of_value(text: str, start: int) -> int:
    """Raises JSONDecodeError if the value is damaged or cut short."""
    try:
        return _value_at(text, start)[1]
    except RecursionError:
        pass
    # Each hundred levels are checked by themselves, with `[]` in place of what is deeper.
    layers: list[list[str]] = [[]]
    depth, at, copied = 0, start, start
    while bracket := _next_bracket(text, at):
        at = bracket.end()
        if bracket[1] in "[{":
            if depth and depth % _LEVELS_AT_ONCE == 0:
                layers[-1] += text[copied : at - 1], "[]"
                layers.append([])
                copied = at - 1
            depth += 1
        elif (depth := depth - 1) % _LEVELS_AT_ONCE == 0:
            _value_at("".join(layers.pop()) + text[copied:at])
            copied = at
            if not depth:
                return at
    raise json.JSONDecodeError("Unterminated value", "", start)


def _open_by_hand(text: str) -> dict[str, Raw] | list[Raw]:
    is_mapping = text[0] == "{"
    parts: list[Raw] = []  # of a mapping, names and values in turn
    _, at = _mark_at(text, 0)
    while True:
        end = end_of_value(text, at)
        parts.append(Raw(text[at:end].encode("latin-1")))
        is_name = is_mapping and len(parts) % 2
        if is_name and text[at] != '"':
            break
        mark, at = _mark_at(text, end)
        if not is_name and mark == ("}" if is_mapping else "]") and at == len(text):
            if not is_mapping:
                return parts
            names = [json.loads(str(name, "utf-8", "replace")) for name in parts[::2]]
            return dict(zip(names, parts[1::2], strict=True))
        if mark != (":" if is_name else ","):
            break
    raise json.JSONDecodeError("Unexpected character", "", at)


def _mark_at(text: str, at: int) -> tuple[str, int]:
    match = _next_mark(text, at)
    assert match
    return match[1], match.end()
