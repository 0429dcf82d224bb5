"""A reader's objects as a mapping."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView

from labelcache._objects.resource import Resource


class ByKey(Mapping[str, Resource]):
    """Each use is a read of its own. A loop goes through the objects as they were when it began."""

    def __init__(
        self, get: Callable[[str], Resource | None], every: Callable[[], list[Resource]], count: Callable[[], int]
    ) -> None:
        self._get = get
        self._every = every
        self._count = count

    def __getitem__(self, key: str) -> Resource:
        found = self._get(key) if isinstance(key, str) else None
        if found is None:
            raise KeyError(key)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return self._count()

    def values(self) -> ValuesView[Resource]:
        return self.copy().values()

    def items(self) -> ItemsView[str, Resource]:
        return self.copy().items()

    def copy(self) -> dict[str, Resource]:
        return {each.key: each for each in self._every()}

    def __repr__(self) -> str:
        return f"<objects by key of {getattr(self._get, '__self__', None)!r}>"
