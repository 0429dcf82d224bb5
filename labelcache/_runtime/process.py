"""Notices a fork. The child has a copy of the cache, but not the tasks that keep it current."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

from labelcache._errors import StaleError

FORKED = (
    "this Cache was opened before a fork, and nothing keeps it current in the child; "
    "make a new one there, or use labelcache.blocking.Cache, which carries on by itself"
)


class ForkFlag:
    """Reads look at this, because asking for the process's id would be a third of their cost."""

    __slots__ = ("raised",)

    def __init__(self) -> None:
        self.raised = False


class Process:
    """The process in which a cache runs."""

    def __init__(self) -> None:
        self.fork_flag = ForkFlag()
        self.resume: Callable[[], None] | None = None  # carries on in a child, for a cache that can
        self._id: int | None = None

    @property
    def is_parent(self) -> bool:
        """Whether the cache runs in a process that this one was forked from."""
        return self._id is not None and self._id != os.getpid()

    def claim(self) -> None:
        """From now on the cache runs in this process."""
        if self._id is None and hasattr(os, "register_at_fork"):
            # A hook cannot be removed, so it holds nothing but the flag.
            os.register_at_fork(after_in_child=partial(setattr, self.fork_flag, "raised", True))
        self._id = os.getpid()
        self.fork_flag.raised = False

    def check(self) -> None:
        """Before any use of the cache."""
        if self.is_parent:
            if self.resume is None:
                raise StaleError(FORKED, reason="client_closed")
            self.resume()
