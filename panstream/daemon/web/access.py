"""The HTTP server's certificate and token."""

import base64
import hmac
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NoReturn

from panstream.config.http import HttpConfig, HttpTlsConfig, bearer_token
from panstream.errors import ConfigError

_MOST_BYTES = 1 << 20


class Names(NamedTuple):
    """What messages call the settings that name the files."""

    token_file: str
    tls: str
    cert_file: str
    key_file: str


_KEYS = Names("http.bearer_token_file", "http.tls", "http.tls.cert_file", "http.tls.key_file")


@dataclass(frozen=True)
class Access:
    tls: ssl.SSLContext | None
    token: str | None = field(repr=False)

    @classmethod
    def load(cls, http: HttpConfig, names: Names = _KEYS) -> "Access":
        return cls(_tls_context(http.tls, names) if http.tls else None, _token(http, names))

    def admits(self, authorization: str) -> bool:
        """Whether the header has the token as a bearer token, which is all that a keeper takes."""
        if self.token is None:
            return True
        scheme, _, offered = authorization.partition(" ")
        if scheme.lower() != "bearer" or not offered.isascii():
            return False
        return hmac.compare_digest(offered.strip(), self.token)

    def admits_password(self, authorization: str) -> bool:
        """Whether it has the token as any user's Basic password, which a browser can send."""
        scheme, _, offered = authorization.partition(" ")
        try:
            _, _, password = base64.b64decode(offered.strip(), validate=True).partition(b":")
        except ValueError:
            return False
        if self.token is None or scheme.lower() != "basic":
            return False
        return hmac.compare_digest(password, self.token.encode())


def following(current: Callable[[], Access]) -> ssl.SSLContext | None:
    """Makes a TLS context whose every handshake takes the certificate that was loaded last."""

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        latest = current().tls
        assert latest
        connection.context = latest

    if first := current().tls:
        first.sni_callback = choose
    return first


def _token(http: HttpConfig, names: Names) -> str | None:
    if not (path := http.bearer_token_file):
        return http.bearer_token.get_secret_value() if http.bearer_token else None
    content = _read(path, names.token_file)
    try:
        return bearer_token(content.decode("ascii", "replace"))
    except ValueError as error:
        raise ConfigError(f"{names.token_file}: {path}: {error}") from None


def _tls_context(tls: HttpTlsConfig, names: Names) -> ssl.SSLContext:
    def refuse_passphrase() -> NoReturn:
        raise ConfigError(f"{names.key_file}: {tls.key_file} is encrypted; give it unencrypted")

    for key, path, mark, what in [
        (names.cert_file, tls.cert_file, b"CERTIFICATE-----", "certificate"),
        (names.key_file, tls.key_file, b"PRIVATE KEY-----", "private key"),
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
            f"{names.tls}: {tls.key_file} and {tls.cert_file} are not a usable key and its "
            f"certificate: {cause}"
        ) from None
    return context


def _read(path: Path, key: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES)
    except OSError as error:
        raise ConfigError(f"{key}: cannot read {path}: {error.strerror}") from None
