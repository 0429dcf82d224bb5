"""What a reflector writes to."""

from __future__ import annotations

import asyncio
from typing import NamedTuple, Protocol

from labelcache._kube.resource_type import ResourceType
from labelcache._kube.sync_state import Progress
from labelcache._metrics import Metrics
from labelcache._objects.resource import Resource, Update


class ListForm(NamedTuple):
    """What the server's lists of a resource look like."""

    kind: str = ""
    is_custom: bool = False


class Staging(Protocol):
    """Compares a list with what the sink holds."""

    def add(self, resources: list[Resource]) -> None: ...

    def find_some_deletions(self) -> bool: ...

    def differences(self) -> list[Update]: ...


class Sink(Protocol):
    """`namespace` tells a sink's reflectors apart."""

    metrics: Metrics
    list_turns: asyncio.Semaphore
    large_page_turn: asyncio.Lock

    def stage(self, namespace: str | None) -> Staging: ...

    def any_object(self, namespace: str | None) -> Resource | None: ...

    def apply(self, updates: list[Update], after_version: str = "") -> bool:
        """Reads show them at once. Returns whether there is work left for another call."""

    def describe(self, resource: ResourceType, form: ListForm) -> None:
        """How the resource was served in the latest list."""

    def publish(self, namespace: str | None, progress: Progress) -> None: ...


async def apply_in_slices(sink: Sink, updates: list[Update]) -> None:
    """With no updates, it finishes the work that others have left."""
    while sink.apply(updates):
        updates = []
        await asyncio.sleep(0)
