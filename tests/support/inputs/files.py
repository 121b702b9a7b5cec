"""Small files in each format, and the rows that `replay` and the tools make of them."""

import csv
import io
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from panstream.config.events import EventsConfig
from panstream.input.columns import BatchBuilder
from panstream.input.files.reading import read_batches
from panstream.tools.tables import File, read_table
from panstream.windows.batch import Needs
from tests.support.inputs.serializers import rows_of


def as_csv(records, **rules):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(records[0]), **rules)
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue().encode()


def as_parquet(table, **options):
    file = io.BytesIO()
    table = pa.Table.from_pylist(table) if isinstance(table, list) else pa.table(table)
    pq.write_table(table, file, **options)
    return file.getvalue()


def as_avro(schema, records, **options):
    file = io.BytesIO()
    fastavro.writer(file, schema, records, **options)
    return file.getvalue()


def replayed(content, fields=(), ranged=(), **events):
    """The rows of a text, some bytes or a path, and the warnings about them."""
    config = EventsConfig.model_validate({"user": "user"} | events)
    builder = BatchBuilder(config, Needs(frozenset(fields), quantities=frozenset(ranged)))
    content = content.encode() if isinstance(content, str) else content
    batches = read_batches(
        content if isinstance(content, Path) else io.BytesIO(content), "events", builder
    )
    return [item for batch in batches for item in rows_of(batch)], builder.warnings


def rows_in(content, fields=(), ranged=(), **events):
    """Of a file that gives no cause for a warning."""
    rows, warnings = replayed(content, fields, ranged, **events)
    assert warnings == {}
    return rows


def cells_in(content, wanted=(), **options):
    content = content.encode() if isinstance(content, str) else content
    table = read_table(File("file", content, **options), wanted)
    return {name: [item.texts[code] for code in item.codes] for name, item in table.items()}
