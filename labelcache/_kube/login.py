"""The credentials that are in use now, and the one server that they are for."""

from __future__ import annotations

import asyncio
import copy
import math
import re
import ssl
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import aiohttp
from kubernetes_asyncio.client import ApiClient

from labelcache._backoff import Backoff
from labelcache._clock import now
from labelcache._kube.credentials import Credentials
from labelcache._kube.faults import Fault

_RENEWAL_PATIENCE = 60
_LONGEST_BACKOFF = 30


class Setup(NamedTuple):
    """All that it takes to connect. It holds no connection, so it can be shared, even with a forked child."""

    template: Any  # a closed ApiClient
    tls: ssl.SSLContext | bool

    def new_client(self, trace: aiohttp.TraceConfig) -> Any:
        """An ApiClient with connections of its own. Building one afresh would load the certificates again."""
        client = copy.copy(self.template)
        client.rest_client = copy.copy(client.rest_client)
        client.rest_client.pool_manager = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.tls),
            trust_env=client.rest_client.pool_manager.trust_env,
            read_bufsize=2**21,
            auto_decompress=False,  # Body does that, a bounded piece at a time
            trace_configs=[trace],
        )
        return client


class Login:
    def __init__(self, credentials: Credentials, setup: Setup | None = None, host: str = "") -> None:
        self.credentials = credentials
        self.setup = setup
        self.host = host
        self._loading = asyncio.Lock()
        self._loads = 0
        self._failure: Fault | None = None  # of the latest load
        self._backoff = Backoff(_LONGEST_BACKOFF, first=1)
        self._renew_after = -math.inf

    def for_child(self) -> Login:
        """The same, for another event loop."""
        return Login(self.credentials, self.setup, self.host)

    def is_for(self, client: Any) -> bool:
        """Whether an ApiClient talks to this server, and impersonates whom this does."""
        same_user = _impersonation(client.default_headers) == _impersonation(self.credentials.headers())
        return same_user and _address(client.configuration.host) == self.host

    async def open(self) -> None:
        if self.setup is None:
            await self._load_once(None)
        self.credentials.check()

    async def renew(self, refused: Setup | None) -> bool:
        """Returns whether there are other credentials to try. Renewals that do not help come ever further apart."""
        if self.setup is refused and (self._loading.locked() or now() >= self._renew_after):
            await self._load_once(refused)
        elif self.setup is refused and self._failure:
            raise _copy_of(self._failure)
        return self.setup is not refused

    async def _load_once(self, refused: Setup | None) -> None:
        """All who ask while it is loading share the outcome."""
        loads = self._loads
        async with self._loading:
            if self._loads == loads:
                try:
                    self.setup, self._failure = await self._load(again=refused is not None), None
                except Fault as fault:
                    self._failure = _copy_of(fault)
                self._loads += 1
                if refused is not None:
                    if now() > self._renew_after + _LONGEST_BACKOFF:  # the last renewal did help
                        self._backoff.reset()
                    self._renew_after = now() + self._backoff.delay()
            if self._failure:
                raise _copy_of(self._failure)

    async def _load(self, *, again: bool) -> Setup:
        try:
            async with asyncio.timeout(_RENEWAL_PATIENCE if again else None):  # a first login may be interactive
                configuration = await self.credentials.load(again=again)
        except TimeoutError:
            raise Fault("configuration", "renewing the credentials did not finish in time") from None
        host = _address(configuration.host)
        if self.host and host != self.host:
            raise Fault("configuration", f"the configuration now points at {host}, not {self.host}; restart")
        try:
            tls = host.lower().startswith("http://") or _tls_context(configuration)
            template: Any = ApiClient(configuration)  # not a copy, so that a token that its owner changes takes effect
        except OSError as error:
            raise Fault("configuration", f"cannot load the certificates in use ({error.strerror})") from None
        template.default_headers = {}
        await template.close()
        self.host = host
        return Setup(template, tls)


def _copy_of(fault: Fault) -> Fault:
    """An exception that is raised again and again keeps every traceback."""
    return Fault(fault.reason, str(fault))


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


@lru_cache(maxsize=64)
def _address(host: str) -> str:
    """Without a password, so that it can be shown."""
    return re.sub("//[^/]*@", "//", host).rstrip("/").removesuffix(":443")


def _impersonation(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if name.lower().startswith("impersonate-")}
