"""Which proxy kubectl would use. Python's own rules know no ranges, send loopback through it, and read ~/.netrc."""

from __future__ import annotations

import os
import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

from labelcache._kubeconfig.schema import Unusable

_is_host = re.compile(r"[\w.:%-]+").fullmatch
_host_and_port = re.compile(r"(?:\[(.*)\]|([^:]*)):([0-9]*)").fullmatch


def parse_url(setting: str, text: str) -> SplitResult:
    """The text is left out of messages, because it may hold a password."""
    if not text.lower().startswith(("http://", "https://")):
        if text.lower().startswith("socks"):
            raise Unusable(f"{setting} is a SOCKS proxy, which is not supported; use an HTTP proxy, or `kubectl proxy`")
        raise Unusable(f"{setting} must start with https:// or http://" if text else f"{setting} is not set")
    try:
        url = urlsplit(text)
        if text.isprintable() and " " not in text and _is_host(url.hostname or "") and url.port != 0:
            return url
    except ValueError:
        pass
    raise Unusable(f"{setting} is not a valid URL")


def proxy_from_environment(server: SplitResult) -> SplitResult | None:
    name = f"{server.scheme.upper()}_PROXY"
    proxy = _variable(name)
    host, port = server.hostname or "", server.port or {"https": 443, "http": 80}[server.scheme]
    address = _address_of(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return None
    if any(_exempts(rule.strip().lower(), host, port) for rule in _variable("NO_PROXY").split(",")):
        return None
    if server.scheme == "http" and os.environ.get("REQUEST_METHOD"):
        raise Unusable(f"{name} is not trusted under CGI, where a request can set it; set proxy-url")
    return parse_url(name, proxy if "://" in proxy else f"http://{proxy}")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _exempts(rule: str, host: str, port: int) -> bool:
    if rule == "*":
        return True
    address = _address_of(host)
    if "/" in rule:
        try:
            return address is not None and address in ip_network(rule, strict=False)
        except ValueError:
            return False
    if with_port := _host_and_port(rule):
        if with_port[3] not in ("", str(port)):
            return False
        rule = with_port[1] or with_port[2] or ""
    if address or _address_of(rule):
        return address == _address_of(rule)
    if rule.startswith(("*.", ".")):  # only what is below it
        return host.endswith(rule.removeprefix("*"))
    return bool(rule) and f".{host}".endswith(f".{rule}")


def _address_of(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
