"""Turns the chosen cluster and user into all that a request needs."""

from __future__ import annotations

import asyncio
import posixpath
import ssl
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

from labelcache._kubeconfig import tls
from labelcache._kubeconfig.files import Choice
from labelcache._kubeconfig.identity import Headers, Identity, basic
from labelcache._kubeconfig.plugin import cluster_info
from labelcache._kubeconfig.proxy import parse_url, proxy_from_environment
from labelcache._kubeconfig.schema import Unusable, within


class Access(NamedTuple):
    choice: Choice
    url: SplitResult
    proxy: SplitResult | None
    tls: ssl.SSLContext | None
    identity: Identity

    def headers(self) -> Headers:
        headers = list(self.identity.impersonation)
        if authorization := _login_in(self.url) or self.identity.authorization():
            headers.append(("Authorization", authorization))
        if self.tls is None:  # there is no tunnel, so the proxy reads these
            headers += self.proxy_headers().items()
        if self.choice.cluster.value.disable_compression:
            headers.append(("Accept-Encoding", "identity"))
        return headers

    def proxy_headers(self) -> dict[str, str]:
        """Left in the URL, a password would be sent as Latin-1."""
        login = _login_in(self.proxy) if self.proxy else ""
        return {"Proxy-Authorization": login} if login else {}


def server_of(choice: Choice) -> str:
    with within(choice.cluster.place):
        return bare(parse_url("server", choice.cluster.value.server))


def bare(url: SplitResult) -> str:
    """Without a login or a query."""
    prefix = posixpath.normpath("/" + url.path.lstrip("/")).rstrip("/")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{prefix}"


async def sign_in(choice: Choice) -> Access:
    cluster = choice.cluster.value
    with within(choice.cluster.place):
        url = parse_url("server", cluster.server)
        proxy = parse_url("proxy-url", cluster.proxy_url) if cluster.proxy_url else proxy_from_environment(url)
        path = cluster.certificate_authority
        authority = choice.cluster.read("certificate-authority", path, cluster.certificate_authority_data)
        context = None
        if url.scheme == "https":
            if (path or authority) and cluster.insecure_skip_tls_verify:
                raise Unusable("insecure-skip-tls-verify and a certificate-authority are both set; remove one")
            if path and not authority:
                raise Unusable("the file of certificate-authority is empty")
            verify = not cluster.insecure_skip_tls_verify
            context = await asyncio.to_thread(tls.context_trusting, authority, verify=verify)
    with within(choice.user.place):
        identity = Identity(choice.user)
        if context:  # no credentials are sent in clear text
            await identity.sign_in(cluster_info(cluster, authority))
            if identity.certificate:
                tls.present(context, identity.certificate, identity.key)
    return Access(choice, url, proxy, context, identity)


def _login_in(url: SplitResult) -> str:
    return "" if url.username is None else basic(unquote(url.username), unquote(url.password or ""))
