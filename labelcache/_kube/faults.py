"""What can go wrong with a request, in words that are safe to log."""

from __future__ import annotations

import errno
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiohttp
import msgspec

from labelcache._errors import quoted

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


def status_fault(body: Any, code: int = 0, retry_after: str = "", secret: str = "") -> Fault:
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
    if code in (400, 403) and status.message:  # these describe the request; others may quote a stored object
        message += f": {quoted(status.message.replace(secret, '...') if secret else status.message, 400)}"
    wait = float(retry_after) if retry_after.isascii() and retry_after.isdigit() else details.retry_after_seconds
    return Fault(reason, message, min(wait, MAX_RETRY_AFTER))


def network_fault(error: Exception, host: str) -> Fault:
    """aiohttp's errors can carry the request's headers and the response's bytes, so only their kind is passed on."""
    if isinstance(error, TimeoutError):
        return Fault("timeout", f"{host} sent nothing in time; check the network and the server's health")
    if isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
        return Fault("tls", f"TLS with {host} failed ({type(error).__name__}); check the certificates in use")
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = os.strerror(error.errno or 0) if error.errno in errno.errorcode else type(error.os_error).__name__
        return Fault("unreachable", f"cannot reach {host} ({cause}); check that the address is right and the server up")
    return Fault("disconnected", f"the connection to {host} broke ({type(error).__name__})")


@contextmanager
def parsing(what: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise Fault("malformed", f"{what} is nested too deeply") from None
    except ValueError as error:  # msgspec's messages give a position or a path, not the content
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise Fault("malformed", f"{what} does not parse: {cause}") from None
