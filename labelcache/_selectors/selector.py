"""The public Selector."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, Protocol, TypeAlias

from labelcache._errors import ScopeError, SelectorError
from labelcache._objects.resource import Resource
from labelcache._selectors.expressions import parse_expressions
from labelcache._selectors.fields import values_of
from labelcache._selectors.kinds import node_selector_of, selector_of
from labelcache._selectors.parser import parse_labels
from labelcache._selectors.requirement import NAMESPACE, UNPLACED, UNPLACED_ADVICE, Joint, Key, Terms, term_holds
from labelcache._selectors.structured import parse_structure

MAX_ALTERNATIVES = 10_000

_WORTH_REMEMBERING = 512  # characters; longer selectors would make the memo large
_parse_remembering = lru_cache(maxsize=1024)(parse_labels)


class _Model(Protocol):
    def to_dict(self) -> Any: ...


class Selector:
    """An immutable, hashable description of a set of objects.

    >>> Selector.parse("app=web") & {"tier": "db"}
    Selector('app=web,tier=db')
    """

    __slots__ = ("_terms",)

    def __init__(self, selector: SelectorLike) -> None:
        self._terms = terms_of(selector)

    @classmethod
    def parse(cls, selector: SelectorLike) -> Selector:
        """From selector text, a mapping of labels, or a LabelSelector or node selector terms as data or models."""
        return cls(selector)

    @classmethod
    def of(cls, obj: Any, path: str | None = None, *, any_namespace: bool = False) -> Selector:
        """What a Service, workload, PodDisruptionBudget or NetworkPolicy selects; with `path`, any object.

        It stays within the object's namespace. With `any_namespace` it does not, and the read says where to look.
        """
        return cls._from(selector_of(obj, path, any_namespace=any_namespace))

    @classmethod
    def nodes_for(cls, pod: Any) -> Selector:
        """The nodes that a pod's nodeSelector and required node affinity allow. Taints are not considered."""
        return cls._from(node_selector_of(pod))

    @classmethod
    def from_expressions(cls, expressions: Sequence[Any]) -> Selector:
        """From NRI's resource-policy expressions.

        >>> Selector.from_expressions([{"key": "pod/name", "operator": "Matches", "values": ["web-*"]}])
        """
        return cls._from((parse_expressions(expressions),))

    @classmethod
    def everything(cls) -> Selector:
        """It selects every object."""
        return cls._from(((),))

    @classmethod
    def nothing(cls) -> Selector:
        """It selects no object."""
        return cls._from(())

    @classmethod
    def _from(cls, terms: Terms) -> Selector:
        _check_alternatives(len(terms))
        selector = object.__new__(cls)
        selector._terms = terms
        return selector

    def matches(self, labels: Mapping[str, str] | Resource | None, *, namespace: str | None = None) -> bool:
        """Whether an object with these labels, in this namespace, is selected. A Resource supplies both."""
        if isinstance(labels, Resource):
            resource = labels

            def values(key: Key) -> Collection[str]:
                if key != UNPLACED.key:
                    return values_of(key, resource)
                if resource.namespace and not namespace:
                    raise ScopeError(UNPLACED_ADVICE)
                return ("?",) if (resource.namespace or namespace) == namespace else ()

            return any(term_holds(term, resource.labels, values) for term in self._terms)

        known = {} if labels is None else labels
        if not isinstance(known, Mapping) or not all(map(isinstance, known.values(), repeat(str))):
            raise SelectorError("matches() takes an object's labels, whose values are strings, or a Resource")

        def lookup(key: Key) -> Collection[str]:
            if isinstance(key, str):
                return (known[key],) if key in known else ()
            if isinstance(key, Joint):
                return key.join(lookup)
            if key == UNPLACED.key:
                return ("?",)
            if key != NAMESPACE:
                raise SelectorError(f"this selector tests {key}, which is not a label; pass the Resource itself")
            if namespace is None and not self._admits_no_namespace():
                raise SelectorError("this selector depends on the namespace; pass namespace= too")
            return (namespace or "",)

        return any(term_holds(term, known, lookup) for term in self._terms)

    def _admits_no_namespace(self) -> bool:
        """As one from `of(obj, path)` does, since it may be meant for nodes."""
        tests = [each for term in self._terms for each in term if each.key == NAMESPACE]
        return bool(tests) and all(not each.negated and each.holds(("",)) for each in tests)

    def __and__(self, other: SelectorLike) -> Selector:
        theirs = terms_of(other)
        _check_alternatives(len(self._terms) * len(theirs))
        return self._from(tuple(tuple(dict.fromkeys(left + right)) for left in self._terms for right in theirs))

    def __or__(self, other: SelectorLike) -> Selector:
        terms = self._terms + terms_of(other)
        return self._from(((),) if () in terms else terms)

    def __rand__(self, other: SelectorLike) -> Selector:
        return Selector(other) & self

    def __ror__(self, other: SelectorLike) -> Selector:
        return Selector(other) | self

    def __eq__(self, other: object) -> bool:
        return self._canonical() == other._canonical() if isinstance(other, Selector) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._canonical())

    def _canonical(self) -> frozenset[object]:
        return frozenset(map(frozenset, self._terms))

    def __str__(self) -> str:
        """The server's syntax. What that cannot say comes out as text that it refuses, never as a wider selector."""
        texts = sorted({",".join(sorted(set(map(str, term)))) for term in self._terms})
        return texts[0] if len(texts) == 1 else " | ".join(f"({text})" for text in texts) or "<nothing>"

    def __repr__(self) -> str:
        return f"Selector({str(self)!r})"


SelectorLike: TypeAlias = Selector | str | Mapping[str, Any] | Sequence[Any] | _Model
"""What counts as a selector: text, a mapping of labels, or a LabelSelector or node selector terms."""


def selector_from(terms: Terms) -> Selector:
    return Selector._from(terms)


def terms_of(selector: SelectorLike) -> Terms:
    if isinstance(selector, str):
        return ((_parse_remembering if len(selector) <= _WORTH_REMEMBERING else parse_labels)(selector),)
    if isinstance(selector, Selector):
        return selector._terms
    if selector is None or (isinstance(selector, Mapping) and not selector):
        raise SelectorError(
            f"{'None' if selector is None else '{}'} selects nothing in some objects and everything in others; "
            'use Selector.of(the_object), or "" for everything'
        )
    if isinstance(selector, Resource) or hasattr(selector, "metadata"):
        raise SelectorError("an object is not a selector; use Selector.of(the_object)")
    return parse_structure(selector)


def _check_alternatives(count: int) -> None:
    if count > MAX_ALTERNATIVES:
        raise SelectorError(f"the selector has {count:,} alternatives; the limit is {MAX_ALTERNATIVES:,}")
