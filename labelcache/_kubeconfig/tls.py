"""A TLS context that checks what kubectl checks."""

from __future__ import annotations

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from labelcache._kubeconfig.schema import Unusable


def context_trusting(authority: bytes, *, verify: bool) -> ssl.SSLContext:
    """Not Python's default, which since 3.13 refuses the authorities of older clusters."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate, or the server's own, can be the authority
    context.hostname_checks_common_name = False
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif not authority:
        context.load_default_certs()
    else:
        try:
            with _as_file(authority) as path:
                context.load_verify_locations(path)
        except ssl.SSLError:
            raise Unusable("certificate-authority is not a certificate in PEM form") from None
    return context


def present(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    try:
        with _as_file(certificate) as certificate_path, _as_file(key) as key_path:
            context.load_cert_chain(certificate_path, key_path, password=b"")  # or OpenSSL asks at the terminal
    except ssl.SSLError as error:
        cause = (error.reason or "not PEM, or encrypted").lower().replace("_", " ")
        raise Unusable(f"the client-certificate and client-key cannot be used ({cause})") from None


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """Python loads keys from paths only. On Linux, this one is never on a disk."""
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("labelcache"), "wb") as file:
            file.write(content)
            file.flush()
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            with open(os.path.join(folder, "pem"), "wb") as file:
                file.write(content)
            yield file.name
