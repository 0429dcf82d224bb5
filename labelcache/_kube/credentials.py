"""Where a connection's configuration comes from, and how it is renewed."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from kubernetes_asyncio import config
from kubernetes_asyncio.client import ApiClient, Configuration

from labelcache._errors import quoted
from labelcache._kube.faults import Fault

# The loader warns when it falls back to the service account. In a pod, that is the normal case.
warnings.filterwarnings("ignore", "kube_config_path not provided", module=__name__)

_OURS = {"accept", "accept-encoding"}  # headers

RenewHook = Callable[[ApiClient], Awaitable[object] | object]


class Credentials(Protocol):
    advice: str  # what to do about a 401

    async def load(self, *, again: bool) -> Any:
        """A kubernetes-asyncio Configuration."""

    def headers(self) -> dict[str, str]:
        """Headers for the next request."""

    def check(self) -> None:
        """Raise if they may no longer be used."""


class OwnCredentials:
    """A kubeconfig or the pod's service account. Only loading again renews exec plugins, files and certificates."""

    advice = "the configuration was loaded again and is still refused; log in again or replace the credentials"

    def __init__(self, kubeconfig: str | os.PathLike[str] | None, context: str | None) -> None:
        path = kubeconfig or os.environ.get("KUBECONFIG") or ("~/.kube/config" if context else None)
        self._options: dict[str, Any] = {"config_file": os.fspath(path), "context": context} if path else {}

    async def load(self, *, again: bool) -> Any:
        configuration: Any = Configuration()
        _forget_deleted_files()
        try:
            await config.load_config(client_configuration=configuration, **self._options)
        except Exception as error:
            # The loader's messages go on to quote the file's entries, and YAML's quote its lines: tokens included.
            cause = str(error).partition("{")[0] if isinstance(error, config.ConfigException | OSError) else ""
            source = self._options.get("config_file", "~/.kube/config or the pod's service account")
            raise Fault(
                "configuration",
                f"cannot load a cluster configuration from {source} ({quoted(cause or type(error).__name__, 300)}); "
                "point KUBECONFIG at a valid kubeconfig, or run in a pod",
            ) from None
        if token := configuration.api_key.get("BearerToken"):
            configuration.api_key["BearerToken"] = token.strip()  # token files usually end with a newline
        return configuration

    def headers(self) -> dict[str, str]:
        return {}

    def check(self) -> None:
        pass


def _forget_deleted_files() -> None:
    """The loader writes each embedded certificate to a file once only, and a forked child deletes those as it exits."""
    written = config.kube_config._temp_files
    for content, path in list(written.items()):
        if not os.path.exists(path):
            written.pop(content, None)


class CallersCredentials:
    """Those of the caller's ApiClient, read afresh for each request."""

    advice = (
        "the credentials of the ApiClient that you passed are no longer good: renew them in "
        "Cache(api_client, on_unauthorized=...), or pass no client and the cache renews its own"
    )

    def __init__(self, api_client: ApiClient, renew: RenewHook | None) -> None:
        if not isinstance(api_client, ApiClient):
            raise TypeError(f"expected a kubernetes_asyncio ApiClient, not {quoted(api_client)}")
        self._client: Any = api_client
        self._renew = renew

    async def load(self, *, again: bool) -> Any:
        if again and self._renew:
            try:
                if inspect.isawaitable(result := self._renew(self._client)):
                    await result
            except Exception as error:
                raise Fault("configuration", f"on_unauthorized raised {type(error).__name__}") from None
        return self._client.configuration

    def check(self) -> None:
        if self._client.rest_client.pool_manager.closed:
            raise Fault("client_closed", "the ApiClient that you passed was closed; close the Cache before its client")

    def headers(self) -> dict[str, str]:
        headers = {name: value for name, value in self._client.default_headers.items() if name.lower() not in _OURS}
        return headers | ({"Cookie": self._client.cookie} if self._client.cookie else {})
