"""Whole exports: folders of parts, archives, further codecs and Avro containers."""

import gzip
import io
import json
import zipfile
from datetime import date
from decimal import Decimal

import cramjam
import lz4.frame
import pytest

from panstream.errors import PanstreamError
from panstream.input.advice import FILE_ADVICE
from panstream.windows.batch import Reason
from tests.support.core import MARCH
from tests.support.inputs.files import as_avro, as_csv, as_parquet, cells_in, rows_in
from tests.support.inputs.serializers import avro_record, row
from tests.support.kernels import both_ways

SCHEMA = avro_record(user="string")
WRITERS = {
    "csv": as_csv,
    "json": lambda records: "".join(json.dumps(record) + "\n" for record in records).encode(),
    "csv.zst": lambda records: bytes(cramjam.zstd.compress(as_csv(records))),
    "csv.lz4": lambda records: lz4.frame.compress(as_csv(records)),
    "parquet": as_parquet,
    "avro": lambda records: as_avro(SCHEMA, records, codec="snappy"),
}
PARTS = {
    "day=2026-03-01/land=New%20Zealand/part-0": "ab",
    "day=2026-03-01/land=New%20Zealand/part-1": "c",
    "day=2026-03-01/land=__HIVE_DEFAULT_PARTITION__/part-0": "d",
}
MARKERS = {"_SUCCESS": b"", "._SUCCESS.crc": b"crc\0", "_temporary/0/part-9": b"user\nx\n"}
LANDS = ["New Zealand"] * 3 + [None]


def files_of(kind):
    parts = {
        f"{name}.{kind}": WRITERS[kind]([{"user": user} for user in users])
        for name, users in PARTS.items()
    }
    return parts | MARKERS | {"day=2026-03-01/land=NO/part-0": b""}


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def folder_of(path, files):
    for name, data in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    return path


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("packed", [False, True])
def test_parts_with_partition_columns(tmp_path, kind, packed):
    export = zipped(files_of(kind)) if packed else folder_of(tmp_path, files_of(kind))
    expected = [row(user, MARCH, land) for user, land in zip("abcd", LANDS, strict=True)]

    assert both_ways(lambda: rows_in(export, ["land"], time="day")) == (expected, expected)
    assert cells_in(export, ["land", "user"]) == {
        "land": [land or "" for land in LANDS],
        "user": list("abcd"),
    }
    assert list(cells_in(export, ["land"])) == ["land"]


@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
def test_a_files_own_column_outranks_its_folder(tmp_path, kind):
    folder_of(tmp_path, {"land=NO/part": WRITERS[kind]([{"user": "a", "land": "SE"}])})

    assert rows_in(tmp_path, ["land"]) == [row("a", 0, "SE")]


def test_a_zip_of_compressed_json_as_amplitude_gives_it():
    hours = {
        f"1234/1234_2026-03-01_{hour}#0.json.gz": gzip.compress(b'{"user": "%d"}\n' % hour)
        for hour in range(2)
    }

    assert rows_in(zipped(hours | {"__MACOSX/1234/._x": b"\0"})) == [row("0", 0), row("1", 0)]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_an_avro_container(codec):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    day = {"type": "int", "logicalType": "date"}
    schema = avro_record(user=["null", "string"], day=day, price="float", total=decimal)
    event = {"day": date(2026, 3, 1), "price": 19.99, "total": Decimal("1.50")}
    records = [event | {"user": user} for user in ("a", None, "x" * 2000)] * 50

    data = as_avro(schema, records, codec=codec, sync_interval=5000)
    rows = rows_in(data, ["price", "total"], time="day", max_record_size=1000)

    assert rows == [row("a", MARCH, "19.99", "1.5"), Reason.NO_USER, Reason.TOO_LARGE] * 50


def encrypted():
    data = bytearray(zipped({"a.csv": b"user\nSECRET\n"}))
    data[data.index(b"PK\1\2") + 8] |= 1
    return bytes(data)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"[Content_Types].xml": b"SECRET"}), "events: this is an Excel workbook"),
        (zipped({"_delta_log/0.json": b"", "a": b"user\nSECRET"}), "events: this is a Delta table"),
        (zipped({"_SUCCESS": b""}), "events: there is no file of data in it"),
        (zipped({"a.csv": b"id\nSECRET\n"}), "events/a.csv: neither JSON Lines nor CSV"),
        (zipped({"a.csv": b"user\nSECRET\n"}).replace(b"+-", b"+."), "cut off or damaged"),
        (encrypted(), "events: the zip archive is encrypted"),
        (bytes(cramjam.zstd.compress(b"user\nSECRET\n"))[:-3], "the zstd data is cut off"),
        (bytes(cramjam.brotli.compress(b'{"user": "SECRET"}\n' * 50)), "such as Brotli"),
        (as_avro(SCHEMA, [{"user": "SECRET"}])[:-20], "the Avro data is cut off"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_is_refused_by_its_cause(content, message):
    with pytest.raises(PanstreamError, match=message) as error:
        rows_in(content)

    assert "SECRET" not in str(error.value)


def test_advice_about_a_file_names_no_setting_of_kafka():
    only_kafka = {Reason.TOMBSTONE, Reason.LATE, Reason.UNKNOWN_SCHEMA, Reason.MISPLACED}
    text = " ".join(FILE_ADVICE[reason] for reason in set(Reason) - only_kafka)

    assert [
        word for word in ("kafka.", "events.format", "framed", "registry") if word in text
    ] == []


def test_a_linked_folder_of_parts_is_not_passed_over(tmp_path):
    folder_of(tmp_path, {"export/day=1/part": b"user\na\n", "elsewhere/part": b"user\nb\n"})
    (tmp_path / "export/day=2").symlink_to(tmp_path / "elsewhere")

    assert rows_in(tmp_path / "export", ["day"]) == [row("a", 0, "1"), row("b", 0, "2")]
