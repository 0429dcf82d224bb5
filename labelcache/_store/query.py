"""Turns the arguments of a read into requirements, and answers them from a table."""

from __future__ import annotations

from collections import Counter
from typing import Any

from pyroaring import BitMap

from labelcache._errors import ScopeError, SelectorError, quoted
from labelcache._objects.resource import Resource
from labelcache._objects.wire import metadata_of
from labelcache._selectors.fields import parse_fields
from labelcache._selectors.requirement import NAMESPACE, OWNER, Custom, Key, Requirement, Term, Terms, one_of
from labelcache._selectors.selector import SelectorLike, terms_of
from labelcache._selectors.structured import label_key
from labelcache._store import planner
from labelcache._store.table import Table

Query = tuple[SelectorLike, str | None, Any, Any]  # selector, namespace, fields, owner

_SMALL = 256  # the most objects in an answer, and characters in a selector, that are worth remembering
_MAX_ANSWERS = 512


def compile_query(table: Table, query: Query) -> Terms:
    selector, namespace, fields, owner = query
    terms = terms_of(selector)
    if not isinstance(selector, str):
        table.scope.check_terms(terms)
    extra: Term = ()
    if namespace is not None and namespace != "":
        table.scope.check_namespace(namespace)
        extra = (Requirement(NAMESPACE, frozenset((namespace,))),)
    if fields is not None:
        on_fields = tuple(
            [one_of(_field_key(table, name), values, negated) for name, values, negated in parse_fields(fields)]
        )
        if table.scope.namespaces:
            table.scope.check_terms((on_fields,))
        extra += on_fields
    if owner is not None:
        extra += (Requirement(OWNER, frozenset((_uid_of(table, owner),))),)
    return tuple([term + extra for term in terms]) if extra else terms


def _field_key(table: Table, name: str) -> Key:
    if name in table.derived.custom:
        return Custom(name)
    if name in table.scope.fields:
        return table.scope.fields[name]
    raise SelectorError(
        f"there is no field {quoted(name)} in {table.scope.resource}; "
        f"the fields are {', '.join(sorted({*table.scope.fields, *table.derived.custom}))}. add_index() adds others"
    )


def _uid_of(table: Table, owner: Any) -> str:
    if isinstance(owner, str):
        uid, namespace = owner, None
    elif isinstance(owner, Resource):
        uid, namespace = owner.uid, owner.namespace
    else:
        metadata = metadata_of(owner)
        uid, namespace = metadata.get("uid", ""), metadata.get("namespace")
    if not uid or not isinstance(uid, str):
        raise SelectorError("the owner has no uid; pass an object that came from the server, or its uid")
    if namespace:  # what an object owns is in its namespace
        table.scope.check_namespace(namespace)
    return uid


def select(table: Table, query: Query) -> BitMap:
    return planner.select(table, compile_query(table, query))


def list_objects(table: Table, query: Query) -> list[Resource]:
    selector, namespace, fields, owner = query
    if type(selector) is not str or fields is not None or owner is not None or not isinstance(namespace or "", str):
        return table.order.sorted(select(table, query))
    answers = table.answers
    found: list[Resource] | None = answers.get(query)
    if found is None:
        found = table.order.sorted(select(table, query))
        if len(found) > _SMALL or len(selector) > _SMALL:
            return found
        if len(answers) >= _MAX_ANSWERS:
            answers.clear()
        answers[query] = found
    return found.copy()


def count(table: Table, query: Query) -> int:
    return len(select(table, query))


def explain(table: Table, query: Query) -> planner.Plan:
    return planner.explain(table, compile_query(table, query))


def count_by(table: Table, request: tuple[str, Query]) -> dict[str, int]:
    key = label_key(request[0])
    rows = select(table, request[1])
    column = table.column(key)
    if column is None:
        return {}
    rows = rows & column.present
    if len(rows) < 4 * len(column.postings):
        objects = table.order.objects
        return dict(sorted(Counter([objects[row].labels[key] for row in rows]).items()))
    counts = ((value, posting.intersection_cardinality(rows)) for value, posting in column.postings.items())
    return dict(sorted(each for each in counts if each[1]))


def get(table: Table, request: tuple[str, str | None]) -> Resource | None:
    name, namespace = request
    if not isinstance(name, str):
        raise TypeError(f"expected a name or a namespace/name key, not {quoted(name)}")
    scope = table.scope
    if "/" in name:
        in_key, _, name = name.partition("/")
        if namespace and namespace != in_key:
            raise ScopeError(f"the key is in {quoted(in_key)}, but namespace= is {quoted(namespace)}")
        namespace = in_key
    elif not namespace and scope.namespaces is not None and len(scope.namespaces) == 1:
        (namespace,) = scope.namespaces
    if namespace:
        scope.check_namespace(namespace)
        return table.get(f"{namespace}/{name}")
    found = table.get(name)
    if found is None and (scope.namespaced or any(table.index.namespaces.postings)):
        raise ScopeError(f"{quoted(name)} could be in any namespace; pass namespace=, or a namespace/name key")
    return found
