"""Reads the certificates and passwords for one connection to a broker or the keeper."""

import ssl
from pathlib import Path

from pydantic import SecretStr

from panstream.config.kafka import KafkaSaslConfig, KafkaTlsConfig

# OpenSSL 3's SSL_OP_CLEANSE_PLAINTEXT, which the ssl module does not name.
_CLEANSE_PLAINTEXT = 1 << 1


class CredentialsError(Exception):
    """A credential is unusable. The text names the key and its file, never what is in the file."""


def sasl_password(sasl: KafkaSaslConfig) -> str | None:
    return secret(sasl.password, sasl.password_file, "kafka.sasl.password_file")


def tls_context(tls: KafkaTlsConfig, section: str = "kafka.tls") -> ssl.SSLContext:
    # Not `create_default_context`, which would write session keys to $SSLKEYLOGFILE.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.check_hostname = tls.verify_hostname
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ssl.OPENSSL_VERSION_INFO >= (3,):
        context.options |= _CLEANSE_PLAINTEXT
    if tls.ca_file:
        _require_certificate(tls.ca_file, f"{section}.ca_file")
        context.load_verify_locations(tls.ca_file)
    else:
        context.load_default_certs()
    if tls.cert_file:
        _load_identity(context, tls.cert_file, tls, section)
    return context


def _load_identity(
    context: ssl.SSLContext, certificate: Path, tls: KafkaTlsConfig, section: str
) -> None:
    _require_certificate(certificate, f"{section}.cert_file")
    key = tls.key_file or certificate
    content = _read(key, f"{section}.key_file")
    password = secret(tls.key_password, tls.key_password_file, f"{section}.key_password_file")
    try:
        # Given no password at all, OpenSSL would ask the terminal for one.
        context.load_cert_chain(certificate, key, password or "")
    except (ssl.SSLError, ValueError) as error:
        if getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            cause = f"is not the key of {certificate} ({section}.key_file)"
        elif b"ENCRYPTED" in content:
            cause = f"is encrypted, and {section}.key_password is missing or wrong"
        else:
            cause = f"holds no usable private key in PEM ({section}.key_file)"
        raise CredentialsError(f"{key} {cause}") from None


def _require_certificate(path: Path, key: str) -> None:
    _read(path, key)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise CredentialsError(f"{path} holds no certificate in PEM ({key})") from None


def secret(value: SecretStr | None, path: Path | None, key: str) -> str | None:
    if path is None:
        return value.get_secret_value() if value else None
    try:
        text = _read(path, key).decode().rstrip("\r\n")
    except UnicodeDecodeError:
        raise CredentialsError(f"{path} is not text in UTF-8 ({key})") from None
    if not text:
        raise CredentialsError(f"{path} is empty ({key})")
    return text


def _read(path: Path, key: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CredentialsError(f"cannot read {path} ({key}): {error.strerror}") from None
