"""The reverse index: which of many selectors match one object."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Generic, TypeVar

from labelcache._selectors.requirement import Key, Lookup, Term, Terms, keys_beyond_labels, term_holds

T = TypeVar("T")

_Place = tuple[Key, str | None]  # a key, and one of its values or None for any


class Router(Generic[T]):
    """Files each alternative of a selector under one of its requirements, and confirms candidates in full.

    It picks the requirement whose buckets are emptiest, so that 10,000 selectors `env=prod,app=N` spread over `app`.
    A match then costs the object's labels plus the candidates, whatever the number of selectors.
    """

    def __init__(self) -> None:
        self.targets: dict[T, tuple[Terms, set[_Place]]] = {}
        self.keys: Counter[Key] = Counter()  # those other than labels that some selector tests
        self._by_label: dict[Key, dict[str | None, set[T]]] = {}
        self._by_other: dict[Key, dict[str | None, set[T]]] = {}
        self._always: set[T] = set()

    def add(self, target: T, terms: Terms) -> None:
        places: set[_Place] = set()
        for term in terms:
            best = self._best_places(term)
            if best is None:
                self._always.add(target)
            places.update(best or ())
        for key, value in places:
            self._buckets(key).setdefault(key, {}).setdefault(value, set()).add(target)
        self.targets[target] = terms, places
        self.keys.update(keys_beyond_labels(terms))

    def discard(self, target: T) -> None:
        terms, places = self.targets.pop(target, ((), ()))
        self._always.discard(target)
        for key, value in places:
            by_value = self._buckets(key)[key]
            by_value[value].remove(target)
            if not by_value[value]:
                del by_value[value]
            if not by_value:
                del self._buckets(key)[key]
        for key in keys_beyond_labels(terms):
            self.keys[key] -= 1
            if not self.keys[key]:
                del self.keys[key]

    def match(self, labels: Mapping[str, str], lookup: Lookup) -> Collection[T]:
        candidates = self._always.copy()
        for key in self._by_label.keys() & labels.keys():
            by_value = self._by_label[key]
            candidates.update(by_value.get(labels[key], ()), by_value.get(None, ()))  # type: ignore[index]
        for key, by_value in self._by_other.items():
            for value in lookup(key):
                candidates.update(by_value.get(value, ()), by_value.get(None, ()))
        matches = set()
        for target in candidates:
            for term in self.targets[target][0]:
                if term_holds(term, labels, lookup):
                    matches.add(target)
                    break
        return matches

    def _buckets(self, key: Key) -> dict[Key, dict[str | None, set[T]]]:
        return self._by_label if isinstance(key, str) else self._by_other

    def _best_places(self, term: Term) -> list[_Place] | None:
        positives = [each for each in term if not each.negated]
        choices: list[list[_Place]] = [
            [(each.key, value) for value in each.values] for each in positives if isinstance(each.values, frozenset)
        ]
        choices = choices or [[(each.key, None)] for each in positives]
        return min(choices, key=self._crowding) if choices else None

    def _crowding(self, places: list[_Place]) -> int:
        return sum(len(self._buckets(key).get(key, {}).get(value, ())) for key, value in places)
