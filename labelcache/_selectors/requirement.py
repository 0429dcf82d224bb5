"""What every spelling of a selector comes down to: alternatives, each a tuple of requirements that must all hold."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from msgspec import Struct

from labelcache._errors import ScopeError, SelectorError, quoted
from labelcache._selectors.glob import Globs
from labelcache._selectors.labels import is_label_value

MAX_VALUES = 50_000

_is_integer = re.compile(r"[+-]?0*[0-9]{1,19}").fullmatch


class Field(Struct, frozen=True, gc=False, cache_hash=True):
    """A key whose values are at a path in the object, else at `fallback`, else `default`."""

    path: str
    default: str | None = None
    fallback: str | None = None

    def __str__(self) -> str:
        return f"@{self.path}"


class Counted(Field, frozen=True, gc=False, cache_hash=True):
    """A path that was given to `count_by`."""


class Custom(Struct, frozen=True, gc=False):
    """A key whose values come from an index that the user added. `serial` tells it from others that had its name."""

    name: str
    serial: int

    def __str__(self) -> str:
        return f"@{self.name}"


class Joint(Struct, frozen=True, gc=False, cache_hash=True):
    """A key whose value is those of other keys, joined. It exists if any of them does."""

    keys: tuple[Key, ...]
    separator: str

    def join(self, lookup: Lookup) -> tuple[str, ...]:
        parts = [lookup(key) for key in self.keys]
        return (self.separator.join("".join(part) for part in parts),) if any(parts) else ()

    def __str__(self) -> str:
        return f"@join({self.separator!r}, {', '.join(map(str, self.keys))})"


Key: TypeAlias = "str | Field | Custom | Joint"  # a plain string is a label's key

NAME = Field("metadata.name")
NAMESPACE = Field("metadata.namespace", "")
UID = Field("metadata.uid")
OWNER = Field("metadata.ownerReferences[*].uid")


class Range(Struct, frozen=True, gc=False):
    """The integers strictly above or below a bound."""

    operator: str
    bound: int

    def __contains__(self, value: str) -> bool:
        number = as_int64(value)
        return number is not None and (number > self.bound if self.operator == ">" else number < self.bound)


class Requirement(Struct, frozen=True, gc=False):
    """`key` has a value that is in `values`, or any value if that is None. `negated` turns it into the opposite."""

    key: Key
    values: frozenset[str] | Range | Globs | None = None
    negated: bool = False

    def holds(self, actual: Collection[str]) -> bool:
        """Whether an object with these values for the key meets the requirement."""
        for value in actual:
            if self.values is None or value in self.values:
                return not self.negated
        return self.negated

    def __str__(self) -> str:
        key, values, bang = self.key, self.values, "!" * self.negated
        if values is None:
            return f"{bang}{key}"
        if isinstance(values, Range):
            return f"{key}{values.operator}{values.bound}"
        if isinstance(values, Globs):
            return f"{key} {bang}~ ({','.join(map(repr, sorted(values.patterns)))})"
        words = [value if is_label_value(value) else repr(value) for value in sorted(values)]
        if len(words) == 1:
            return f"{key}{bang}={words[0]}"
        return f"{key} {'notin' if self.negated else 'in'} ({','.join(words) if words else '<no value>'})"


# In the selector of a manifest that has no namespace. A query settles which one that is, or refuses.
UNPLACED = Requirement(Field("metadata.namespace", "?"), frozenset("?"))
UNPLACED_ADVICE = (
    "the selector is from an object with no namespace, so it could be for any; "
    "pass one as namespace=, or pass any_namespace=True to Selector.of"
)

Term = tuple[Requirement, ...]
Terms = tuple[Term, ...]
EVERYTHING: Terms = ((),)
Lookup = Callable[[Key], Collection[str]]  # an object's values for a key that is not a label


def term_holds(term: Term, labels: Mapping[str, str], lookup: Lookup) -> bool:
    for requirement in term:
        key = requirement.key
        if not requirement.holds(((labels[key],) if key in labels else ()) if type(key) is str else lookup(key)):
            return False
    return True


def keys_beyond_labels(terms: Terms) -> set[Key]:
    return {each.key for term in terms for each in term if not isinstance(each.key, str)}


def placed(terms: Terms, *, is_settled: bool = False) -> Terms:
    """Without `UNPLACED`. Unless the namespace `is_settled` already, a term that has it must name just one."""
    for term in () if is_settled else terms:
        if UNPLACED in term:
            tests = [each.values for each in term if each.key == NAMESPACE and not each.negated]
            if not any(isinstance(names, frozenset) and len(names - {""}) <= 1 for names in tests):
                raise ScopeError(UNPLACED_ADVICE)
    return tuple(tuple(each for each in term if each != UNPLACED) for term in terms)


def namespaces_within(terms: Terms, candidates: Collection[str]) -> set[str]:
    """Those of the candidates in which an object could match."""
    found: set[str] = set()
    for tests in {tuple(each for each in term if each.key == NAMESPACE) for term in terms}:
        named = [each.values for each in tests if isinstance(each.values, frozenset) and not each.negated]
        for namespace in named[0] if named else candidates:
            if namespace in candidates and namespace not in found and all(each.holds((namespace,)) for each in tests):
                found.add(namespace)
    return found


def one_of(key: Key, values: Collection[str], negated: bool = False) -> Requirement:
    if len(values) > MAX_VALUES:
        raise SelectorError(f"{quoted(str(key))} has {len(values):,} values; the limit is {MAX_VALUES:,}")
    return Requirement(key, frozenset(values), negated)


def as_int64(text: str) -> int | None:
    if len(text) > 63 or not _is_integer(text):
        return None
    number = int(text)
    return number if -(2**63) <= number < 2**63 else None
