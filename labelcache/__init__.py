"""A label-indexed Kubernetes informer."""

from importlib import import_module
from typing import TYPE_CHECKING

from labelcache.errors import (
    LabelCacheError,
    ObjectError,
    ScopeError,
    SelectorError,
    StaleError,
    SyncError,
    WaitTimeout,
)
from labelcache.objects.resource import Resource
from labelcache.quantity import parse_quantity
from labelcache.selectors.labels import label_value
from labelcache.selectors.selector import Selector
from labelcache.store.planner import Plan, Step
from labelcache.store.store import Store
from labelcache.store.view import View

# These load on first use, so that Store and Selector do without importing kubernetes_asyncio.
_LAZY = {
    "Cache": "runtime.cache",
    "Event": "runtime.events",
    "EventStream": "runtime.events",
    "Informer": "runtime.informer",
    "WorkQueue": "workqueue",
}

if TYPE_CHECKING:
    from labelcache.runtime.cache import Cache
    from labelcache.runtime.events import Event, EventStream
    from labelcache.runtime.informer import Informer
    from labelcache.workqueue import WorkQueue
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'labelcache' has no attribute {name!r}")
        return getattr(import_module(f"labelcache.{_LAZY[name]}"), name)


__all__ = [
    "Cache",
    "Event",
    "EventStream",
    "Informer",
    "LabelCacheError",
    "ObjectError",
    "Plan",
    "Resource",
    "ScopeError",
    "Selector",
    "SelectorError",
    "StaleError",
    "Step",
    "Store",
    "SyncError",
    "View",
    "WaitTimeout",
    "WorkQueue",
    "label_value",
    "parse_quantity",
]
