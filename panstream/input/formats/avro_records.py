"""Parses Avro records."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

from panstream.config.events import EventsConfig
from panstream.input.formats.avro_schemas import record_reader
from panstream.input.formats.parsing import FRAME_BYTES, Parse, schema_id
from panstream.input.paths import Parts
from panstream.input.registry.client import Schema
from panstream.windows.batch import Reason


def from_file(paths: Sequence[Parts], events: EventsConfig) -> Parse:
    """Nothing in the bytes says whether they are framed: Avro, too, can start with zeros."""
    assert events.schema_file
    parse = _parser(paths, events.schema_file.read_bytes(), ())

    def parse_framed(value: bytes) -> Any:
        return Reason.MALFORMED if schema_id(value) is None else parse(value[FRAME_BYTES:])

    return parse_framed if events.framed else parse


def from_registry(paths: Sequence[Parts], schema: Schema) -> Parse:
    return _parser(paths, schema.text, schema.references.values())


def compiled(schema: Schema) -> Schema:
    from_registry((), schema)
    return schema


def _parser(paths: Sequence[Parts], text: str | bytes, references: Iterable[str]) -> Parse:
    read = record_reader(text, references, {part for parts in paths for part in parts})

    def parse(value: bytes) -> Any:
        file = io.BytesIO(value)
        record = read(file)
        # Bytes left over mean that another schema wrote them.
        return Reason.MALFORMED if file.read(1) else record

    return parse
