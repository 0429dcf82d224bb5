"""A label-indexed Kubernetes informer."""

from importlib import import_module
from typing import TYPE_CHECKING

from labelcache._errors import (
    LabelCacheError,
    ObjectError,
    ScopeError,
    SelectorError,
    StaleError,
    SyncError,
    WaitTimeout,
)
from labelcache._kube.resource_type import ResourceType
from labelcache._objects.resource import Resource
from labelcache._quantity import parse_quantity
from labelcache._selectors.labels import label_value
from labelcache._selectors.selector import Selector, SelectorLike
from labelcache._store.planner import Plan, Step
from labelcache._store.reader import Reader
from labelcache._store.store import Store
from labelcache._store.typed import Typed
from labelcache._store.view import View

__version__ = "0.1.0"

# These load on first use, so that Store and Selector do without importing kubernetes_asyncio.
_LAZY = {
    "Cache": "_runtime.cache",
    "Event": "_runtime.unread",
    "EventStream": "_runtime.events",
    "Informer": "_runtime.informer",
    "WorkQueue": "_workqueue",
    "generation_changed": "_feed",
}

if TYPE_CHECKING:
    from labelcache._feed import generation_changed
    from labelcache._runtime.cache import Cache
    from labelcache._runtime.events import EventStream
    from labelcache._runtime.informer import Informer
    from labelcache._runtime.unread import Event
    from labelcache._workqueue import WorkQueue
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'labelcache' has no attribute {name!r}")
        return getattr(import_module(f"labelcache.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]


__all__ = [
    "Cache",
    "Event",
    "EventStream",
    "Informer",
    "LabelCacheError",
    "ObjectError",
    "Plan",
    "Reader",
    "Resource",
    "ResourceType",
    "ScopeError",
    "Selector",
    "SelectorError",
    "SelectorLike",
    "StaleError",
    "Step",
    "Store",
    "SyncError",
    "Typed",
    "View",
    "WaitTimeout",
    "WorkQueue",
    "generation_changed",
    "label_value",
    "parse_quantity",
]
