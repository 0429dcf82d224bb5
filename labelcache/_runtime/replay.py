"""Finds out which events a filtered watch still owes about writes that are outside its selectors."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from contextlib import aclosing

from labelcache._backoff import Backoff
from labelcache._clock import now
from labelcache._kube.faults import Fault
from labelcache._kube.reflector import Reflector
from labelcache._kube.versions import has_reached, precedes
from labelcache._objects.resource import Update, state_in
from labelcache._runtime.write import Followed
from labelcache._store.contents import Contents
from labelcache._store.table import Table
from labelcache._tasks import Tasks

LINGER = 2.0  # seconds without a question, after which it stops


class Replay:
    """A second watch, without the selectors, from where the first had got to. All who ask meanwhile share it.

    It covers one name at first. Only if it is asked about another does it widen, to the namespace and then to all.
    """

    def __init__(self, reflector: Reflector, table: Table, tasks: Tasks, answered: Callable[[], None]) -> None:
        self._reflector = reflector
        self._table = table
        self._tasks = tasks
        self._answered = answered
        self._task: asyncio.Task[None] | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._backoff = Backoff(ceiling=30, first=1)
        self._not_before = -math.inf
        self._namespace = self._name = self._since = ""
        self._questions: dict[str, list[Followed]] = {}  # by name
        self._forget()

    def ask(self, followed: Followed, since: str, long_ago: Callable[[], str]) -> None:
        """There may be no answer. `since` is a version from before the write, which the first watch has passed.

        If that is too far back, it starts again from `long_ago()`, so that it need not do so for the next as well.
        """
        write = followed.write
        if self._task is None or self._task.done():
            if now() < self._not_before:
                return
            self._namespace, self._name, self._since, self._questions = write.namespace, write.name, since, {}
            self._start()
        elif self._namespace not in ("", write.namespace) or self._name not in ("", write.name):
            scope = self._table.scope
            namespace = self._namespace if self._namespace == write.namespace else ""
            if scope.field_selector and not namespace and scope.namespaces is None:
                return  # as on a node: it would be every whole object in the cluster
            self._namespace, self._name = namespace, ""
            self._start()
        if write.removed_uid and precedes(since, self._since):
            if not self._has_begun:
                self._since = since
            elif (earlier := long_ago()) and has_reached(since, earlier):
                self._since = earlier
                self._start()
        if not self._answer(followed):
            self._questions.setdefault(write.name, []).append(followed)
        if self._linger:
            self._linger.cancel()
        self._linger = asyncio.get_running_loop().call_later(LINGER, self._stop)

    def _start(self) -> None:
        self._stop()
        self._task = self._tasks.spawn(self._run())

    def _stop(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None
        self._forget()

    def _forget(self) -> None:
        self._has_begun = False
        self._version = ""  # that it has got to
        self._inside: dict[str, bool] = {}  # by key
        self._owed: dict[str, str] = {}  # by key: the version of the last change that the first watch also gets
        self._deleted: dict[str, str] = {}  # keys, by uid

    async def _run(self) -> None:
        self._has_begun = True
        needs_no_body = not self._table.scope.field_selector
        history = self._reflector.history(self._namespace, self._name, self._since, metadata_only=needs_no_body)
        retry_after = 0.0
        try:
            async with aclosing(history):
                async for updates in history:
                    for update in updates:
                        self._take(update)
                    self._backoff.reset()
                    self._answered()
        except Fault as fault:
            retry_after = fault.retry_after
        self._not_before = now() + self._backoff.delay(retry_after)

    def _take(self, update: Update) -> None:
        state = state_in(update)
        was_inside = self._inside.get(state.key)
        if was_inside is None:
            was_inside = self._table.read(Contents.get, state.key) is not None
        self._inside[state.key] = update is state and self._table.scope.selects(state)
        if was_inside or self._inside[state.key]:
            self._owed[state.key] = state.resource_version
        if update is not state:
            self._deleted[state.uid] = state.key
        self._version = state.resource_version
        if questions := self._questions.pop(state.name, None):
            self._questions[state.name] = [each for each in questions if each.needs_asking and not self._answer(each)]

    def _answer(self, followed: Followed) -> bool:
        write = followed.write
        if write.removed_uid:
            key = self._deleted.get(write.removed_uid)
        else:
            key = write.key if has_reached(self._version, write.version) else None
        if key is not None:
            followed.needs_only(self._owed.get(key, self._since))
        return key is not None
