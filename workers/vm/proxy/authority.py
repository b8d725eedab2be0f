"""The home's own certificate authority, with which the proxy stands in for the hosts of secrets.

Only commands in machines trust it. Its key never leaves the home, and one that is lost is simply made again.
"""

import hmac
import os
import re
import ssl
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ....protocol.rules.hosts import address_of
from ....protocol.store.disk import LocalDisk, write_whole
from ...route import CA_VARIABLES

AUTHORITY_DAYS = 36500
HOST_DAYS = 30
MAX_CONTEXTS = 64

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Perdure's proxy")])
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


class Authority:
    """Raises OSError."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        path = folder / "authority.pem"
        try:
            self._load(path.read_bytes())
        except (FileNotFoundError, ValueError):
            folder.mkdir(mode=0o700, exist_ok=True)
            write_whole(LocalDisk(), path, pem := _new_authority())
            self._load(pem)
        self._context = lru_cache(MAX_CONTEXTS)(self._new_context)

    def placeholder(self, name: str) -> str:
        """It is the same in every session, and no other user of the host can guess it."""
        return f"perdure_placeholder_{hmac.digest(self._pem, name.encode(), 'sha256')[:12].hex()}"

    def bundle(self) -> str:
        """Its certificate, and those that the stack trusts: a program takes one file for all of them."""
        texts = [self._pem.decode()]
        for name in filter(None, [ssl.get_default_verify_paths().openssl_cafile, *map(os.environ.get, CA_VARIABLES)]):
            with suppress(OSError):
                texts.append(Path(name).read_text(errors="replace"))
        return "".join(f"{one}\n" for one in dict.fromkeys(_CERTIFICATE.findall("".join(texts))))

    def context_for(self, name: str) -> ssl.SSLContext:
        return self._context(name, int(time.time() // 86400))

    def _load(self, pem: bytes) -> None:
        key = serialization.load_pem_private_key(pem, None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("it is not a key that the proxy made")
        x509.load_pem_x509_certificate(pem)
        self._pem = pem
        self._key = key

    def _new_context(self, name: str, day: int) -> ssl.SSLContext:
        """`day` sees to it that none is kept until it expires."""
        key = ec.generate_private_key(ec.SECP256R1())
        address = address_of(name)
        subject = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Perdure's proxy")])
        certificate = (
            _certificate(subject, key, self._key, HOST_DAYS)
            .add_extension(
                x509.SubjectAlternativeName([x509.IPAddress(address) if address else x509.DNSName(name)]), False
            )
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile(dir=self._folder, buffering=0) as file:  # `ssl` takes a key only from a file
            file.write(_pem(key, certificate))
            context.load_cert_chain(file.name)
        return context


def _new_authority() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _certificate(_NAME, key, key, AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
        .add_extension(_SIGNS_CERTIFICATES, True)
        .sign(key, hashes.SHA256())
    )
    return _pem(key, certificate)


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, issuer: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.fromtimestamp(time.time(), UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_NAME)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=HOST_DAYS))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key()), False)
    )


def _pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    pem = serialization.Encoding.PEM
    return key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ) + certificate.public_bytes(pem)
