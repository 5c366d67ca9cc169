"""The site's own certificate authority, which only its sandboxes trust."""

import secrets
import ssl
import tempfile
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache
from ipaddress import ip_address
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_DAYS, HOST_DAYS = 3650, 7
CACHED_HOSTS = 256


class Authority:
    def __init__(self, pem: str) -> None:
        """`pem` holds the key and the certificate."""
        self.pem = pem
        key = serialization.load_pem_private_key(pem.encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self._certificate = x509.load_pem_x509_certificate(pem.encode())
        self.certificate = self._certificate.public_bytes(Encoding.PEM)
        self.fingerprint = self._certificate.fingerprint(hashes.SHA256()).hex()
        self._contexts = lru_cache(CACHED_HOSTS)(self._issue)

    @classmethod
    def new(cls) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Fumehood sandboxes {secrets.token_hex(4)}")])
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (
            _builder(name, name, key, AUTHORITY_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates, critical=True)
            .sign(key, hashes.SHA256())
        )
        return cls(_pem(key, certificate, serialization.NoEncryption()).decode())

    def context(self, host: str) -> ssl.SSLContext:
        return self._contexts(host, date.today())

    @cached_property
    def java_trust_store(self) -> bytes:
        trusted = [pkcs12.PKCS12Certificate(self._certificate, b"fumehood")]
        return pkcs12.serialize_java_truststore(trusted, serialization.NoEncryption())

    def _issue(self, host: str, _: date) -> ssl.SSLContext:
        key, name = (
            ec.generate_private_key(ec.SECP256R1()),
            x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Fumehood")]),
        )
        certificate = (
            _builder(name, self._certificate.subject, key, HOST_DAYS)
            .add_extension(x509.SubjectAlternativeName([_general_name(host)]), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # The ssl module reads a key only from a file, so that is encrypted.
        password = secrets.token_bytes(32).hex().encode()
        with tempfile.NamedTemporaryFile() as file:
            file.write(_pem(key, certificate, serialization.BestAvailableEncryption(password)))
            file.flush()
            context.load_cert_chain(file.name, password=password)
        return context


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # A remote engine's clock may be behind.
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(
    key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate, encryption: serialization.KeySerializationEncryption
) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption) + certificate.public_bytes(Encoding.PEM)
