"""What can be told from resourceVersions."""

from __future__ import annotations


def is_number(version: str) -> bool:
    """Any other version is opaque. That includes "0", which in a request means "any"."""
    return len(version) <= 20 and version.isascii() and version.isdigit() and version[0] != "0"


def precedes(first: str, second: str) -> bool | None:
    """Whether one version is older than another; None where they are opaque."""
    if is_number(first) and is_number(second):
        return (len(first), first) < (len(second), second)
    return False if first == second else None


def has_reached(version: str, target: str) -> bool:
    return bool(target) and precedes(version, target) is False


def distance(first: str, second: str) -> int:
    """How many writes to the server lie between two versions; 0 where they are opaque."""
    return int(second) - int(first) if precedes(first, second) else 0


def after_change(version: str, changed: str) -> str:
    """Where to resume a stream that was at `version`, once it has given an object at `changed`."""
    return version if changed == "0" or precedes(changed, version) else changed


def after_bookmark(version: str, bookmark: str) -> str:
    """A bookmark only saves work, so it is taken only if it is clearly ahead."""
    return bookmark if precedes(version, bookmark) else version
