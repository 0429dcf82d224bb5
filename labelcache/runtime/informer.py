"""One caller's hold on a watch."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable

from labelcache.runtime.watch import Watch
from labelcache.store.reader import Lease, Reader


class Informer(Reader):
    """The cached objects of one resource. Get one from `Cache.informer`."""

    def __init__(self, watch: Watch, release: Callable[[Watch], Awaitable[None]], *, metered: bool) -> None:
        super().__init__(watch.table, watch.lease, watch.metrics if metered else None)
        self._watch = watch
        self._release = release

    async def close(self) -> None:
        """Give up this hold; reads then raise. The watch ends with its last informer."""
        if self._lease is self._watch.lease:
            self._lease = Lease(-math.inf, f"the informer for {self._watch.resource} is closed".__str__)
            await self._release(self._watch)

    def __repr__(self) -> str:
        return f"<Informer for {self._watch.resource}>"
