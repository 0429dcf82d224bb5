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
        self._loading = asyncio.Lock()
        self._loads = 0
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

    async def open(self) -> None:
        if self.endpoint is None:
            await self._load_once(None)
        self.credentials.check()

    async def renew_if_expired(self) -> None:
        """Some gateways answer an expired token with a 403 or a redirect, so a 401 cannot be waited for."""
        if self.endpoint and time.time() >= self.endpoint.expires:
            await self.renew(self.endpoint)

    async def renew(self, refused: Endpoint | None) -> bool:
        """Returns whether there are other credentials to try. Renewals that do not help come ever further apart."""
        if self.endpoint is refused and (self._loading.locked() or now() >= self._renew_after):
            await self._load_once(refused)
        elif self.endpoint is refused and self._failure:
            raise _copy_of(self._failure)
        return self.endpoint is not refused

    async def _load_once(self, refused: Endpoint | None) -> None:
        """All who ask while it is loading share the outcome."""
        loads = self._loads
        async with self._loading:
            if self._loads == loads:
                try:
                    self.endpoint, self._failure = await self._load(again=refused is not None), None
                except Fault as fault:
                    self._failure = _copy_of(fault)
                self._loads += 1
                if refused is not None:
                    if now() > self._renew_after + _LONGEST_BACKOFF:  # the last renewal did help
                        self._backoff.reset()
                    self._renew_after = now() + self._backoff.delay()
            if self._failure:
                raise _copy_of(self._failure)

    async def _load(self, *, again: bool) -> Endpoint:
        try:
            async with asyncio.timeout(_RENEWAL_PATIENCE if again else None):  # a first login may be interactive
                return await self.credentials.load(again=again)
        except TimeoutError:
            raise Fault("configuration", f"renewing the credentials took more than {_RENEWAL_PATIENCE} s") from None


def _copy_of(fault: Fault) -> Fault:
    """An exception that is raised again and again keeps every traceback."""
    return Fault(fault.reason, str(fault))
