"""The `http` section."""

import re
from typing import Annotated, Self

from pydantic import (
    PlainValidator,
    SecretStr,
    field_validator,
    model_validator,
)

from panstream.config import values
from panstream.config.section import LocalPath, Section
from panstream.config.values import Address


def bearer_token(text: str) -> str:
    """The token, without the line break that a file usually ends with."""
    if not re.fullmatch(r"[!-~]{1,4096}", text.strip()):
        raise ValueError("a token is 1 to 4,096 visible ASCII characters, without spaces")
    return text.strip()


class HttpTlsConfig(Section):
    cert_file: LocalPath
    key_file: LocalPath


class HttpConfig(Section):
    listen: Annotated[Address, PlainValidator(lambda value: values.address(value))] = Address(
        "127.0.0.1", 9464
    )
    enable_reload: bool = False
    watch_config: bool = False
    tls: HttpTlsConfig | None = None
    bearer_token: SecretStr | None = None
    bearer_token_file: LocalPath | None = None

    @field_validator("tls", "bearer_token", "bearer_token_file", mode="before")
    @classmethod
    def _given(cls, value: object) -> object:
        """Refuse a blank value, so that a template's gap does not open the server to everyone."""
        if value is None:
            raise ValueError("a value is required")
        return value

    @field_validator("bearer_token")
    @classmethod
    def _token(cls, value: SecretStr) -> SecretStr:
        return SecretStr(bearer_token(value.get_secret_value()))

    @model_validator(mode="after")
    def _one_token(self) -> Self:
        if self.bearer_token and self.bearer_token_file:
            raise ValueError("give bearer_token or bearer_token_file, not both")
        return self

    @property
    def files(self) -> list[LocalPath]:
        certificate = [self.tls.cert_file, self.tls.key_file] if self.tls else []
        return certificate + ([self.bearer_token_file] if self.bearer_token_file else [])
