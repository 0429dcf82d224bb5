"""Where a connection's configuration comes from, and how it is renewed."""

from __future__ import annotations

import asyncio
import inspect
import logging
import os
import ssl
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol

from kubernetes_asyncio.client import ApiClient

from labelcache._errors import quoted
from labelcache._kube.endpoint import Endpoint, address
from labelcache._kube.faults import Fault
from labelcache._kubeconfig.access import Access, bare, server_of, sign_in
from labelcache._kubeconfig.files import Choice, Files
from labelcache._kubeconfig.identity import Headers
from labelcache._kubeconfig.schema import Unusable, User

RenewHook = Callable[[ApiClient], Awaitable[object] | object]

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


class CallersCredentials:
    """Those of the caller's ApiClient, read afresh for each request."""

    namespace = "default"
    withheld = False
    advice = (
        "the credentials of the ApiClient that you passed are no longer good: renew them in "
        "Cache(api_client, on_unauthorized=...), or pass no client and the cache renews its own"
    )

    def __init__(self, api_client: ApiClient, renew: RenewHook | None) -> None:
        if not isinstance(api_client, ApiClient):
            raise TypeError(f"expected a kubernetes_asyncio ApiClient, not {quoted(api_client)}")
        self._client: Any = api_client
        self._renew = renew
        self._server = ""

    @property
    def impersonation(self) -> Headers:
        return impersonation_in(self._client.default_headers.items())

    async def load(self, *, again: bool) -> Endpoint:
        if again and self._renew:
            try:
                if inspect.isawaitable(result := self._renew(self._client)):
                    await result
            except Exception as error:
                raise Fault("configuration", f"on_unauthorized raised {type(error).__name__}") from None
        self._check_server()
        configuration = self._client.configuration
        try:
            tls = None if configuration.host.lower().startswith("http://") else _tls_context(configuration)
        except OSError as error:
            raise Fault("configuration", f"cannot load the certificates in use ({error.strerror})") from None
        self._server = address(configuration.host)
        return Endpoint(
            configuration.host.rstrip("/"),
            tls,
            configuration.tls_server_name,
            configuration.proxy,
            configuration.proxy_headers or {},
            trust_env=getattr(configuration, "trust_env", True),  # older clients always do
        )

    async def headers(self) -> Headers:
        client, authorization = self._client, dict[str, str]()
        try:
            if inspect.isawaitable(result := client.update_params_for_auth(authorization, [], ["BearerToken"])):
                await result  # since version 33
        except Exception as error:
            raise Fault("disconnected", f"the client's refresh_api_key_hook raised {type(error).__name__}") from None
        self._check_server()
        headers = {name.title(): str(value) for name, value in client.default_headers.items()}
        headers |= {"Cookie": client.cookie} if client.cookie else {}
        headers |= {name.title(): value for name, value in authorization.items()}
        return [(name, value) for name, value in headers.items() if name not in ("Accept", "Accept-Encoding")]

    def check(self) -> None:
        if self._client.rest_client.pool_manager.closed:
            raise Fault("client_closed", "the ApiClient that you passed was closed; close the Cache before its client")

    def _check_server(self) -> None:
        """Its token is now another server's, and must not be sent to this one."""
        if self._server and (server := address(self._client.configuration.host)) != self._server:
            raise Fault("configuration", f"the client now points at {server}, not {self._server}; restart to move")


def impersonation_in(headers: Iterable[tuple[str, str]]) -> Headers:
    """In a form that can be compared."""
    return sorted((name.lower(), value) for name, value in headers if name.lower().startswith("impersonate-"))


def _tls_context(configuration: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if getattr(configuration, "disable_strict_ssl_verification", False):  # older clients lack it
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
