"""Certificates as older clusters have them: with no key identifiers and no key usage."""

import base64
import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Certificate:
    def __init__(self, subject, issuer=None, *, authority=False, hosts=(), seconds=86400):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(subject)
        issuer = issuer or self
        now = datetime.datetime.now(datetime.UTC)
        start, end = now - datetime.timedelta(hours=1), now + datetime.timedelta(seconds=seconds)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer._name, self._name, self._key.public_key(), serial, start, end)
        builder = builder.add_extension(x509.BasicConstraints(authority, None), critical=True)
        if hosts:
            names = [x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        self.pem = builder.sign(issuer._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        self.key = self.key_as(serialization.NoEncryption())

    def key_as(self, encryption):
        formats = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        return self._key.private_bytes(*formats, encryption)

    def write(self, stem, *chain):
        """Gives the paths of the certificate and of its key."""
        paths = stem.with_suffix(".crt"), stem.with_suffix(".key")
        paths[0].write_bytes(b"".join(each.pem for each in (self, *chain)))
        paths[1].write_bytes(self.key)
        return tuple(map(str, paths))


def signing_request():
    """As a CertificateSigningRequest holds it."""
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string("CN=someone"))
    request = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode()
