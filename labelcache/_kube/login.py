"""The credentials that are in use now, and when they are renewed."""

from __future__ import annotations

import asyncio
import math
import time
from typing import Any

from labelcache._backoff import Backoff
from labelcache._clock import now
from labelcache._kube.credentials import Credentials, impersonation_in
from labelcache._kube.endpoint import Endpoint, address
from labelcache._kube.faults import Fault

_RENEWAL_PATIENCE = 60
_LONGEST_BACKOFF = 30


class Login:
    def __init__(self, credentials: Credentials, endpoint: Endpoint | None = None) -> None:
        self.credentials = credentials
        self.endpoint = endpoint
        self._loading: asyncio.Task[None] | None = None
        self._waiting = 0
        self._closed = False
        self._did_work = True  # the latest load gave credentials that had not expired yet
        self._failure: Fault | None = None  # of the latest load
        self._backoff = Backoff(_LONGEST_BACKOFF, first=1)
        self._renew_after = -math.inf

    @property
    def host(self) -> str:
        return address(self.endpoint.server) if self.endpoint else ""

    def for_child(self) -> Login:
        """The same, for another event loop."""
        return Login(self.credentials, self.endpoint)

    def is_for(self, client: Any) -> bool:
        """Whether an ApiClient talks to this server, and impersonates whom this does."""
        if address(client.configuration.host) != self.host:
            return False
        return impersonation_in(client.default_headers.items()) == impersonation_in(self.credentials.impersonation)

    @property
    def is_loading(self) -> bool:
        return self._loading is not None

    async def open(self) -> None:
        if self.endpoint is None:
            await self._join_load(for_expiry=False)
        self.credentials.check()

    async def close(self) -> None:
        self._closed = True
        if loading := self._loading:
            loading.cancel()
            await asyncio.wait([loading])

    async def renew_if_expired(self) -> None:
        """Some gateways answer an expired token with a 403 or a redirect, so a 401 cannot be waited for."""
        if self.endpoint and time.time() >= self.endpoint.expires:
            if self._did_work:
                await self._join_load(for_expiry=True)
            else:
                await self.renew(self.endpoint)

    async def renew(self, refused: Endpoint | None) -> bool:
        """Returns whether there are other credentials to try. Renewals that do not help come ever further apart."""
        if self.endpoint is refused and (self._loading or now() >= self._renew_after):
            await self._join_load(for_expiry=False)
        elif self.endpoint is refused and self._failure:
            raise _copy_of(self._failure)
        return self.endpoint is not refused

    async def _join_load(self, *, for_expiry: bool) -> None:
        """All who ask while it is loading share the outcome, and one who gives up does not spoil it."""
        if self._closed:
            raise Fault("client_closed", "the cache is closed")
        loading = self._loading = self._loading or asyncio.Task(self._load_and_note(for_expiry=for_expiry))
        loading.add_done_callback(self._note_end)
        self._waiting += 1
        try:
            await asyncio.wait([loading])
        finally:
            self._waiting -= 1
            if not self._waiting and self.endpoint is None:  # a first load has no time limit of its own
                loading.cancel()
                self._note_end(loading)
        if loading.cancelled():
            raise Fault("client_closed", "the cache is closed")
        loading.result()
        if self._failure:
            raise _copy_of(self._failure)

    def _note_end(self, loading: asyncio.Task[None]) -> None:
        if self._loading is loading:
            self._loading = None

    async def _load_and_note(self, *, for_expiry: bool) -> None:
        again = self.endpoint is not None
        try:
            self.endpoint, self._failure = await self._load(again=again), None
            self._did_work = time.time() < self.endpoint.expires
        except Fault as fault:
            self._failure, self._did_work = _copy_of(fault), False
        if again and not (for_expiry and self._did_work):
            if now() > self._renew_after + _LONGEST_BACKOFF:  # the last renewal did help
                self._backoff.reset()
            self._renew_after = now() + self._backoff.delay()

    async def _load(self, *, again: bool) -> Endpoint:
        try:
            async with asyncio.timeout(_RENEWAL_PATIENCE if again else None):  # a first login may be interactive
                return await self.credentials.load(again=again)
        except TimeoutError:
            raise Fault("configuration", f"renewing the credentials took more than {_RENEWAL_PATIENCE} s") from None


def _copy_of(fault: Fault) -> Fault:
    """An exception that is raised again and again keeps every traceback."""
    return Fault(fault.reason, str(fault))
