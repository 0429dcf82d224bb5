"""From a stream of events to a queue's keys."""

from __future__ import annotations

import asyncio
import inspect
import logging
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from labelcache._backoff import Backoff
from labelcache._clock import now
from labelcache._errors import LabelCacheError, ObjectError, StaleError, quoted
from labelcache._objects.resource import Resource
from labelcache._runtime.inbox import Inbox
from labelcache._runtime.unread import Event

Keys = Callable[[Resource], Any]
When = Callable[[Event], object]

_LONGEST_TURN = 0.005
_LONGEST_RETRY = 5
_MOST_WAITING = 100_000  # objects. Past that, their events stay in the stream, which has a limit of its own
_STATES_KEPT = 16  # of each object that is waiting: its first, and its latest
_TRIES_OF_A_BUG = 10
_NOT_YET = "keys() cannot be answered yet, and will be tried again"
_UNREADABLE = "its stream cannot be read"

log = logging.getLogger("labelcache")


def generation_changed(event: Event) -> bool:
    """False only for a modification that leaves the generation alone, such as one of the status. For `when=`.

    Kinds that have no generation, such as Secrets, always pass.
    """
    if event.type != "modified" or event.old is None:
        return True
    generation = event.object.field("metadata.generation")
    return generation is None or generation != event.old.field("metadata.generation")


@dataclass
class _Waiting:
    """An object that `keys` raised for."""

    states: list[Resource] = field(default_factory=list)
    bugs: int = 0  # failures that waiting is not known to cure
    is_logged: bool = False


class Feed:
    """Nothing that `keys`, `when` or the stream raises ends it."""

    def __init__(self, inbox: Inbox, keys: Keys | None, when: When | None, add: Callable[[Any], None]) -> None:
        if inspect.iscoroutinefunction(keys) or inspect.iscoroutinefunction(when):
            raise TypeError("keys and when must be plain functions, not coroutine functions")
        if not all(each is None or callable(each) for each in (keys, when)):
            raise TypeError("keys and when must be functions")
        self._inbox = inbox
        self._keys = keys
        self._when = when
        self._add = add
        self._waiting: dict[str, _Waiting] = {}
        self._backoff = Backoff(_LONGEST_RETRY)
        self._retry_at = math.inf
        self._troubles: set[str] = set()  # those that are going on, so that each is logged once
        self._has_stopped = False
        try:
            self._open()
        except StaleError:  # which may pass
            if inbox.closed:
                raise

    @property
    def is_level(self) -> bool:
        """Whether every event so far has given its keys, or waits to be tried again."""
        return not self._has_stopped and not self._inbox.has_unread

    async def run(self, on_level: Callable[[], None]) -> None:
        """Until the stream or its informer is closed."""
        if self._has_stopped:  # what happened since then is not known, so every member comes again
            self._inbox, self._has_stopped = self._inbox.again(initial=True), False
        while not self._inbox.closed:
            try:
                self._open()
                await self._take_all()
                on_level()
                if len(self._waiting) < _MOST_WAITING:
                    await self._inbox.wait(deadline=self._retry_at)
                else:
                    await asyncio.sleep(self._retry_at - now())
            except LabelCacheError as error:
                self._report(_UNREADABLE, error)
                if self._inbox.has_overflowed:
                    self._inbox.close()
                    self._inbox = self._inbox.again(initial=True)
                await asyncio.sleep(self._backoff.delay())
            if now() >= self._retry_at:
                await self._retry()

    def stop(self) -> None:
        self._has_stopped = self._has_stopped or not self._inbox.closed
        self._inbox.close()

    def _open(self) -> None:
        if self._inbox.is_new:
            self._inbox.open()

    async def _take_all(self) -> None:
        turn_ends = now() + _LONGEST_TURN
        while len(self._waiting) < _MOST_WAITING and (event := self._inbox.take_if_settled()):
            if self._is_wanted(event):
                for state in (event.old, event.object) if self._keys else (event.object,):
                    if state is not None:
                        self._try(state, self._waiting.get(state.key))
            if now() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = now() + _LONGEST_TURN
        self._troubles.discard(_UNREADABLE)
        if not self._waiting:
            self._backoff.reset()

    def _is_wanted(self, event: Event) -> bool:
        try:
            return self._when is None or bool(self._when(event))
        except Exception as error:  # a reconcile too many does no harm
            log.error("%r: when() failed on %s", self._inbox, quoted(event.object.key, 320), exc_info=error)
            return True

    def _try(self, state: Resource, waiting: _Waiting | None) -> Exception | None:
        try:
            for key in _keys_in(self._keys(state) if self._keys else state):
                self._add(key)
        except Exception as error:
            self._keep(state, waiting or _Waiting(), error)
            return error
        return None

    def _keep(self, state: Resource, waiting: _Waiting, error: Exception) -> None:
        if isinstance(error, StaleError):
            self._report(_NOT_YET, error)
        elif not waiting.is_logged:
            waiting.is_logged = True
            log.error("%r: keys() failed on %s", self._inbox, quoted(state.key, 320), exc_info=error)
        self._waiting[state.key] = waiting
        if not waiting.states or waiting.states[-1] is not state:
            waiting.states.append(state)
            del waiting.states[1 : max(1, len(waiting.states) - _STATES_KEPT + 1)]
        if self._retry_at == math.inf:
            self._retry_at = now() + self._backoff.delay()

    async def _retry(self) -> None:
        is_stale = False
        for number, key in enumerate(list(self._waiting), 1):
            waiting = self._waiting.pop(key)
            states, waiting.states = waiting.states, []
            errors = [error for state in states if (error := self._try(state, waiting)) is not None]
            is_stale = is_stale or any(isinstance(each, StaleError) for each in errors)
            waiting.bugs += bool(errors) and not any(isinstance(each, StaleError | ObjectError) for each in errors)
            if waiting.bugs >= _TRIES_OF_A_BUG:
                log.error("%r: keys() keeps failing on %s; it waits for its next event", self._inbox, quoted(key, 320))
                del self._waiting[key]
            if number % 100 == 0:
                await asyncio.sleep(0)
        if not is_stale:
            self._troubles.discard(_NOT_YET)
        self._retry_at = now() + self._backoff.delay() if self._waiting else math.inf

    def _report(self, trouble: str, error: Exception) -> None:
        if trouble not in self._troubles:
            self._troubles.add(trouble)
            log.warning("%r: %s: %s", self._inbox, trouble, error, exc_info=error.__cause__)


def _keys_in(given: Any) -> Iterable[Hashable]:
    """A tuple is one key, such as `(namespace, name)`, unless it holds objects."""
    is_one = isinstance(given, str | bytes | Resource) or not isinstance(given, Iterable)
    if isinstance(given, tuple):
        is_one = bool(given) and not any(isinstance(each, Resource) for each in given)
    several = (given,) if is_one else given
    return [each.key if isinstance(each, Resource) else each for each in several if each is not None]
