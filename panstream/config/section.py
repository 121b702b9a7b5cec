"""What the sections of a config have in common."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationInfo,
)

from panstream.config import paths, values


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


OneOrMore = BeforeValidator(_listed)
Duration = Annotated[int, PlainValidator(values.duration_ms)]
PositiveDuration = Annotated[int, PlainValidator(values.positive_duration_ms)]
Zone = Annotated[str, AfterValidator(values.zone_name)]
Topic = Annotated[str, AfterValidator(values.topic)]
FieldPath = Annotated[str, AfterValidator(paths.field_path)]
SinglePath = Annotated[FieldPath, AfterValidator(paths.single_path)]
LocalPath = Annotated[Path, AfterValidator(_beside_config)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class KeyedError(ValueError):
    """A rule across several keys is broken; `key` is the one to change."""

    def __init__(self, key: tuple[str | int, ...], reason: str) -> None:
        super().__init__(reason)
        self.key = key
