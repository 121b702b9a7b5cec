"""What the fuzzers run: each parser, with inputs to start from.

A target raises if its parser crashes, lets one record affect another, or repeats a value.
"""

import base64
import contextlib
import functools
import gzip
import io
import json
import tempfile
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from aiokafka.errors import CorruptRecordException, UnsupportedCodecError
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from panstream.config.events import EventsConfig
from panstream.config.loading.loader import load_as_written
from panstream.daemon.kafka.pieces import PartitionData, Reading, pieces
from panstream.errors import ConfigError, PanstreamError
from panstream.input.columns import BatchBuilder, build_rows, value_paths
from panstream.input.files.reading import read_batches
from panstream.input.formats import avro_records, protobuf_records
from panstream.input.formats.parsing import Parser, SchemaError
from panstream.input.registry.client import RegistrySchema
from panstream.input.times import BAD_TIME, TimeReader
from panstream.windows.batch import Needs
from tests.support.inputs.serializers import (
    avro_record,
    decoder_of,
    descriptor_set,
    message_class,
    rows_of,
)
from tests.support.kernels import both_ways
from tests.support.system import ROOT

MARK = "MARKED"
SETTINGS = {"user": ["user", "tags.id"], "time": "time", "batch": "more"}
FIELDS = frozenset({"amount", "tags.id"})
BUILDER = BatchBuilder(
    EventsConfig(**SETTINGS),
    Needs(FIELDS, dense_numbers=True, quantities=frozenset({"amount", "more.*.amount"})),
)

INNER = {"user": MARK, "time": 1772323200, "amount": 1.5, "tags": {"id": MARK}, "more": []}
EVENT = INNER | {"more": [INNER]}
TIMES = [
    "2026-03-01T14:05:00.5+01:00[Europe/Paris]",
    "Sun Mar 01 2026 2:05:00 PM GMT+0100 (CET)",
    "01/Mar/2026:24:00:00 +0000",
    "1,772,370,300",
]
CSV = f'title\nuser;time;amount;tags\n{MARK};2026-03-01;1.250,5;"{{""id"": ""{MARK}""}}"\n'
AVRO = avro_record(
    user=["null", "string", {"type": "bytes", "logicalType": "decimal", "precision": 9}],
    time={"type": "long", "logicalType": "local-timestamp-millis"},
    amount="double",
    tags={"type": "map", "values": "string"},
    more={"type": "array", "items": "Event"},
)
PROTO = {
    "e.proto": """syntax = "proto3"; import "google/protobuf/struct.proto";
        message Event {
          optional string user = 1; int64 time = 2; double amount = 3;
          google.protobuf.Struct tags = 4; repeated Event more = 5; map<int32, Kind> kinds = 6;
          enum Kind { A = 0; }
        }"""
}
CONFIG = f"""\
kafka: {{bootstrap_servers: "[::1]:9092", topics: [a], group_id: g}}
events:
  format: avro
  user: [a.b, $key]
  time_format: "%d/%m/%Y"
  max_record_size: 2MiB
  registry: {{url: "http://127.0.0.1:1", token: {MARK}}}
queries:
  - &q {{name: q, window: 28d, slide: 1d, epsilon: 1, expected_users: {{default: 5}},
       timezone: Europe/Paris, where: {{n: {{gt: 1}}}}, group_by: {{fields: {{c: [NO]}}}}}}
  - {{<<: *q, name: r, slide: ~, window: {{start: 2026-03-01, end: 2026-04-01}}}}
state: {{dir: ~/state}}
"""


def _written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


AVRO_RECORD = _written(lambda file: fastavro.schemaless_writer(file, AVRO, EVENT))
PROTO_RECORD = b"\0" + message_class(PROTO, "Event")(**EVENT).SerializeToString()
DESCRIPTOR = FileDescriptorSet.FromString(descriptor_set(PROTO)).file[-1].SerializeToString()


def _rows(parse, values):
    records = Parser(parse).parse_all(values, 1 << 20)
    return rows_of(build_rows(BUILDER, records, typed=True).batch)


def _avro(schema):
    return avro_records.from_registry(value_paths(BUILDER), RegistrySchema("avro", schema, {}))


def _protobuf(descriptor):
    schema = RegistrySchema("protobuf", base64.b64encode(descriptor).decode(), {})
    return protobuf_records.from_registry(value_paths(BUILDER), schema)


def _record_target(rows, good):
    def target(data):
        assert rows([good, data, good]) == [*alone, *rows([data]), *alone]

    alone = rows([good])
    assert all(isinstance(row, tuple) for row in alone)
    return target, [good]


def _json_rows(decoder, values):
    return rows_of(decoder.decode(values, values).batch)


def _json_kernel(data):
    """Several records, so that the kernel reads some by the shapes of others."""
    fast, plain = both_ways(lambda: rows_of(_UNKEYED.decode(data.split(b"\n")).batch))
    assert fast == plain


def _batches(data):
    """The checksum is put right, or nothing would get past it."""
    sealed = data[:17] + calc_crc32c(data[21:]).to_bytes(4) + data[21:]
    if len(data) > 61 and data[16] == 2:
        with contextlib.suppress(CorruptRecordException, UnsupportedCodecError):
            for piece in pieces(PartitionData(sealed, 0, len(sealed)), 0, (), Reading()):
                _UNKEYED.decode(piece.records.values)


def _batch_of(values):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, 0, 0, 1 << 20)
    for offset, value in enumerate(values):
        builder.append(offset, 0, b"key", value, [])
    return bytes(builder.build())


def _time(data, reader=TimeReader(BUILDER.events)):  # noqa: B008
    assert BAD_TIME <= reader.read([data.decode(errors="surrogateescape")])[0] < 8e12


def _file(data):
    try:
        for _ in read_batches(io.BytesIO(data), "file", BUILDER):
            pass
    except PanstreamError as error:
        message = str(error)
    else:
        return
    assert MARK[:4] not in message


def _avro_schema(data):
    with contextlib.suppress(SchemaError):
        _rows(_avro(data), [AVRO_RECORD, data])


def _protobuf_schema(data):
    with contextlib.suppress(SchemaError):
        _rows(_protobuf(data), [PROTO_RECORD])


def _config(data):
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(ConfigError):
        file.write(data)
        file.flush()
        load_as_written(Path(file.name))


_LINES = "".join(json.dumps(event) + "\n" for event in (EVENT, INNER))
_TABLE = pa.Table.from_pylist([EVENT] * 3)
_KEYED = decoder_of(FIELDS | {"$key.tags.id"}, **SETTINGS)
_UNKEYED = decoder_of(FIELDS, **SETTINGS)
TARGETS = {
    "json": _record_target(functools.partial(_json_rows, _KEYED), json.dumps(EVENT).encode()),
    "json-kernel": (_json_kernel, [2 * _LINES.encode()]),
    "kafka-batch": (_batches, [_batch_of(_LINES.encode().splitlines())]),
    "avro": _record_target(functools.partial(_rows, _avro(json.dumps(AVRO))), AVRO_RECORD),
    "protobuf": _record_target(functools.partial(_rows, _protobuf(DESCRIPTOR)), PROTO_RECORD),
    "time": (_time, [text.encode() for text in TIMES]),
    "text-file": (
        _file,
        [
            *(text.encode() for text in (CSV, _LINES, json.dumps([EVENT], indent=1))),
            CSV.encode("utf-16"),
            gzip.compress(CSV.encode(), mtime=0),
        ],
    ),
    "parquet": (_file, [_written(lambda file: pq.write_table(_TABLE, file, compression="none"))]),
    "avro-schema": (_avro_schema, [json.dumps(AVRO).encode()]),
    "protobuf-schema": (_protobuf_schema, [DESCRIPTOR]),
    "config": (_config, [CONFIG.encode(), (ROOT / "configs/daemon.yaml").read_bytes()]),
}
