"""Where an object keeps its sections.

A dict in each object would be simpler. But the garbage collector counts every dict that is made, and a million of them
bring on a full collection in the middle of a sync. So sections lie in slots, and objects of one shape share the dict.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

Places = dict[str, Callable[[Any], bytes]]  # by a section's name, what takes it from a Resource
Stamp = tuple[tuple[str, bytes], ...]  # sections that are set on every object, such as `kind`

SLOTS = ("_first", "_second", "_third", "_fourth", "_fifth")  # of a Resource. `_rest` has any others

all_slots = attrgetter("_places", *SLOTS, "_rest")
_rest_of = attrgetter("_rest")

_WORTH_SHARING = 64  # sections


class Layout(NamedTuple):
    places: Places
    stored: tuple[str, ...]  # the sections that go into the slots, in order


def layout_of(names: tuple[str, ...], stamp: Stamp, metadata_only: bool) -> Layout:
    return (_shared if len(names) < _WORTH_SHARING else _layout)(names, stamp, metadata_only)


def _layout(names: tuple[str, ...], stamp: Stamp, metadata_only: bool) -> Layout:
    places: Places = {name: partial(_stamped, text) for name, text in stamp}
    stored = ("metadata",) if metadata_only else tuple(name for name in names if name not in places)
    places.update(zip(stored, map(attrgetter, SLOTS), strict=False))
    places.update((name, partial(_among_the_rest, at)) for at, name in enumerate(stored[len(SLOTS) :]))
    return Layout(places, stored)


_shared = lru_cache(maxsize=1024)(_layout)


def _stamped(text: bytes, _: Any) -> bytes:
    return text


def _among_the_rest(at: int, resource: Any) -> bytes:
    return _rest_of(resource)[at]  # type: ignore[no-any-return]
