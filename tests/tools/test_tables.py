import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from panstream.errors import PanstreamError
from panstream.tools.tables import File, read_table

CLEAN = "zip,town,age\n00042,Köln,30\n00042,,41\n"
CELLS = {"zip": ["00042", "00042"], "town": ["Köln", ""], "age": ["30", "41"]}
RECORDS = [{"zip": "00042", "town": "Köln", "age": 30}, {"zip": "00042", "age": 41.0}]


def cells(data, wanted=()):
    table = read_table(File("file", data) if isinstance(data, bytes) else data, wanted)
    return {name: [item.texts[code] for code in item.codes] for name, item in table.items()}


def parquet():
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(RECORDS), out)
    return out.getvalue()


SAVED = {
    "clean": CLEAN.encode(),
    "windows": CLEAN.replace("\n", "\r\n").replace(",", ";").encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": f"Export of today,,\n,,\n{CLEAN},,\n\n".encode("utf-8-sig"),
    "gzip": gzip.compress(CLEAN.encode()),
    "lines": "\n".join(map(json.dumps, RECORDS)).encode(),
    "document": json.dumps(RECORDS, indent=2).encode(),
    "parquet": parquet(),
    "mapping": {"zip": ["00042"] * 2, "town": ["Köln", np.nan], "age": np.array([30, 41])},
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_cells(form):
    assert cells(SAVED[form]) == CELLS
    assert cells(SAVED[form], ["Age", "zip"]) == {"Age": CELLS["age"], "zip": CELLS["zip"]}


def test_a_path_reaches_into_a_record():
    assert cells(b'{"a": {"b": 1}}\n{"a": {"b": true}}', ["a.b"]) == {"a.b": ["1", "true"]}


@pytest.mark.parametrize("title", ["", "Export, March\n", "Source:;CRM;\n\n"])
def test_a_table_may_start_below_a_title_and_in_the_second_column(title):
    assert cells(f"{title};group;d1\n;a;5\n;b;3\n".encode()) == {
        "group": ["a", "b"],
        "d1": ["5", "3"],
    }


def test_a_missing_first_value_is_not_the_name_of_a_single_column():
    assert cells(b"visits\nNA\n3\n") == {"visits": ["NA", "3"]}


def test_a_number_that_can_be_read_either_way_names_the_option():
    with pytest.warns(UserWarning, match="1.250 is read as 1250; set --decimal-mark"):
        table = read_table(File("file", b"a;b\n1.250;x\n2.5;x\n"), ["a"])

    assert table["a"].numbers().tolist() == [1250, 2.5]


@pytest.mark.parametrize("top", ["", "visits\n", "A title\n\nvisits\n"])
def test_a_single_column_needs_no_header(top):
    assert list(cells(f"{top}3\n4\n".encode()).values()) == [["3", "4"]]


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("a,b\n3M,x\n11M,x\nn/a,x\n", [3, 11, np.nan]),
        ('a,b\n"$1,250.50",x\n7,x\n', [1250.5, 7]),
        ("a;b\n1.250;x\n2,5;x\n", [1250, 2.5]),
        ("a,b\n3M,x\n11k,x\n", None),
        ("a,b\nE11,x\nI10,x\n", None),
    ],
)
def test_numbers_as_people_write_them(text, numbers):
    file = File("file", text.encode(), decimal_mark="," if ";" in text else None)

    scale = read_table(file, ["a"])["a"].scale()

    np.testing.assert_equal(scale, numbers)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the file is empty"),
        (b"a,b\n", "the table has no rows"),
        (b"b,c\nsecret,2\n", "there is no column 'a'"),
        (b"a,b\n1,2\n\nsecret\n", "line 4: the row's cells do not match the header's"),
        (b'a,b\n1,"secret\n2,3\n', "line 2: a quotation mark"),
        (b'{"a": 1}\n{"a": "secret\n', "record 2 is not a JSON object"),
        (b"a,a\n1,2\n", "the header names 'a' twice"),
        (parquet()[:-20], "cut off"),
    ],
)
def test_a_bad_table_is_named_and_never_quoted(data, message):
    with pytest.raises(PanstreamError, match=f"file: .*{message}") as raised:
        cells(data, ["a"])

    assert "secret" not in str(raised.value)
