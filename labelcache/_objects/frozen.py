"""Read-only dicts and lists. They are real subclasses, so `json.dumps` and `==` treat them as plain ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn


def refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("cached objects are read-only; call to_dict() on the object for a copy that you can change")


class FrozenDict(dict[str, Any]):
    """A dict that refuses changes. Copies of it are plain dicts."""

    __slots__ = ("__weakref__",)
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(dict.items(self)),)


class _NestedDict(FrozenDict):
    """Freezes each value as it is read, which costs far less than freezing a whole section."""

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        return freeze(dict.__getitem__(self, key))

    def get(self, key: str, default: Any = None) -> Any:
        return freeze(dict.__getitem__(self, key)) if key in self else default

    def values(self) -> Any:
        return {key: self[key] for key in self}.values()

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()


class Unreadable:
    """Stands in a `PartlyReadDict` for a member that cannot be decoded."""

    def __init__(self, error: Callable[[], Exception]) -> None:
        self.error = error

    def __eq__(self, _: object) -> bool:
        raise self.error()

    def __repr__(self) -> str:
        return "<cannot be decoded>"


class PartlyReadDict(_NestedDict):
    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        if type(value := super().__getitem__(key)) is Unreadable:
            raise value.error()
        return value

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:  # so that dict(self) goes through __getitem__
        return dict.__iter__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _NestedList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse
    append = clear = extend = insert = pop = remove = reverse = sort = refuse

    def __getitem__(self, index: Any) -> Any:
        return freeze(list.__getitem__(self, index))

    def __iter__(self) -> Iterator[Any]:
        return map(freeze, list.__iter__(self))

    def __reversed__(self) -> Iterator[Any]:
        return map(freeze, list.__reversed__(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list.copy(self),)


def freeze(value: Any) -> Any:
    kind = type(value)
    return _NestedDict(value) if kind is dict else _NestedList(value) if kind is list else value
