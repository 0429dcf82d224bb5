"""The errors that labelcache raises, and how outside text gets into them safely."""

import inspect
import traceback
from itertools import pairwise


class LabelCacheError(Exception):
    """The base of every labelcache error."""


class SelectorError(LabelCacheError, ValueError):
    """A selector, field or path is not valid. `position` is the offending offset, where it was text."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


class ObjectError(LabelCacheError, ValueError):
    """An object is malformed, or an index or sum could not be computed for it."""


class _WithReason(Exception):
    def __init__(self, *arguments: object, reason: str = "internal") -> None:
        super().__init__(*arguments)
        self.reason = reason


class SyncError(_WithReason, LabelCacheError):
    """An informer could not be started. `reason` is one of the words that label `labelcache_errors_total`."""


class StaleError(_WithReason, LabelCacheError):
    """The cache cannot vouch for an answer: it may be too old, or it is closed. `reason` is as for `SyncError`."""


class ScopeError(LabelCacheError):
    """The question is about something that the informer does not watch."""


class WaitTimeout(LabelCacheError, TimeoutError):
    """A wait ran out of time."""


for _error in (LabelCacheError, *LabelCacheError.__subclasses__()):
    _error.__module__ = "labelcache"  # so that a traceback shows the name to import


def quoted(value: object, limit: int = 80) -> str:
    """Outside text, made safe for a message: bounded, with control characters escaped."""
    if not isinstance(value, str):
        return repr(value) if isinstance(value, bool | int | float | None) else f"a {type(value).__name__}"
    return repr(value) if len(value) <= limit else f"{value[:limit]!r}..."


def origin(error: BaseException) -> str:
    """An exception's type and place. Its text is left out, because it may quote an object."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"


def is_interruption(error: BaseException) -> bool:
    """Whether Ctrl-C or a signal handler raised this, as for a timeout, and not the code that was running at the time.

    A handler can be told from an ordinary call because it is passed a number and the frame that it interrupts.
    """
    if isinstance(error, KeyboardInterrupt):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, called in pairwise(frames):
        names, star, _, values = inspect.getargvalues(called)
        extra = values.get(star or "")
        arguments = [*map(values.get, names), *(extra if type(extra) is tuple else ())]
        if len(arguments) > 1 and any(argument is caller for argument in arguments):
            return True
    return False
