"""From a stream of events to a queue's keys."""

from __future__ import annotations

import asyncio
import inspect
import logging
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from labelcache._backoff import Backoff
from labelcache._clock import now
from labelcache._errors import LabelCacheError, StaleError, quoted
from labelcache._objects.resource import Resource
from labelcache._runtime.inbox import Inbox
from labelcache._runtime.unread import Event

Keys = Callable[[Resource], Any]
When = Callable[[Event], object]

_LONGEST_TURN = 0.005
_LONGEST_RETRY = 5
_MOST_WAITING = 100_000  # objects. Past that, their events stay in the stream, which has a limit of its own
_STATES_KEPT = 16  # of each object that is waiting: its first, and its latest

log = logging.getLogger("labelcache")


def generation_changed(event: Event) -> bool:
    """False only for a modification that leaves the generation alone, such as one of the status. For `when=`.

    Kinds that have no generation, such as Secrets, always pass.
    """
    if event.type != "modified" or event.old is None:
        return True
    generation = event.object.field("metadata.generation")
    return generation is None or generation != event.old.field("metadata.generation")


class Feed:
    """Nothing that `keys`, `when` or the stream raises ends it, and no event is dropped for that."""

    def __init__(self, inbox: Inbox, keys: Keys | None, when: When | None, add: Callable[[Any], None]) -> None:
        if inspect.iscoroutinefunction(keys) or inspect.iscoroutinefunction(when):
            raise TypeError("keys and when must be plain functions, not coroutine functions")
        if not all(each is None or callable(each) for each in (keys, when)):
            raise TypeError("keys and when must be functions")
        self._inbox = inbox
        self._keys = keys
        self._when = when
        self._add = add
        self._waiting: dict[str, list[Resource]] = {}  # the states that `keys` raised for
        self._backoff = Backoff(_LONGEST_RETRY)
        self._retry_at = math.inf
        self._trouble = ""  # what was last logged, so that an outage is told once
        self._has_stopped = False
        try:
            self._open()
        except StaleError:  # which may pass
            if inbox.closed:
                raise

    @property
    def is_level(self) -> bool:
        """Whether every event so far has given its keys, or waits to be tried again."""
        return bool(self._trouble) or not self._inbox.has_unread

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
                self._report(f"its stream failed: {error}")
                on_level()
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
                        self._try(state)
            if now() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = now() + _LONGEST_TURN
        if not self._waiting:
            self._trouble = ""
            self._backoff.reset()

    def _is_wanted(self, event: Event) -> bool:
        try:
            return self._when is None or bool(self._when(event))
        except Exception as error:  # a reconcile too many does no harm
            log.error("%r: when() failed on %s", self._inbox, quoted(event.object.key, 320), exc_info=error)
            return True

    def _try(self, state: Resource, *, is_retry: bool = False) -> None:
        try:
            for key in _keys_in(self._keys(state) if self._keys else state):
                self._add(key)
        except Exception as error:
            if isinstance(error, StaleError):
                self._report(f"keys() cannot be answered yet, and will be tried again: {error}")
            elif not is_retry and state.key not in self._waiting:
                message = "%r: keys() failed on %s, and will be tried again"
                log.error(message, self._inbox, quoted(state.key, 320), exc_info=error)
            states = self._waiting.setdefault(state.key, [])
            if not states or states[-1] is not state:
                states.append(state)
                del states[1 : max(1, len(states) - _STATES_KEPT + 1)]
            if self._retry_at == math.inf:
                self._retry_at = now() + self._backoff.delay()

    async def _retry(self) -> None:
        for number, key in enumerate(list(self._waiting), 1):
            for state in self._waiting.pop(key):
                self._try(state, is_retry=True)
            if number % 100 == 0:
                await asyncio.sleep(0)
        self._retry_at = now() + self._backoff.delay() if self._waiting else math.inf

    def _report(self, trouble: str) -> None:
        if not self._trouble:
            log.warning("%r: %s", self._inbox, trouble)
        self._trouble = trouble


def _keys_in(given: Any) -> Iterable[Hashable]:
    """A tuple is one key, such as `(namespace, name)`, unless it holds objects."""
    is_one = isinstance(given, str | bytes | Resource) or not isinstance(given, Iterable)
    if isinstance(given, tuple):
        is_one = bool(given) and not any(isinstance(each, Resource) for each in given)
    several = (given,) if is_one else given
    return [each.key if isinstance(each, Resource) else each for each in several if each is not None]
