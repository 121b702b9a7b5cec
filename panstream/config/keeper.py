"""The `keeper` section."""

import contextlib
import ipaddress
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from panstream.clock import UNIT_MS
from panstream.config.http import bearer_token
from panstream.config.kafka import TlsSetting
from panstream.config.section import KeyedError, LocalPath, PositiveDuration, Section

DEFAULT_PAD_EVERY_MS = UNIT_MS["h"]


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class KeeperConfig(Section):
    url: str
    token: SecretStr | None = None
    token_file: LocalPath | None = None
    tls: TlsSetting = None
    pad_every_ms: PositiveDuration = Field(DEFAULT_PAD_EVERY_MS, alias="pad_every")

    @field_validator("url")
    @classmethod
    def _address(cls, value: str) -> str:
        try:
            parts = urlsplit(value)
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_url = False
        if "@" in value:
            raise ValueError("an address takes no user or password; give keeper.token_file")
        if not is_url or parts.query or parts.fragment or value.split() != [value]:
            raise ValueError("expected an address such as https://keeper.example.com:9465")
        if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
            raise ValueError("a keeper that is not on loopback needs https")
        return parts.geturl().rstrip("/")

    @field_validator("token")
    @classmethod
    def _token(cls, value: SecretStr | None) -> SecretStr | None:
        return value and SecretStr(bearer_token(value.get_secret_value()))

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if bool(self.token) == bool(self.token_file):
            raise ValueError("give one of token and token_file")
        if self.tls and not self.has_tls:
            raise KeyedError(("tls",), "it needs a url that starts with https")
        if self.pad_every_ms < UNIT_MS["s"]:
            raise KeyedError(("pad_every",), "the shortest is 1s")
        return self

    @property
    def has_tls(self) -> bool:
        return self.url.startswith("https:")

    @property
    def is_on_loopback(self) -> bool:
        return is_loopback(urlsplit(self.url).hostname or "")
