"""The HTTP server's certificate and token."""

import hmac
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from panstream.config.http import HttpConfig, HttpTlsConfig, bearer_token
from panstream.errors import ConfigError

_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Access:
    tls: ssl.SSLContext | None
    token: str | None = field(repr=False)

    @classmethod
    def load(cls, http: HttpConfig) -> "Access":
        return cls(_tls_context(http.tls) if http.tls else None, _token(http))

    def admits(self, authorization: str) -> bool:
        if self.token is None:
            return True
        scheme, _, offered = authorization.partition(" ")
        if scheme.lower() != "bearer" or not offered.isascii():
            return False
        return hmac.compare_digest(offered.strip(), self.token)


def _token(http: HttpConfig) -> str | None:
    if not (path := http.bearer_token_file):
        return http.bearer_token.get_secret_value() if http.bearer_token else None
    content = _read(path, "http.bearer_token_file")
    try:
        return bearer_token(content.decode("ascii", "replace"))
    except ValueError as error:
        raise ConfigError(f"http.bearer_token_file: {path}: {error}") from None


def _tls_context(tls: HttpTlsConfig) -> ssl.SSLContext:
    def refuse_passphrase() -> NoReturn:
        raise ConfigError(f"http.tls.key_file: {tls.key_file} is encrypted; give it unencrypted")

    for key, path, mark, what in [
        ("http.tls.cert_file", tls.cert_file, b"CERTIFICATE-----", "certificate"),
        ("http.tls.key_file", tls.key_file, b"PRIVATE KEY-----", "private key"),
    ]:
        if mark not in _read(path, key):
            raise ConfigError(f"{key}: {path} holds no {what} in PEM form")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(tls.cert_file, tls.key_file, refuse_passphrase)
    except OSError as error:
        cause = str(getattr(error, "reason", None) or "a file is damaged").replace("_", " ").lower()
        raise ConfigError(
            f"http.tls: {tls.key_file} and {tls.cert_file} are not a usable key and its "
            f"certificate: {cause}"
        ) from None
    return context


def _read(path: Path, key: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES)
    except OSError as error:
        raise ConfigError(f"{key}: cannot read {path}: {error.strerror}") from None
