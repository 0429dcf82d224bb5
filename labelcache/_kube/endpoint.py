"""How a server is reached."""

from __future__ import annotations

import math
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import aiohttp
from kubernetes_asyncio.client.rest import RESTClientObject


@dataclass(frozen=True, eq=False, repr=False)
class Endpoint:
    """It holds no connection, so it can be shared, even with a forked child."""

    server: str
    tls: ssl.SSLContext | None
    server_name: str | None = None  # for TLS, if it is not the server's host
    proxy: str | None = None
    proxy_headers: Mapping[str, str] = field(default_factory=dict)
    trust_env: bool = False  # whether aiohttp chooses the proxy, and reads ~/.netrc
    expires: float = math.inf  # by the wall clock


@lru_cache(maxsize=64)
def address(url: str) -> str:
    """Without a password, so that it can be shown."""
    return re.sub("//[^/]*@", "//", url).rstrip("/").removesuffix(":443")


class Client(RESTClientObject):
    """kubernetes-asyncio's, with a TLS context that is shared. Its own constructor would load the keys from files."""

    def __init__(self, endpoint: Endpoint, trace: aiohttp.TraceConfig) -> None:
        self.server_hostname = endpoint.server_name or ""
        self.proxy = endpoint.proxy or ""
        self.proxy_headers = dict(endpoint.proxy_headers)
        self.pool_manager = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=endpoint.tls or True),
            trust_env=endpoint.trust_env,
            read_bufsize=2**21,
            auto_decompress=False,  # Body does that, a bounded piece at a time
            trace_configs=[trace],
        )
