"""The `events` section."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit
from uuid import UUID

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from panstream.config.section import KeyedError, LocalPath, OneOrMore, Section, SinglePath, Zone
from panstream.config.values import DecimalMark, Dialect

# Of the rules that turn a value into an id. A window keeps the edition that it began under.
ID_EDITION = 2
# Open windows depend on this default, so it can never change.
PLACEHOLDER_IDS = (
    "null",
    "NULL",
    "undefined",
    "None",
    "NaN",
    "[object Object]",
    "00000000-0000-0000-0000-000000000000",
)
_UNIT_BYTES = {"": 1, "b": 1, "kb": 10**3, "kib": 1 << 10, "mb": 10**6, "mib": 1 << 20}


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


def _size_bytes(value: object) -> int:
    match = re.fullmatch(r"(\d{1,12}) ?([a-z]*)", str(value).strip().lower().replace("_", ""))
    if not match or match[2] not in _UNIT_BYTES:
        raise ValueError(f"{value!r} is not a size: write whole bytes, KiB or MiB, as in 4MiB")
    size = int(match[1]) * _UNIT_BYTES[match[2]]
    if not 1000 <= size <= 64 << 20:
        raise ValueError(f"{value!r} is not between 1kB and 64MiB")
    return size


def _texts(value: object) -> object:
    if isinstance(value, list) and None in value:
        raise ValueError('write "null" and "NULL" in quotation marks')
    return value


Size = Annotated[int, BeforeValidator(_size_bytes, json_schema_input_type=int | str)]


class EventsConfig(Section):
    format: Literal["json", "avro", "protobuf"] = "json"
    user: Annotated[tuple[SinglePath, ...], Field(min_length=1, max_length=20), OneOrMore]
    placeholder_ids: Annotated[tuple[str, ...], OneOrMore, BeforeValidator(_texts)] = (
        PLACEHOLDER_IDS
    )
    id_spelling: Literal["exact", "loose"] = "exact"
    time: SinglePath | None = None
    time_format: str | None = None
    timezone: Zone = "UTC"
    batch: SinglePath | None = None
    key_format: Literal["text", "json", "integer", "avro", "protobuf"] = "text"
    max_record_bytes: Size = Field(1 << 20, alias="max_record_size")
    registry: RegistryConfig | None = None
    schema_file: LocalPath | None = None
    message: str | None = None
    framed: bool = False
    dialect: Dialect | None = None
    decimal_mark: DecimalMark | None = None

    @field_validator("time_format")
    @classmethod
    def _unit_or_pattern(cls, value: str | None) -> str | None:
        if value is None or value in ("s", "ms", "us", "ns") or _is_pattern(value):
            return value
        raise ValueError(f"{value!r} is not s, ms, us, ns or a pattern such as '%d/%m/%Y %H:%M'")

    @model_validator(mode="after")
    def _has_its_schemas(self) -> Self:
        if self.format != "json" and not (self.registry or self.schema_file):
            raise KeyedError(
                ("format",), f"{self.format} needs events.registry or events.schema_file"
            )
        if self.key_format in ("avro", "protobuf") and not self.registry:
            raise KeyedError(("key_format",), f"{self.key_format} needs events.registry")
        if self.format == "json" and self.schema_file:
            raise KeyedError(("schema_file",), "set events.format to avro or protobuf")
        if self.message and (self.format != "protobuf" or not self.schema_file):
            raise KeyedError(("message",), "this is for a Protobuf events.schema_file")
        if self.registry and self.schema_file:
            raise KeyedError(("schema_file",), "give this or events.registry, not both")
        return self

    @property
    def id_rules(self) -> tuple[str, ...]:
        """All that decides a record's id, and so cannot change while a window is open."""
        rules = list(self.user)
        if (placeholders := set(self.placeholder_ids) - {""}) != set(PLACEHOLDER_IDS):
            rules.append(f"placeholder_ids: {sorted(placeholders)}")
        if self.key_format != "text":
            rules.append(f"key_format: {self.key_format}")
        if self.id_spelling != "exact":
            rules.append(f"id_spelling: {self.id_spelling}")
        return tuple(rules)


def _is_pattern(value: str) -> bool:
    """Whether `strptime` can read a year with it. Without one, every event would be in 1900."""
    try:
        text = datetime(2026, 3, 4, tzinfo=UTC).strftime(value)
        return datetime.strptime(text, value).year == 2026  # noqa: DTZ007 (only the year is used)
    except (ValueError, re.error):
        return False
