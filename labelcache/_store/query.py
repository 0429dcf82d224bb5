"""What reads ask, checked and turned into requirements, and the answers to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

from msgspec import Struct
from pyroaring import BitMap

from labelcache._errors import ObjectError, ScopeError, SelectorError, quoted
from labelcache._objects.resource import Resource
from labelcache._objects.wire import metadata_of
from labelcache._selectors.fields import Fields, parse_fields
from labelcache._selectors.requirement import EVERYTHING, NAMESPACE, OWNER, Key, Requirement, Term, Terms, one_of
from labelcache._selectors.selector import SelectorLike, terms_of
from labelcache._selectors.structured import label_key
from labelcache._store import planner
from labelcache._store.contents import Contents
from labelcache._store.scope import Scope

_SMALL = 256  # the most objects in an answer, and characters in a selector, that are worth remembering
_MAX_ANSWERS = 512


class Request(Protocol):
    def terms(self, contents: Contents) -> Terms:
        """Requirements that every object in the answer meets, and so the namespaces that it depends on."""


class Query(Struct, frozen=True, gc=False):
    """The arguments that most reads take, all ANDed."""

    selector: SelectorLike = ""
    namespace: str | None = None
    fields: Fields = None
    owner: Any = None

    def terms(self, contents: Contents) -> Terms:
        terms = terms_of(self.selector)
        if not isinstance(self.selector, str):
            contents.scope.check_terms(terms)
        extra: Term = ()
        if self.namespace is not None and self.namespace != "":
            extra = _in_namespace(contents.scope, self.namespace)
        if self.fields is not None:
            extra += _with_fields(contents, self.fields)
        if self.owner is not None:
            extra += _owned_by(contents.scope, self.owner)
        return tuple([term + extra for term in terms]) if extra else terms


class ByName(Struct, frozen=True, gc=False):
    """The arguments of `get`."""

    name_or_key: str
    namespace: str | None

    def terms(self, contents: Contents) -> Terms:
        namespace = self.key(contents.scope).rpartition("/")[0]
        return (_in_namespace(contents.scope, namespace),) if namespace else EVERYTHING

    def key(self, scope: Scope) -> str:
        name, namespace = self.name_or_key, self.namespace
        if not isinstance(name, str):
            raise TypeError(f"expected a name or a namespace/name key, not {quoted(name)}")
        if "/" in name:
            in_key, _, name = name.partition("/")
            if namespace and namespace != in_key:
                raise ScopeError(f"the key is in {quoted(in_key)}, but namespace= is {quoted(namespace)}")
            namespace = in_key
        elif not namespace and scope.namespaces is not None and len(scope.namespaces) == 1:
            (namespace,) = scope.namespaces
        if not namespace:
            return name
        scope.check_namespace(namespace)
        return f"{namespace}/{name}"


class Selected(Struct, frozen=True, gc=False):
    """The arguments of `selecting`."""

    obj: Any
    path: str | None

    def terms(self, contents: Contents) -> Terms:
        *_, namespace = self.metadata()
        return (_in_namespace(contents.scope, namespace),) if namespace and contents.scope.namespaced else EVERYTHING

    def metadata(self) -> tuple[Mapping[str, str], str, str | None]:
        """The object's labels, name and namespace."""
        if isinstance(self.obj, Resource):
            return self.obj.labels, self.obj.name, self.obj.namespace
        metadata = metadata_of(self.obj)
        labels = metadata.get("labels") or {}
        if not isinstance(labels, Mapping) or not all(isinstance(value, str) for value in labels.values()):
            raise ObjectError("metadata.labels must map strings to strings")
        return labels, metadata.get("name", ""), metadata.get("namespace")


class Compiled(Struct, frozen=True, gc=False):
    """A request whose requirements are known already."""

    known: Terms

    def terms(self, contents: Contents) -> Terms:
        return self.known


def _in_namespace(scope: Scope, namespace: str) -> Term:
    scope.check_namespace(namespace)
    return (Requirement(NAMESPACE, frozenset((namespace,))),)


def _with_fields(contents: Contents, fields: Fields) -> Term:
    clauses = parse_fields(fields)
    term = tuple([one_of(_field_key(contents, name), values, negated) for name, values, negated in clauses])
    if contents.scope.namespaces:
        contents.scope.check_terms((term,))
    return term


def _field_key(contents: Contents, name: str) -> Key:
    scope = contents.scope
    if name in contents.custom:
        return contents.custom[name].key
    if name in scope.fields:
        return scope.fields[name]
    raise SelectorError(
        f"there is no field {quoted(name)} in {scope.resource}; "
        f"the fields are {', '.join(sorted({*scope.fields, *contents.custom}))}. add_index() adds others"
    )


def _owned_by(scope: Scope, owner: Any) -> Term:
    if isinstance(owner, str):
        uid, namespace = owner, None
    elif isinstance(owner, Resource):
        uid, namespace = owner.uid, owner.namespace
    else:
        metadata = metadata_of(owner)
        uid, namespace = metadata.get("uid", ""), metadata.get("namespace")
    if not uid or not isinstance(uid, str):
        raise SelectorError("the owner has no uid; pass an object that came from the server, or its uid")
    owned = (Requirement(OWNER, frozenset((uid,))),)
    # A reference counts only within the owner's namespace.
    return owned + _in_namespace(scope, namespace) if namespace else owned


def select(contents: Contents, query: Query) -> BitMap:
    return planner.select(contents, query.terms(contents))


def list_objects(contents: Contents, query: Query) -> list[Resource]:
    selector = query.selector
    if (
        type(selector) is not str
        or query.fields is not None
        or query.owner is not None
        or not isinstance(query.namespace or "", str)
    ):
        return contents.sorted(select(contents, query))
    answers, asked = contents.answers, (selector, query.namespace)
    found = answers.get(asked)
    if found is None:
        found = contents.sorted(select(contents, query))
        if len(found) > _SMALL or len(selector) > _SMALL:
            return found
        if len(answers) >= _MAX_ANSWERS:
            answers.clear()
        answers[asked] = found
    return found.copy()


def count(contents: Contents, query: Query) -> int:
    return len(select(contents, query))


def count_all(contents: Contents, _: Query) -> int:
    return len(contents.rows)


def explain(contents: Contents, query: Query) -> planner.Plan:
    return planner.explain(contents, query.terms(contents))


def count_by(written_key: str, contents: Contents, query: Query) -> dict[str, int]:
    key = label_key(written_key)
    rows = select(contents, query)
    column = contents.column(key)
    if column is None:
        return {}
    rows = rows & column.present
    if len(rows) < 4 * len(column.postings):
        objects = contents.objects
        return dict(sorted(Counter([objects[row].labels[key] for row in rows]).items()))
    counts = ((value, posting.intersection_cardinality(rows)) for value, posting in column.postings.items())
    return dict(sorted(each for each in counts if each[1]))


def get(contents: Contents, request: ByName) -> Resource | None:
    key = request.key(contents.scope)
    found = contents.get(key)
    if found is None and "/" not in key and (contents.scope.namespaced or any(contents.index.namespaces.postings)):
        raise ScopeError(f"{quoted(key)} could be in any namespace; pass namespace=, or a namespace/name key")
    return found


def selecting(contents: Contents, request: Selected) -> list[Resource]:
    labels, name, namespace = request.metadata()
    if namespace and contents.scope.namespaced:
        contents.scope.check_namespace(namespace)
    return contents.sorted(contents.selectors(request.path).selecting(labels, name, namespace))
