"""Background tasks that end together."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any


class Tasks:
    """Unlike in a TaskGroup, a task that fails leaves the others alone. A parent also holds its children's tasks."""

    def __init__(self, parent: Tasks | None = None) -> None:
        self._parent = parent
        self._running: set[asyncio.Task[None]] = set()
        self.cancelled = False

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # Not create_task, which may be eager: the task would then start before its owner is set up.
        task = self._parent.spawn(job) if self._parent else asyncio.Task(job, name="labelcache")
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def cancel(self) -> None:
        self.cancelled = True
        for task in self._running:
            task.cancel()

    async def join(self) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)


class Meanwhile:
    """One job at a time, beside the task that starts it. That task must end it, by `finish` or by `cancel`."""

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None

    def start(self, job: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.Task(job, name="labelcache")

    async def finish(self) -> BaseException | None:
        """Returns what the job raised. Ctrl-C, say, has been raised from the event loop, and must not be again."""
        if self._task is None:
            return None
        await asyncio.wait([self._task])
        task, self._task = self._task, None
        return asyncio.CancelledError() if task.cancelled() else task.exception()

    async def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        await self.finish()
