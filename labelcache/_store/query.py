"""What reads ask, checked and turned into requirements, and the answers to it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

from msgspec import Struct, structs
from pyroaring import BitMap

from labelcache._errors import ObjectError, ScopeError, SelectorError, quoted
from labelcache._objects.resource import Resource
from labelcache._objects.wire import identity_of
from labelcache._selectors.fields import Fields, parse_fields
from labelcache._selectors.kinds import kind_of, namespace_of
from labelcache._selectors.labels import is_label_key
from labelcache._selectors.requirement import (
    EVERYTHING,
    NAMESPACE,
    OWNER,
    UNPLACED,
    Counted,
    Key,
    Requirement,
    Term,
    Terms,
    one_of,
    placed,
)
from labelcache._selectors.selector import SelectorLike, terms_of
from labelcache._selectors.structured import label_key
from labelcache._store import planner
from labelcache._store.contents import Contents
from labelcache._store.derived import DerivedColumn
from labelcache._store.reverse import NO_NAMESPACE, Subject
from labelcache._store.scope import Scope

_SMALL = 256  # the most objects in an answer, and characters in a selector, that are worth remembering
_MAX_ANSWERS = 512
_has_separator = re.compile(r"[\s,/*]").search

Namespaces: TypeAlias = str | Iterable[str] | None


class Request(Protocol):
    def terms(self, contents: Contents) -> Terms:
        """Requirements that every object in the answer meets, and so the namespaces that it depends on."""


class Query(Struct, frozen=True, gc=False):
    """The arguments that most reads take, all ANDed."""

    selector: SelectorLike = ""
    namespace: Namespaces = None
    fields: Fields = None
    owner: Any = None

    def terms(self, contents: Contents) -> Terms:
        terms = terms_of(self.selector)
        if not isinstance(self.selector, str):
            contents.scope.check_terms(terms)
        extra: Term = ()
        if self.namespace is not None and self.namespace != "":
            extra = self._in_namespaces(contents)
        if self.fields is not None:
            extra += _with_fields(contents, self.fields)
        if self.owner is not None:
            extra += _owned_by(contents.scope, self.owner)
        if extra:
            terms = tuple([term + extra for term in terms])
        if not isinstance(self.selector, str):
            for term in terms:
                if UNPLACED in term:
                    return _placed_in(contents, terms)
        return terms

    def _in_namespaces(self, contents: Contents) -> Term:
        given = self.namespace
        if isinstance(given, str) and given in contents.index.namespaces.postings:
            return _in_namespace(contents.scope, given)
        is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
        names = tuple(given) if is_several else (given,)  # type: ignore[arg-type]
        if is_several:  # an iterator can be read only once, and a wait reads its query again and again
            structs.force_setattr(self, "namespace", names)
        for name in names:
            if not isinstance(name, str) or not name or _has_separator(name):
                raise ScopeError(f"namespace= takes a name or a list of names, and {quoted(name)} is not a name")
            contents.scope.check_namespace(name)
        return (one_of(NAMESPACE, names),)  # type: ignore[arg-type]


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
    any_namespace: bool

    def terms(self, contents: Contents) -> Terms:
        namespace = self.subject(contents.scope).namespace
        is_confined = contents.scope.namespaced and not self.any_namespace
        return (_in_namespace(contents.scope, namespace),) if namespace and is_confined else EVERYTHING

    def subject(self, scope: Scope) -> Subject:
        obj = self.obj
        if isinstance(obj, Resource) and obj.namespace:
            return Subject(obj.labels, obj.name, obj.namespace)
        if isinstance(obj, Resource):
            document, labels, name = obj, obj.labels, obj.name
        else:
            document = identity_of(obj)  # type: ignore[assignment]
            labels, name = document["metadata"].get("labels") or {}, document["metadata"].get("name", "")
            if not isinstance(labels, dict) or not all(isinstance(value, str) for value in labels.values()):
                raise ObjectError("metadata.labels must map strings to strings")
        namespace = namespace_of(document, kind_of(document))
        if namespace is None and scope.namespaces is not None and len(scope.namespaces) == 1:
            (namespace,) = scope.namespaces
        return Subject(labels, name, namespace)


class Owned(Struct, frozen=True, gc=False):
    """The argument of `owning`."""

    obj: Any

    def terms(self, contents: Contents) -> Terms:
        namespace, references = self.references(contents.scope)
        return () if not references else (_in_namespace(contents.scope, namespace),) if namespace else EVERYTHING

    def references(self, scope: Scope) -> tuple[str, list[Mapping[str, Any]]]:
        """Those that can be to the table's objects, and the namespace that they count in."""
        if isinstance(self.obj, Resource):
            namespace, references = self.obj.namespace or "", self.obj.field("metadata.ownerReferences")
        else:
            metadata = identity_of(self.obj)["metadata"]
            namespace, references = metadata.get("namespace") or "", metadata.get("ownerReferences")
        if not isinstance(references or [], list) or not all(isinstance(each, dict) for each in references or ()):
            raise ObjectError("metadata.ownerReferences must be a list of references")
        references = [each for each in references or () if scope.kind in (None, each.get("kind"))]
        if scope.namespaced and not namespace:  # an object in no namespace cannot have an owner in one
            if references and not isinstance(self.obj, Resource):
                raise ScopeError("the object has no namespace, and an owner counts only within its own")
            return "", []
        return "" if scope.namespaced is False else namespace, references


class Compiled(Struct, frozen=True, gc=False):
    """A request whose requirements are known already."""

    known: Terms

    def terms(self, contents: Contents) -> Terms:
        return self.known


def _in_namespace(scope: Scope, namespace: str) -> Term:
    scope.check_namespace(namespace)
    return (Requirement(NAMESPACE, frozenset((namespace,))),)


def _placed_in(contents: Contents, terms: Terms) -> Terms:
    """The selector of a manifest with no namespace can be used wherever `get` would take a bare name."""
    scope = contents.scope
    if scope.namespaced is None and not any(contents.index.namespaces.postings):
        nowhere = one_of(NAMESPACE, [""])  # so that a view does not take in objects that come later with a namespace
        return tuple(tuple(nowhere if each == UNPLACED else each for each in term) for term in terms)
    return placed(terms, is_settled=scope.namespaced is False or len(scope.namespaces or ()) == 1)


def _with_fields(contents: Contents, fields: Fields) -> Term:
    clauses = parse_fields(fields)
    term = tuple([one_of(_field_key(contents, name), values, negated) for name, values, negated in clauses])
    if contents.scope.namespaces:
        contents.scope.check_terms((term,))
    return term


def _field_key(contents: Contents, name: str) -> Key:
    scope = contents.scope
    if name in contents.derived.custom:
        return contents.derived.custom[name].key
    if name in scope.fields:
        return scope.fields[name]
    raise SelectorError(
        f"there is no field {quoted(name)} in {scope.resource}; "
        f"the fields are {', '.join(sorted({*scope.fields, *contents.derived.custom}))}. add_index() adds others"
    )


def _owned_by(scope: Scope, owner: Any) -> Term:
    if isinstance(owner, str):
        if "/" in owner:
            raise SelectorError(f"{quoted(owner)} is a key, not a uid; pass the owner itself, as owner=owners.get(key)")
        uid, namespace = owner, None
    elif isinstance(owner, Resource):
        uid, namespace = owner.uid, owner.namespace
    else:
        metadata = identity_of(owner)["metadata"]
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
        or not (query.namespace is None or isinstance(query.namespace, str))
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
    return len(contents.index.rows)


def explain(contents: Contents, query: Query) -> planner.Plan:
    return planner.explain(contents, query.terms(contents))


def count_by(written: str, contents: Contents, query: Query) -> dict[str, int]:
    key: Key = Counted(written) if _is_path(written) else label_key(written)
    if isinstance(key, str) and "." in key and key in contents.scope.fields:  # involvedObject.kind
        key = Counted(key)
    rows = select(contents, query)
    column = contents.column(key)
    if column is None:
        return {}
    if isinstance(column, DerivedColumn):
        contents.fill(key, rows)
        column.failures.check(rows)
    rows = rows & column.present
    if len(rows) >= 4 * len(column.postings):
        return dict(sorted(each for each in column.counts_among(rows) if each[1]))
    if isinstance(key, str):
        objects = contents.objects
        values = [objects[row].labels[key] for row in rows]
    else:
        values = [value for row in rows for value in contents.values(row, key)]
    return dict(sorted(Counter(values).items()))


def _is_path(written: object) -> bool:
    """`status.example.com/ready` is a label's key. kubectl's `.type` and `{.type}` never are."""
    if not isinstance(written, str) or not written.startswith(("metadata.", "spec.", "status.", ".", "{", "$.")):
        return False
    return "/" not in written or not is_label_key(written)


def get(contents: Contents, request: ByName) -> Resource | None:
    key = request.key(contents.scope)
    found = contents.get(key)
    if found is None and "/" not in key and (contents.scope.namespaced or any(contents.index.namespaces.postings)):
        raise ScopeError(f"{quoted(key)} could be in any namespace; pass namespace=, or a namespace/name key")
    return found


def selecting(contents: Contents, request: Selected) -> list[Resource]:
    scope = contents.scope
    subject = request.subject(scope)
    if scope.namespaced and not request.any_namespace:
        if subject.namespace:
            scope.check_namespace(subject.namespace)
        elif request.path is None or subject.namespace is None:
            raise ScopeError(NO_NAMESPACE)
    index = contents.selectors(request.path, request.any_namespace)
    return contents.sorted(index.selecting(subject, contents.objects))


def owning(contents: Contents, request: Owned) -> list[Resource]:
    namespace, references = request.references(contents.scope)
    if references and namespace:
        contents.scope.check_namespace(namespace)
    owners: dict[str, Resource] = {}
    for reference in references:
        for key in (f"{namespace}/{reference.get('name')}", str(reference.get("name"))):
            if owner := contents.get(key):
                # A manifest in a Store has no uid.
                is_meant = owner.uid == reference.get("uid") if owner.uid else owner.kind in ("", reference.get("kind"))
                owners |= {key: owner} if is_meant else {}
    return [owners[key] for key in sorted(owners)]
