"""Makes the trial keeper's token and self-signed certificate, unless they exist already.

Usage: credentials.py ACCESS_FOLDER TLS_FOLDER. Only the keeper mounts the second.
"""

import ipaddress
import secrets
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def write(path: Path, content: bytes, mode: int) -> None:
    """Writes the file whole or not at all."""
    draft = path.with_suffix(".draft")
    draft.touch(0o600)
    draft.write_bytes(content)
    draft.chmod(mode)
    draft.replace(path)


def issue(certificate_path: Path, key_path: Path) -> None:
    """The certificate names the service, and loopback for the health check."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, serial = x509.Name.from_rfc4514_string("CN=keeper"), x509.random_serial_number()
    hosts = [x509.DNSName("keeper"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    start, end = now - timedelta(days=1), now + timedelta(days=3650)
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial, start, end)
    builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    certificate_path.unlink(missing_ok=True)  # a crash must not leave it beside another key
    write(key_path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), 0o640)
    write(certificate_path, builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM), 0o644)


def main(access: Path, tls: Path) -> None:
    if not (access / "token").exists():
        write(access / "token", secrets.token_hex(32).encode(), 0o640)
    if not ((access / "tls.crt").exists() and (tls / "tls.key").exists()):
        issue(access / "tls.crt", tls / "tls.key")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
