"""How old each namespace of an informer may be, and so which questions it can vouch for."""

from __future__ import annotations

import math
from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from labelcache._clock import now
from labelcache._errors import StaleError
from labelcache._kube.faults import Fault
from labelcache._kube.resource_type import ResourceType, located
from labelcache._kube.sync_state import Progress
from labelcache._selectors.requirement import EVERYTHING, Terms, namespaces_within

Namespace = str | None  # what one reflector covers; None is all of them

_standing = attrgetter("as_of", "fault", "watched", "interrupted")


class Trouble(NamedTuple):
    reason: str
    text: str


class Freshness:
    """Reads compare `until` with the clock themselves, so no timer has to fire for a stale cache to say so."""

    def __init__(self, resource: ResourceType, namespaces: Collection[str] | None, max_staleness: float) -> None:
        self.until = -math.inf  # every namespace can be vouched for until then
        self.synced = False
        self.ended = ""  # why there will never be another answer
        self._resource = resource
        self._namespaces = namespaces
        self._max_staleness = max_staleness
        self._started = now()
        reflectors: Collection[Namespace] = sorted(namespaces) if namespaces else (None,)
        self._progress = dict.fromkeys(reflectors, Progress())

    def record(self, namespace: Namespace, progress: Progress) -> bool:
        """Returns whether more has changed than the version."""
        before, self._progress[namespace] = self._progress[namespace], progress
        if _standing(progress) == _standing(before):
            return False
        if progress.fault and progress.fault.reason == "client_closed":
            self.end(self.trouble(preferring={"client_closed"}).text)
        if not self.ended:
            until = self.deadline(EVERYTHING)
            self.synced = self.synced or (until > now() and all(each.watched for each in self._progress.values()))
            self.until = until if self.synced else -math.inf
        return True

    def end(self, why: str) -> None:
        self.ended, self.until = why, -math.inf

    def progress(self, namespace: Namespace) -> Progress:
        return self._progress[namespace]

    def has_listed(self, namespace: Namespace) -> bool:
        """Until then, every read that depends on it raises."""
        return self._progress[namespace].as_of > -math.inf

    def concerned(self, terms: Terms) -> Collection[Namespace]:
        """The reflectors that an answer depends on."""
        if self._namespaces is None or terms is EVERYTHING:
            return self._progress.keys() if terms else ()
        return namespaces_within(terms, self._namespaces)

    def deadline(self, terms: Terms) -> float:
        """Until when an answer can be given, unless more proof comes."""
        oldest = min((self._progress[each].as_of for each in self.concerned(terms)), default=math.inf)
        return oldest + self._max_staleness if oldest > -math.inf else oldest

    def check(self, terms: Terms) -> None:
        if self.ended:
            raise StaleError(self.ended, reason="client_closed")
        if now() > self.deadline(terms):
            reason, trouble = self.trouble(terms)
            raise StaleError(f"no proof of freshness for {self.age(terms):.0f} s of {trouble}", reason=reason)

    def age(self, terms: Terms = EVERYTHING) -> float:
        oldest = min(self._progress[each].as_of for each in self.concerned(terms))
        return now() - max(self._started, oldest)

    def faults(self) -> list[Fault]:
        return [each.fault for each in self._progress.values() if each.fault]

    def has_heard_since(self, moment: float) -> bool:
        """Whether each reflector has either proof from after a moment, or trouble that may last."""
        return all(each.as_of >= moment or each.alarmed for each in self._progress.values())

    def trouble(self, terms: Terms = EVERYTHING, *, preferring: Collection[str] = ()) -> Trouble:
        """The resource, the last cause, and the fix where one is known."""

        def worst_first(namespace: Namespace) -> tuple[bool, bool, float]:
            fault = self._progress[namespace].fault
            return not (fault and fault.reason in preferring), fault is None, self._progress[namespace].as_of

        namespace = min(self.concerned(terms), key=worst_first, default=next(iter(self._progress)))
        fault, resource = self._progress[namespace].fault, self._resource
        where = located(resource, namespace)
        if fault is None:
            cause = "no request has failed, but the server or this event loop is slow, or the machine slept"
            return Trouble("timeout", f"{where}: {cause}")
        if fault.reason != "forbidden":
            return Trouble(fault.reason, f"{where}: {fault}")
        return Trouble(
            fault.reason,
            f'{where}: {fault}; grant the verbs "list" and "watch" on the resource "{resource.plural}" '
            f'in the API group "{resource.group}" with {f"a Role in {namespace}" if namespace else "a ClusterRole"}',
        )
