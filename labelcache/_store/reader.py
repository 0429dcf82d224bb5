"""The reads that Store and Informer share."""

from __future__ import annotations

import builtins
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

from labelcache._objects.resource import Resource
from labelcache._selectors.fields import Fields
from labelcache._selectors.selector import SelectorLike
from labelcache._store import query
from labelcache._store.access import Access
from labelcache._store.by_key import ByKey
from labelcache._store.derived import Extractor
from labelcache._store.planner import Plan
from labelcache._store.query import ByName, Compiled, Namespaces, Owned, Query, Selected
from labelcache._store.typed import Typed
from labelcache._store.view import View

T = TypeVar("T")


class Reader:
    """The reads that `Store` and `Informer` share. Use it to annotate code that takes either.

    Reads do no I/O, are safe from any thread, and never see half of an update.
    """

    def __init__(self, access: Access) -> None:
        self._access = access
        self._read = access.read

    def list(
        self, selector: SelectorLike = "", *, namespace: Namespaces = None, fields: Fields = None, owner: Any = None
    ) -> builtins.list[Resource]:
        """The matching objects, in the server's order. The cost follows the smallest posting, not the cache.

        >>> pods.list("app=web,tier in (a,b),!canary", namespace="prod")
        """
        return self._read("list", query.list_objects, Query(selector, namespace, fields, owner), len)

    def count(
        self, selector: SelectorLike = "", *, namespace: Namespaces = None, fields: Fields = None, owner: Any = None
    ) -> int:
        """How many objects match, without fetching them."""
        return self._read("count", query.count, Query(selector, namespace, fields, owner), int)

    def count_by(
        self,
        label_key: str,
        selector: SelectorLike = "",
        *,
        namespace: Namespaces = None,
        fields: Fields = None,
        owner: Any = None,
    ) -> dict[str, int]:
        """How many matching objects have each value of a label, or at a path. Those with none are left out.

        >>> pods.count_by("app"), pods.count_by("status.phase")
        """
        return self._read(
            "count_by", partial(query.count_by, label_key), Query(selector, namespace, fields, owner), len
        )

    def explain(
        self, selector: SelectorLike = "", *, namespace: Namespaces = None, fields: Fields = None, owner: Any = None
    ) -> Plan:
        """Run the query, and report each step's posting size and the rows left after it."""
        return self._read("explain", query.explain, Query(selector, namespace, fields, owner), lambda plan: plan.rows)

    def get(self, name_or_key: str, *, namespace: str | None = None) -> Resource | None:
        """The object with this name, or this `namespace/name` key; None if there is none. O(1)."""
        return self._read("get", query.get, ByName(name_or_key, namespace), bool)

    def view(
        self,
        selector: SelectorLike = "",
        *,
        namespace: Namespaces = None,
        fields: Fields = None,
        owner: Any = None,
        sums: Mapping[str, str | Extractor] | None = None,
    ) -> View:
        """A standing query. `sums` names paths or functions that give quantities; `len` and `sum` are then O(1).

        >>> with pods.view("app=web", sums={"cpu": "spec.containers[*].resources.requests.cpu"}) as web:
        ...     print(len(web), web.sum("cpu"))
        """
        return View(self._access, Query(selector, namespace, fields, owner), sums or {})

    def typed(self, cls: type[T]) -> Typed[T]:
        """Reads that give a frozen Struct or dataclass, with only its fields decoded, and those only once.

        >>> slim = pods.typed(Pod)
        >>> addresses = [pod.status.pod_ip for pod in slim.list("app=web")]
        """
        return Typed(self._access, cls)

    def selecting(self, obj: Any, *, path: str | None = None, any_namespace: bool = False) -> builtins.list[Resource]:
        """The objects whose `Selector.of(each, path)` selects `obj`. The first call builds the index, in O(n).

        One whose selector is not valid selects nothing, and is logged.

        >>> services.selecting(pod)
        """
        return self._read("selecting", query.selecting, Selected(obj, path, bool(any_namespace)), len)

    def owning(self, obj: Any) -> builtins.list[Resource]:
        """The objects that `obj` names as its owners. It is the reverse of `owner=`.

        >>> deployments.owning(replica_set)
        """
        return self._read("owning", query.owning, Owned(obj), len)

    @property
    def by_key(self) -> Mapping[str, Resource]:
        """A live, read-only mapping from `namespace/name`, for code that is written around a dict."""
        return ByKey(self.get, self.list, self.__len__)

    def add_index(self, name: str, path_or_function: str | Extractor) -> None:
        """Index a path, or a function that gives a string, several or None. Query it as `fields={name: value}`. O(n).

        >>> pods.add_index("image", "spec.containers[*].image")
        """
        access = self._access
        self._read("add_index", lambda *_: access.table.add_index(name, path_or_function, access), Compiled(()), bool)

    def __len__(self) -> int:
        return self._read("len", query.count_all, Query(), int)

    def __bool__(self) -> bool:
        return True
