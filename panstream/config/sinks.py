"""The `sinks` section."""

from typing import Annotated, Literal

from pydantic import Field

from panstream.config.section import LocalPath, Section, Topic


class StdoutSinkConfig(Section):
    type: Literal["stdout"]


class FileSinkConfig(Section):
    type: Literal["file"]
    path: LocalPath


class KafkaSinkConfig(Section):
    type: Literal["kafka"]
    topic: Topic


SinkConfig = Annotated[
    StdoutSinkConfig | FileSinkConfig | KafkaSinkConfig, Field(discriminator="type")
]
