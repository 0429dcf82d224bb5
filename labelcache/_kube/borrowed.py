"""The credentials of a caller's ApiClient: kubernetes-asyncio's, or the official client's, sync or async."""

from __future__ import annotations

import asyncio
import inspect
import logging
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from labelcache._kube.credentials import impersonation_in
from labelcache._kube.endpoint import Endpoint, address
from labelcache._kube.faults import Fault
from labelcache._kubeconfig.identity import Headers

RenewHook = Callable[[Any], Awaitable[object] | object]

log = logging.getLogger("labelcache")


class ApiClient(Protocol):
    """That of `kubernetes_asyncio.client`, `kubernetes.client` or `kubernetes.aio.client`."""

    def set_default_header(self, header_name: Any, header_value: Any) -> Any: ...


def package_of(client: object) -> str:
    """The name of the generated package that an ApiClient is from, or "" if it is not one."""
    for cls in type(client).__mro__:
        if cls.__name__ == "ApiClient" and cls.__module__.startswith(("kubernetes.", "kubernetes_asyncio.")):
            return cls.__module__.rpartition(".")[0]
    return ""


def is_blocking(client: object) -> bool:
    return package_of(client) == "kubernetes.client"


class BorrowedCredentials:
    """They are read afresh for each request."""

    namespace = "default"
    withheld = False
    advice = (
        "the credentials of the ApiClient that you passed are no longer good: renew them in "
        "Cache(api_client, on_unauthorized=...), or pass no client and the cache renews its own"
    )

    def __init__(self, api_client: ApiClient, renew: RenewHook | None) -> None:
        if not package_of(api_client):
            given = f"{type(api_client).__module__}.{type(api_client).__name__}"
            advice = "; pass its api_client" if hasattr(api_client, "api_client") else ""
            raise TypeError(f"expected an ApiClient of kubernetes or kubernetes_asyncio, not a {given}{advice}")
        self._client: Any = api_client
        self._renew = renew
        self._endpoint: Endpoint | None = None

    @property
    def impersonation(self) -> Headers:
        return impersonation_in(self._client.default_headers.items())

    async def load(self, *, again: bool) -> Endpoint:
        if again and self._renew:
            try:
                if inspect.isawaitable(result := self._renew(self._client)):
                    await result
            except Exception as error:
                raise _logged("configuration", "on_unauthorized", error) from None
        self._check_server()
        await self._authorization()  # the client's own hook may renew its certificate as well
        try:
            self._endpoint = _endpoint_of(self._client)
        except OSError as error:
            raise Fault("configuration", f"cannot load the certificates in use ({error.strerror})") from None
        return self._endpoint

    async def headers(self) -> Headers:
        client, authorization = self._client, await self._authorization()
        self._check_server()
        headers = dict(client.default_headers) | ({"Cookie": client.cookie} if client.cookie else {}) | authorization
        if self._endpoint and self._endpoint.proxy and not self._endpoint.tls:  # there is no tunnel
            headers |= self._endpoint.proxy_headers
        spelt = {name.title(): str(value) for name, value in headers.items()}
        return [(name, value) for name, value in spelt.items() if name not in ("Accept", "Accept-Encoding")]

    def check(self) -> None:
        if getattr(self._client.rest_client.pool_manager, "closed", False):  # a blocking client works on when closed
            raise Fault("client_closed", "the ApiClient that you passed was closed; close the Cache before its client")

    async def _authorization(self) -> dict[str, str]:
        """This runs the client's hook for refreshing its token. That of a blocking client may run a plugin."""
        configuration = self._client.configuration
        try:
            if is_blocking(self._client) and configuration.refresh_api_key_hook:
                settings = await asyncio.to_thread(configuration.auth_settings)
            elif inspect.isawaitable(settings := configuration.auth_settings()):
                settings = await settings
        except Exception as error:
            raise _logged("disconnected", "the client's refresh_api_key_hook", error) from None
        token = settings.get("BearerToken")
        return {token["key"]: token["value"]} if token and token["value"] else {}

    def _check_server(self) -> None:
        """Its token is now another server's, and must not be sent to this one."""
        if self._endpoint and (server := address(self._client.configuration.host)) != address(self._endpoint.server):
            before = address(self._endpoint.server)
            raise Fault("configuration", f"the client now points at {server}, not {before}; restart to move")


def _logged(reason: str, hook: str, error: Exception) -> Fault:
    log.error("%s failed", hook, exc_info=error)
    return Fault(reason, f"{hook} raised {type(error).__name__}")


def _endpoint_of(client: Any) -> Endpoint:
    configuration = client.configuration
    authority, name, proxy = configuration.ssl_ca_cert, configuration.tls_server_name, configuration.proxy
    asserted_name = None
    if is_blocking(client):  # its pool knows what it made of no_proxy, and which bundle stands in for an authority
        pool, asserted_name = client.rest_client.pool_manager, configuration.assert_hostname
        if "SOCKS" in type(pool).__name__:
            raise Fault("configuration", "the client's proxy is a SOCKS proxy, which is not supported; use HTTP")
        authority, proxy = authority or pool.connection_pool_kw.get("ca_certs"), pool.proxy and str(pool.proxy)
    tls = None
    if not configuration.host.lower().startswith("http://"):
        tls = ssl.create_default_context(cafile=authority, cadata=getattr(configuration, "ca_cert_data", None))
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file)
        tls.check_hostname = bool(configuration.verify_ssl) and asserted_name is not False
        if not configuration.verify_ssl:
            tls.verify_mode = ssl.CERT_NONE
        if getattr(configuration, "disable_strict_ssl_verification", False):  # older clients lack it
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return Endpoint(
        configuration.host.rstrip("/"),
        tls,
        asserted_name or name,
        proxy,
        configuration.proxy_headers or {},
        trust_env=not is_blocking(client) and getattr(configuration, "trust_env", True),
    )
