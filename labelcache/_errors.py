"""The errors that labelcache raises, and how outside text gets into them safely."""

import traceback


class LabelCacheError(Exception):
    """The base of every labelcache error."""


class SelectorError(LabelCacheError, ValueError):
    """A selector, field or path is not valid. `position` is the offending offset, where it was text."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


class ObjectError(LabelCacheError, ValueError):
    """An object is malformed, or an index or sum could not be computed for it."""


class SyncError(LabelCacheError):
    """An informer could not be started."""


class StaleError(LabelCacheError):
    """The cache cannot vouch for an answer: it is out of contact, or closed."""


class ScopeError(LabelCacheError):
    """The question is about something that the informer does not watch."""


class WaitTimeout(LabelCacheError, TimeoutError):
    """A wait ran out of time."""


def quoted(value: object, limit: int = 80) -> str:
    """Outside text, made safe for a message: bounded, with control characters escaped."""
    if not isinstance(value, str):
        return repr(value) if isinstance(value, bool | int | float | None) else f"a {type(value).__name__}"
    return repr(value) if len(value) <= limit else f"{value[:limit]!r}..."


def origin(error: BaseException) -> str:
    """An exception's type and place. Its text is left out, because it may quote an object."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
