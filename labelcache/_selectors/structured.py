"""Selectors written as data: a map of labels, a LabelSelector or node selector terms, in camelCase or snake_case."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from labelcache._errors import SelectorError, quoted
from labelcache._objects.wire import is_model, one_level, with_blanks
from labelcache._selectors.labels import KEY_RULE, VALUE_RULE, is_label_key, is_label_value
from labelcache._selectors.parser import parse_labels
from labelcache._selectors.requirement import (
    MAX_VALUES,
    NAME,
    Range,
    Requirement,
    Term,
    Terms,
    as_int64,
    one_of,
)

_LABEL_SELECTOR = {"matchLabels", "match_labels", "matchExpressions", "match_expressions"}
_NODE_SELECTOR = {"nodeSelectorTerms", "node_selector_terms"}


def parse_structure(value: Any) -> Terms:
    """An empty map is an empty LabelSelector here; the caller decides whether that is what was meant."""
    if isinstance(value, str):
        return (parse_labels(value),)
    if isinstance(value, list | tuple) and value:
        return _node_terms(value)
    if is_model(value) and not set(value.attribute_map) <= _LABEL_SELECTOR | _NODE_SELECTOR:
        raise SelectorError(
            f"{quoted(value)} is not a selector; pass a V1LabelSelector, or use Selector.of(the_object)"
        )
    structure = _mapping(value, "a selector")
    if any(key in _NODE_SELECTOR and not isinstance(item, str) for key, item in structure.items()):
        return _node_terms(*_members(structure, "a NodeSelector", "nodeSelectorTerms"))
    if not any(key in _LABEL_SELECTOR and not isinstance(item, str) for key, item in structure.items()):
        return (labels_term(structure),)
    labels, expressions = _members(structure, "a LabelSelector", "matchLabels", "matchExpressions")
    return (labels_term(labels) + tuple(_expression(item) for item in sequence(expressions, "matchExpressions")),)


def parse_held(value: Any, *, skip_bad_terms: bool = False) -> Terms:
    """A selector in an object, where a label with no value is the empty string.

    The scheduler skips a node selector term that it cannot use, and the server accepts some, such as `Gt "1.5"`.
    """
    if not isinstance(value, Mapping):
        return _node_terms(value, skip_bad_terms) if isinstance(value, list) and value else parse_structure(value)
    if _NODE_SELECTOR & value.keys() and skip_bad_terms:
        return _node_terms(_members(value, "a NodeSelector", "nodeSelectorTerms")[0], skip_bad=True)
    if not (_LABEL_SELECTOR | _NODE_SELECTOR) & value.keys():
        return parse_structure(with_blanks(value))
    return parse_structure(
        {key: with_blanks(each) if isinstance(each, Mapping) else each for key, each in value.items()}
    )


def labels_term(labels: Any) -> Term:
    if labels is None:
        return ()
    return tuple(one_of(label_key(key), [_value(key, value)]) for key, value in _mapping(labels, "labels").items())


def label_key(key: object) -> str:
    if not isinstance(key, str) or not is_label_key(key):
        raise SelectorError(f"{quoted(key)} is not a label key ({KEY_RULE})")
    return str.__str__(key)  # a plain string, also from a str-based enum


def sequence(value: Any, what: str) -> list[Any]:
    if value is not None and not isinstance(value, list | tuple):
        raise SelectorError(f"{what} must be a list, not {quoted(value)}")
    return list(value or ())


def expression_parts(expression: Any) -> tuple[Any, Any, list[Any]]:
    key, operator, values = _members(expression, "an expression", "key", "operator", "values")
    return key, operator, sequence(values, f"the values for {quoted(key)}")


def _node_terms(written: Any, skip_bad: bool = False) -> Terms:
    terms = []
    for each in sequence(written, "nodeSelectorTerms"):
        members = _members(each, "a node selector term", "matchExpressions", "matchFields")
        expressions, fields = sequence(members[0], "matchExpressions"), sequence(members[1], "matchFields")
        try:
            term = (*(_expression(item, ranges=True) for item in expressions), *map(_node_field, fields))
        except SelectorError:
            if not (skip_bad and all(map(_is_all_text, expressions + fields))):
                raise
            continue
        if term:  # an empty one matches nothing
            terms.append(term)
    return tuple(terms)


def _is_all_text(expression: Any) -> bool:
    """Otherwise it is a slip in a manifest, which no server would take."""
    key, operator, values = expression_parts(expression)
    return len(values) <= MAX_VALUES and all(isinstance(each, str) for each in (key, operator, *values))


def _node_field(expression: Any) -> Requirement:
    key, operator, values = expression_parts(expression)
    if key != "metadata.name" or operator not in ("In", "NotIn") or {type(value) for value in values} != {str}:
        raise SelectorError("matchFields takes the key metadata.name, In or NotIn, and a node's name")
    return one_of(NAME, values, operator == "NotIn")


def _expression(expression: Any, *, ranges: bool = False) -> Requirement:
    key, operator, values = expression_parts(expression)
    key = label_key(key)
    if ranges and operator in ("Gt", "Lt"):
        bound = as_int64(_value(key, values[0])) if len(values) == 1 else None
        if bound is None:
            raise SelectorError(f"{operator} on {quoted(key)} takes one value, an integer")
        return Requirement(key, Range(">" if operator == "Gt" else "<", bound))
    if operator in ("In", "NotIn"):
        if not values:
            raise SelectorError(f"{operator} on {quoted(key)} needs at least one value")
        return one_of(key, [_value(key, value) for value in values], operator == "NotIn")
    if operator in ("Exists", "DoesNotExist"):
        if values:
            raise SelectorError(f"{operator} on {quoted(key)} takes no values")
        return Requirement(key, None, operator == "DoesNotExist")
    allowed = "In, NotIn, Exists, DoesNotExist" + ", Gt, Lt" * ranges
    raise SelectorError(f"the operator on {quoted(key)} is {quoted(operator)}; use one of {allowed}")


def _value(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise SelectorError(f"the value for {quoted(key)} is {quoted(value)}, not a string; in YAML, quote it")
    if not is_label_value(value):
        raise SelectorError(f"the value for {quoted(key)}, {quoted(value)}, is not a label value ({VALUE_RULE})")
    return str.__str__(value)


def _mapping(value: Any, what: str) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if is_model(value):
        return dict(one_level(value))
    raise SelectorError(f"{what} cannot be {quoted(value)}")


def _members(value: Any, what: str, *names: str) -> list[Any]:
    """The named members in either spelling. Any other is refused, since to ignore it would select more."""
    found: dict[str, Any] = {}
    for key, item in _mapping(value, what).items():
        first, *rest = str(key).split("_")
        name = first + "".join(word.capitalize() for word in rest)
        if name not in names:
            raise SelectorError(f"{quoted(key)} does not belong in {what}, which has {', '.join(names)}")
        if item is not None and found.setdefault(name, item) is not item:
            raise SelectorError(f"{what} has {name} in two spellings")
    return [found.get(name) for name in names]
