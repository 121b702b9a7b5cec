"""The credentials and certificates for a schema registry. They are read anew for each request."""

import base64
import re
import ssl
from pathlib import Path

from pydantic import SecretStr

from panstream.config.registry import RegistryConfig


class AccessError(Exception):
    """Why no schema could be had. The text may name a key, and never what it holds."""


class UnusableError(AccessError):
    """The fault lies with one schema, which the text describes."""


def authorization(config: RegistryConfig) -> str | None:
    if config.username is not None:
        password = _secret(config.password, config.password_file, "password_file")
        pair = config.username.encode(errors="surrogateescape") + b":" + password
        return f"Basic {base64.b64encode(pair).decode()}"
    if config.token is None and config.token_file is None:
        return None
    token = _secret(config.token, config.token_file, "token_file").strip()
    if not re.fullmatch(rb"[!-~]+", token):
        raise AccessError("its token is not ASCII text without spaces; leave out the word Bearer")
    return f"Bearer {token.decode()}"


def tls_context(config: RegistryConfig) -> ssl.SSLContext:
    context, key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ca_file"
    try:
        if config.ca_file:
            context.load_verify_locations(config.ca_file)
        else:
            context.load_default_certs()
        if config.cert_file:
            key = "cert_file or key_file"
            # Given no password at all, OpenSSL would ask the terminal for one.
            context.load_cert_chain(config.cert_file, config.key_file, "")
    except OSError as error:
        cause = "not PEM, or encrypted" if isinstance(error, ssl.SSLError) else error.strerror
        raise AccessError(f"cannot read its {key}: {cause}") from None
    return context


def _secret(value: SecretStr | None, path: Path | None, key: str) -> bytes:
    if path is None:
        return value.get_secret_value().encode(errors="surrogateescape") if value else b""
    try:
        return path.read_bytes().rstrip(b"\r\n")
    except OSError as error:
        raise AccessError(f"cannot read its {key}: {error.strerror}") from None
