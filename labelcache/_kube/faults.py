"""What can go wrong with a request, in words that are safe to log."""

from __future__ import annotations

import errno
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiohttp
import msgspec

from labelcache._errors import origin, quoted
from labelcache._kube.endpoint import Endpoint, address

MAX_RETRY_AFTER = 600.0

_REASONS = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "not_watchable",
    406: "not_watchable",
    410: "expired",
    429: "throttled",
}
_VERIFICATION_FAILURES = {  # by OpenSSL's code
    **dict.fromkeys(
        (2, 7, 18, 19, 20, 21), "its certificate is from an unknown authority; check certificate-authority"
    ),
    **dict.fromkeys((62, 64), "its certificate is for another host name; check server, or set tls-server-name"),
    **dict.fromkeys((9, 10), "its certificate is not valid at this time; check it, and this machine's clock"),
}


class Fault(Exception):
    """`reason` is one of a fixed set of words, and labels metrics. The message has no token and no object's body."""

    def __init__(self, reason: str, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after = retry_after


class Overrun(Fault):
    """A watch was still open when it should have ended."""


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct, rename="camel"):
    causes: list[_Cause] = []
    retry_after_seconds: int = 0


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _Details | None = None


def status_fault(body: Any, code: int = 0, retry_after: str = "", token: str = "", *, is_secret: bool = True) -> Fault:
    """From an error response, or from the Status in a watch's ERROR event. The wording varies; the code decides."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (ValueError, RecursionError):  # a proxy's page, or the plain-text 404 for a missing CRD
        status = _Status()
    code = code or status.code
    details = status.details or _Details()
    reason = _REASONS.get(code, "server_error")
    if any(cause.reason == "ResourceVersionTooLarge" for cause in details.causes):
        reason = "rollback"
    message = f"the server answered {code}"
    # A 400 or a 403 describes the request. A server's own failure may quote a piece of the stored object.
    if status.message and (code in (400, 403) or (code >= 500 and not is_secret)):
        message += f": {quoted(status.message.replace(token, '...') if token else status.message, 400)}"
    wait = float(retry_after) if retry_after.isascii() and retry_after.isdigit() else details.retry_after_seconds
    return Fault(reason, message, min(wait, MAX_RETRY_AFTER))


def network_fault(error: Exception, endpoint: Endpoint) -> Fault:
    """aiohttp's errors can carry the request's headers and the response's bytes, so only their kind is passed on."""
    host = address(endpoint.server)
    proxy = f"the proxy {address(endpoint.proxy)}" if endpoint.proxy else "the proxy"
    route = f"{host} (through {proxy})" if endpoint.proxy else host
    if isinstance(error, TimeoutError):
        return Fault("timeout", f"{route} sent nothing in time; check the network and the server's health")
    if cause := _tls_failure(error):
        return Fault("tls", f"TLS with {route} failed: {cause}")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Fault("unreachable", f"cannot reach {host}: {proxy} answered {error.status}")
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, socket.gaierror):
            cause = "its name cannot be resolved"
        else:
            cause = os.strerror(error.errno or 0) if error.errno in errno.errorcode else type(error.os_error).__name__
        target = proxy if isinstance(error, aiohttp.ClientProxyConnectionError) else route
        return Fault(
            "unreachable", f"cannot reach {target} ({cause}); check that the address is right and the server up"
        )
    return Fault("disconnected", f"the connection to {route} broke ({type(error).__name__})")


def _tls_failure(error: BaseException) -> str:
    is_in_handshake = isinstance(error, aiohttp.ClientSSLError | ssl.SSLError)
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = _VERIFICATION_FAILURES.get(error.verify_code, "its certificate is refused")
        return f"{advice} ({quoted(error.verify_message, 300)})"
    reason = getattr(error, "reason", None) if isinstance(error, ssl.SSLError) else None
    words = (reason or type(error).__name__).lower().replace("_", " ")
    if reason == "WRONG_VERSION_NUMBER":
        return "it does not speak TLS; check the scheme and the port"
    if reason and "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):  # after the handshake
        return f"it wants another client certificate ({words})"
    return words if is_in_handshake else ""


@contextmanager
def parsing(what: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise Fault("malformed", f"{what} is nested too deeply") from None
    except ValueError as error:  # msgspec's messages give a position or a path, not the content
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise Fault("malformed", f"{what} does not parse: {cause}") from None


def as_fault(error: BaseException) -> Fault:
    """A bug must not leave the cache looking alive, so it is a fault like any other."""
    return error if isinstance(error, Fault) else Fault("internal", f"unexpected {origin(error)}")
