"""Where a connection's configuration comes from, and how the cache's own is renewed."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Iterable
from typing import Protocol

from labelcache._errors import quoted
from labelcache._kube.endpoint import Endpoint, address
from labelcache._kube.faults import Fault
from labelcache._kubeconfig.access import Access, bare, server_of, sign_in
from labelcache._kubeconfig.files import Choice, Files
from labelcache._kubeconfig.identity import Headers
from labelcache._kubeconfig.schema import Unusable, User

log = logging.getLogger("labelcache")


class Credentials(Protocol):
    """They stay with the server that they were first loaded for."""

    @property
    def advice(self) -> str:
        """What to do about a 401."""

    @property
    def namespace(self) -> str:
        """The one that kubectl would take if it were given none."""

    @property
    def withheld(self) -> bool:
        """Whether there are some that are not sent. Then the advice explains a 403 as well."""

    @property
    def impersonation(self) -> Headers: ...

    async def load(self, *, again: bool) -> Endpoint: ...

    async def headers(self) -> Headers:
        """Those of the next request. A name can come more than once."""

    def check(self) -> None:
        """Raise if they may no longer be used."""


class OwnCredentials:
    """A kubeconfig or the pod's service account, as kubectl would use them."""

    def __init__(self, kubeconfig: str | os.PathLike[str] | None, context: str | None) -> None:
        self._files = Files(kubeconfig)
        self._context = context
        self._access: Access | None = None
        self._why_not_reread = ""

    @property
    def namespace(self) -> str:
        return self._loaded.choice.namespace

    @property
    def advice(self) -> str:
        access = self._loaded
        if self.withheld:
            return "as with kubectl, no credentials are sent to an http:// server; use https://"
        advice = f"it refuses {access.choice.user.place} ({access.identity.method}); log in again or replace that"
        return f"{advice}; {self._why_not_reread}" if self._why_not_reread else advice

    @property
    def withheld(self) -> bool:
        return self._loaded.tls is None and self._loaded.choice.user.value != User()

    @property
    def impersonation(self) -> Headers:
        return self._loaded.identity.impersonation

    async def load(self, *, again: bool) -> Endpoint:
        try:
            choice = await asyncio.to_thread(self._choose)
            access = self._access = await sign_in(choice)
        except (Unusable, OSError) as error:
            raise Fault("configuration", f"cannot load a cluster configuration: {error}") from None
        server, proxy = bare(access.url), bare(access.proxy) if access.proxy else None
        through = f", through the proxy {proxy}" if proxy else ""
        posing = f", as {quoted(choice.user.value.as_user)}" if self.impersonation else ""
        log.debug("using %s: %s with %s%s%s", choice.description, server, access.identity.method, posing, through)
        server_name = choice.cluster.value.tls_server_name if access.tls else None
        return Endpoint(server, access.tls, server_name, proxy, access.proxy_headers(), expires=access.identity.expires)

    async def headers(self) -> Headers:
        return self._loaded.headers()

    def check(self) -> None:
        pass

    @property
    def _loaded(self) -> Access:
        assert self._access
        return self._access

    def _choose(self) -> Choice:
        """The context that was chosen first. If the files no longer have it for this server, it stays as it was."""
        if self._access is None:
            return self._files.choose(self._context)
        held = self._access.choice
        if held.context is None:
            return held
        try:
            choice = self._files.choose(held.context)
            if choice.context != held.context or address(server_of(choice)) != address(server_of(held)):
                raise Unusable(f"the context {quoted(held.context)} is now for {server_of(choice)}; restart to move")
        except Unusable as error:
            choice, why = held, f"the settings that were read earlier stay in use, because {error}"
        else:
            why = ""
            if (choice.user.place, choice.user.value.as_user) != (held.user.place, held.user.value.as_user):
                log.warning(
                    "the context %s has changed whom it connects as, and so has this cache", quoted(held.context)
                )
        if why and why != self._why_not_reread:
            log.warning("%s", why)
        self._why_not_reread = why
        return choice


def impersonation_in(headers: Iterable[tuple[str, str]]) -> Headers:
    """In a form that can be compared."""
    return sorted((name.lower(), value) for name, value in headers if name.lower().startswith("impersonate-"))
