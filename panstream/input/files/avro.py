"""Reads an Avro container file, a block at a time."""

from collections.abc import Iterator
from typing import Any

import fastavro

from panstream.errors import PanstreamError
from panstream.input.files.pieces import Records, Request
from panstream.input.files.unpacking import refuse_bombs
from panstream.input.formats.avro_schemas import RecordReader, record_reader
from panstream.windows.batch import Reason


def avro_pieces(data: Any, request: Request) -> Iterator[Records]:
    try:
        blocks: Any = fastavro.block_reader(data)
        read, unpacked_bytes = record_reader(blocks.metadata["avro.schema"], (), ()), 0
        for block in blocks:
            size = block.bytes_.getbuffer().nbytes
            refuse_bombs("Avro", unpacked_bytes := unpacked_bytes + size, data.tell())
            if block.num_records > size:
                raise ValueError
            records = [_record(block.bytes_, read, request) for _ in range(block.num_records)]
            yield Records(records, typed=True)
    except Exception as error:  # fastavro raises all kinds on junk, and their texts may quote it
        if type(error) is PanstreamError or getattr(error, "errno", None):
            raise
        raise PanstreamError("the Avro data is cut off, damaged, or nested too deeply") from None


def _record(block: Any, read: RecordReader, request: Request) -> Any:
    start = block.tell()
    record = read(block)
    return Reason.TOO_LARGE if block.tell() - start > request.most_bytes else record
