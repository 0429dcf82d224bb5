"""The expression language of NRI's resource-policy plugins: a list of `{key, operator, values}`, ANDed."""

from __future__ import annotations

from typing import Any

from labelcache._errors import SelectorError, quoted
from labelcache._selectors.glob import Globs
from labelcache._selectors.requirement import NAME, NAMESPACE, UID, Field, Joint, Key, Requirement, Term, one_of
from labelcache._selectors.structured import expression_parts, label_key, sequence

MAX_JOINT_KEYS = 32

_KEYS = {"name": NAME, "namespace": NAMESPACE, "uid": UID, "qosclass": Field("status.qosClass")}
# How many values each operator takes (None is any number), and whether it is a negation.
_OPERATORS: dict[str, tuple[int | None, bool]] = {
    "Equals": (1, False),
    "NotEqual": (1, True),
    "In": (None, False),
    "NotIn": (None, True),
    "Matches": (1, False),
    "MatchesNot": (1, True),
    "MatchesAny": (None, False),
    "MatchesNone": (None, True),
    "Exists": (0, False),
    "NotExist": (0, True),
    "AlwaysTrue": (0, False),
}


def parse_expressions(expressions: Any) -> Term:
    if expressions is None:
        raise SelectorError("expected a list of expressions, not None; [] means everything")
    return tuple(filter(None, map(_requirement, sequence(expressions, "expressions"))))


def _requirement(expression: Any) -> Requirement | None:
    text, operator, values = expression_parts(expression)
    if not isinstance(operator, str) or operator not in _OPERATORS:
        raise SelectorError(f"unknown operator {quoted(operator)}; use one of {', '.join(_OPERATORS)}")
    count, negated = _OPERATORS[operator]
    if count is not None and len(values) != count:
        raise SelectorError(f"{operator} takes {'one value' if count else 'no values'}, not {len(values)}")
    if not all(isinstance(value, str) for value in values):
        raise SelectorError(f"the values for {quoted(text)} must be strings; in YAML, quote them")
    if operator == "AlwaysTrue" and not text:
        return None
    key = _key(text)
    if operator == "AlwaysTrue":
        return None
    if operator.startswith("Matches"):
        return Requirement(key, Globs(values), negated)
    if count == 0 or ("*" in values and operator != "NotEqual"):
        return Requirement(key, None, negated)
    return one_of(key, values, negated)


def _key(text: Any) -> Key:
    if not isinstance(text, str):
        raise SelectorError(f"an expression's key is a string, not {quoted(text)}")
    if not text.startswith(":"):
        return _simple_key(text)
    separators, keys = "::", text[1:]
    if len(keys) > 2 and not any(each.isalnum() or each in "/." for each in keys[:2]):
        separators, keys = keys[:2], keys[2:]
    parts = keys.split(separators[0], MAX_JOINT_KEYS)
    if len(parts) > MAX_JOINT_KEYS:
        raise SelectorError(f"the limit is {MAX_JOINT_KEYS} parts in a joint key")
    return Joint(tuple(map(_simple_key, parts)), separators[1]) if len(parts) > 1 else _simple_key(parts[0])


def _simple_key(text: str) -> Key:
    name = text.removeprefix("pod/")
    if name in _KEYS:
        return _KEYS[name]
    if name.startswith("labels/"):
        return label_key(name.removeprefix("labels/"))
    if name.partition("/")[0] in ("id", "tags"):
        raise SelectorError(f"the key {quoted(text)} exists only in a node's container runtime, not in the API server")
    raise SelectorError(f"unknown key {quoted(text)}; use {', '.join(_KEYS)} or labels/<key>, with or without pod/")
