"""What a record means, and whether a file is read, never depends on another user's values."""

import gzip
import json
from random import Random

import pyarrow as pa
import pytest

from panstream.errors import PanstreamError
from panstream.input.files import unpacking
from panstream.windows.batch import Reason
from tests.support.core import MARCH
from tests.support.inputs.files import as_avro, as_csv, as_parquet, cells_in, replayed
from tests.support.inputs.serializers import avro_record, row

NAMES = ["note", "user", "time", "amount"]
ROWS = 8
ONE_LINE = [
    *("", '"', '"open', 'shut"', '""', "\\", '\\"', "'", "12.5", "12,5", "10%", "1,250", "1.250"),
    *("x;user;device;time;amount;note", "x,user,device,time,amount,note,y", "user", "NULL", "\0"),
    *('{"user": "z"}', '}{"user": "z"}', "]", "é", "\ufeff", "1.2E+16", "1772323200", "x" * 1500),
]
ANYTHING = [*ONE_LINE, "a\tb", "a|b", "a\nb", '"\n"', "a\r\nb", "\nx,z,1,1\n", '\n{"user": "z"}']


def joined(separator):
    def write(records):
        lines = [NAMES, *(record.values() for record in records)]
        return "".join(separator.join(cells) + "\n" for cells in lines).encode()

    return write


def spark(records):
    def cell(text):
        return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))

    return joined(",")([{name: cell(text) for name, text in item.items()} for item in records])


def dictionaries(records):
    columns = {name: pa.array([item[name] for item in records]) for name in NAMES}
    return as_parquet({name: column.dictionary_encode() for name, column in columns.items()})


def json_lines(records):
    return "\n".join(map(json.dumps, records)).encode()


AVRO = avro_record(**dict.fromkeys(NAMES, "string"))
# How to write a file, the values that its writer can hold, and the config that it needs.
FORMATS = {
    "csv": (as_csv, ANYTHING, {}),
    "semicolons": (lambda records: as_csv(records, delimiter=";"), ANYTHING, {}),
    "quoted tsv": (lambda items: as_csv(items, delimiter="\t"), ANYTHING, {"dialect": "standard"}),
    "database tsv": (joined("\t"), ONE_LINE, {}),
    "database bars": (joined("|"), ONE_LINE, {}),
    "unquoted csv": (joined(","), ONE_LINE, {"dialect": "unquoted"}),
    "spark": (spark, ANYTHING, {"dialect": "backslash"}),
    "utf-16": (lambda records: as_csv(records).decode().encode("utf-16"), ANYTHING, {}),
    "bad bytes": (lambda records: as_csv(records).replace("é".encode(), b"\x81\xe9"), ANYTHING, {}),
    "json lines": (json_lines, ANYTHING, {}),
    "gzip": (lambda records: gzip.compress(json_lines(records)), ANYTHING, {}),
    "back to back": (lambda records: json_lines(records).replace(b"\n", b""), ANYTHING, {}),
    "json text": (lambda records: json_lines(map(json.dumps, records)), ANYTHING, {}),
    "array": (lambda records: json.dumps(records).encode(), ANYTHING, {}),
    "indented": (lambda records: json.dumps(records, indent=1).encode(), ANYTHING, {}),
    "parquet": (as_parquet, ANYTHING, {}),
    "parquet dictionaries": (dictionaries, ANYTHING, {}),
    "avro": (lambda records: as_avro(AVRO, records), ANYTHING, {}),
}
SETTINGS = {"user": ["user", "device"], "time": "time", "max_record_size": 1000}


def settled(name, read, files, *arguments, **settings):
    """If a file could mean two things, all are read with the dialect that their writer has."""
    try:
        return [read(file, *arguments, **settings) for file in files]
    except PanstreamError as error:
        if "dialect by what wrote the file" not in str(error):
            raise
    dialect = "unquoted" if "database" in name else "standard"
    return [read(file, *arguments, **settings, dialect=dialect) for file in files]


def population(random, values):
    """The others hold odd values too, since it takes two stray marks to swallow a row."""
    notes = [value for value in values if len(value) < 20 and "," not in value]
    return [
        {"note": random.choice(notes), "user": f"zoë{user}", "time": str(MARCH), "amount": "1.250"}
        for user in range(ROWS)
    ]


def with_one_changed(random, records, values):
    place = random.choice([0, 0, *range(ROWS)])
    changes = {name: random.choice(values) for name in random.sample(NAMES, random.randint(1, 3))}
    return place, [*records[:place], records[place] | changes, *records[place + 1 :]]


@pytest.mark.parametrize("name", FORMATS)
def test_the_other_rows_are_read_as_before(monkeypatch, name):
    write, values, events = FORMATS[name]
    for seed in range(120):
        random = Random(seed)
        monkeypatch.setattr(unpacking, "_CHUNK_CHARACTERS", random.choice([150, 1 << 19]))
        records = population(random, values)
        place, changed = with_one_changed(random, records, values)

        files, settings = [write(records), write(changed)], SETTINGS | events
        (before, _), (after, _) = settled(name, replayed, files, ["note"], ["amount"], **settings)

        assert [item[:2] for item in before] == [row(item["user"]) for item in records], seed
        assert after[:place] + after[place + 1 :] == before[:place] + before[place + 1 :], seed


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "unquoted csv"])
@pytest.mark.parametrize("wanted", [[], ["user", "note"]])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_so_they_are_for_the_offline_tools(name, wanted):
    write, values, events = FORMATS[name]
    values = [value for value in values if value != '\\"' or events]
    for seed in range(40):
        random = Random(seed)
        records = population(random, values)
        place, changed = with_one_changed(random, records, values)

        before, after = settled(name, cells_in, [write(records), write(changed)], wanted, **events)

        assert before["user"] == [item["user"] for item in records], seed
        for cells in *before.values(), *after.values():
            del cells[place]
        assert after == before, seed


def test_a_row_cannot_stand_in_for_a_header_that_lacks_a_column():
    with pytest.raises(Exception, match="line 1: the header has no column 'time'"):
        replayed("user,note\na,x;user;time\n", time="time")


@pytest.mark.parametrize(("separator", "dialect"), [("\t", None), (",", "unquoted")])
def test_a_stray_mark_in_the_first_row_does_not_move_the_header(separator, dialect):
    text = 'user,note,kind\na,"open,1\nb,x,2\nc,x,3\n'.replace(",", separator)

    assert cells_in(text, dialect=dialect)["user"] == list("abc")


@pytest.mark.parametrize("chunk_characters", [97, 505, 506, 507, 1500])
@pytest.mark.parametrize(
    ("opening", "closing", "between"), [('"', '"""', ","), (', "z": [[', "]]", "\n")]
)
def test_stray_marks_in_large_json_records_hide_no_others(
    monkeypatch, opening, closing, between, chunk_characters
):
    monkeypatch.setattr(unpacking, "_CHUNK_CHARACTERS", chunk_characters)
    other = '{\n "user": "b"}'
    records = [other, f'{{"x": "{"x" * 3000}"{opening}}}', other, f'{{"x": {closing}}}', other]

    with pytest.raises(PanstreamError, match="record 2 of this JSON document"):
        replayed(between.join(records), max_record_size=1000)


def test_one_long_value_in_a_parquet_dictionary_is_one_large_row():
    users = pa.array([*"ab" * 500, "x" * 2000]).dictionary_encode()

    rows, _ = replayed(as_parquet({"user": users}), max_record_size=1000)

    assert rows == [*[row("a", 0), row("b", 0)] * 500, Reason.TOO_LARGE]


@pytest.mark.parametrize("nest", [False, True])
def test_text_in_parquet_that_is_not_utf8_costs_one_row(nest):
    texts = pa.array([b"a", b"\xff", b"b"]).view(pa.string())
    column = pa.ListArray.from_arrays([0, 1, 2, 3], texts) if nest else texts

    rows, _ = replayed(as_parquet({"user": column}), user="user.0" if nest else "user")

    assert rows == [row("a", 0), Reason.MALFORMED, row("b", 0)]
