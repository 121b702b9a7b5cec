"""The `events.registry` section. No message here quotes a value, since any may hold a secret."""

import re
from typing import Self
from urllib.parse import urlsplit
from uuid import UUID

from pydantic import SecretStr, field_validator, model_validator

from panstream.config.section import LocalPath, Section


class RegistryConfig(Section):
    url: str
    username: str | None = None
    password: SecretStr | None = None
    password_file: LocalPath | None = None
    token: SecretStr | None = None
    token_file: LocalPath | None = None
    ca_file: LocalPath | None = None
    cert_file: LocalPath | None = None
    key_file: LocalPath | None = None
    subject: str | None = None
    reject_ids: tuple[int | UUID, ...] = ()

    @field_validator("url")
    @classmethod
    def _safe_to_log(cls, value: str) -> str:
        if "@" in value:
            raise ValueError("give the credentials as username and password, not in the URL")
        try:
            parts = urlsplit(value)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or re.search(r"[^!-~]|[?#,]", value):
            raise ValueError("expected one URL, such as https://registry.example.com:8081")
        return value.rstrip("/")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        passwords = [item for item in (self.password, self.password_file) if item is not None]
        tokens = [item for item in (self.token, self.token_file) if item is not None]
        if len(passwords + tokens) > 1:
            raise ValueError("give only one of password, password_file, token and token_file")
        if (self.username is None) == bool(passwords):
            raise ValueError("a username and a password go together")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if (self.ca_file or self.cert_file) and not self.url.lower().startswith("https"):
            raise ValueError("certificates need a URL that starts with https")
        return self
