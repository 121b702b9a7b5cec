"""CSV, TSV and JSON as databases, Spark and Firehose write them."""

import json

import pytest

from panstream.errors import PanstreamError
from panstream.input.files import unpacking
from panstream.windows.batch import Reason
from tests.support.inputs.files import as_csv, cells_in, replayed, rows_in
from tests.support.inputs.serializers import read, row
from tests.support.kernels import both_ways

USERS = [row(user, 0) for user in "abcd"]
SPARK = "user,props,path\n"
SPARK += 'a,"{\\"plan\\":\\"pro\\",\\"n\\":1}",C:\\\nb,"{\\"plan\\":\\"x\\\\\\\\y\\"}",D\n'


def titled(separator, *titles):
    rows = zip(["user", *"abcd"], ["title", *titles], ["kind", *"vvvv"], strict=True)
    return "".join(separator.join(cells) + "\n" for cells in rows)


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize(
    ("titles", "dialect"),
    [
        (['"Best of', "x", "x", 'Monitor 27"'], "unquoted"),
        (['"Best of', "x", "x", 'A 27" monitor'], None),
        (["x", '"never closed', "x", "x"], None),
        (['"Up" and away', '"', '"', '5" by 7"'], "unquoted"),
        (['"Up" and away', '"', "x", '5" by 7"'], None),
    ],
)
def test_a_database_writes_quotation_marks_as_they_are(separator, titles, dialect):
    text = titled(separator, *titles)
    expected = [row(user, 0, title) for user, title in zip("abcd", titles, strict=True)]

    assert both_ways(lambda: rows_in(text, ["title"], dialect=dialect)) == (expected, expected)
    assert cells_in(text, ["title"], dialect=dialect) == {"title": titles}


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("order", ["utk", "tuk", "ukt"])
def test_a_spreadsheet_quotes_its_cells_of_several_lines(monkeypatch, separator, order):
    monkeypatch.setattr(unpacking, "_CHUNK_CHARACTERS", 20)
    titles = ['say "hi"', "one\n\ntwo\nthree " + "long " * 9 + "end", f"a{separator}b", "x"]
    records = [
        {name: {"u": user, "t": title, "k": "v"}[name] for name in order}
        for user, title in zip("abcd", titles, strict=True)
    ]

    rows = rows_in(as_csv(records, delimiter=separator), ["t"], user="u")

    assert rows == [row(user, 0, title) for user, title in zip("abcd", titles, strict=True)]


def test_a_cell_that_looks_like_rows_means_what_the_dialect_says():
    text = titled(",", '"Best of', "x", '27"', "x")

    assert rows_in(text, dialect="standard") == [USERS[0], USERS[3]]
    assert rows_in(text, dialect="unquoted") == USERS


def test_tabs_and_line_ends_in_one_cell():
    data = as_csv([{"user": "a", "note": "x\nb\ty"}], delimiter="\t")

    assert rows_in(data, ["note"], dialect="standard") == [row("a", 0, "x\nb\ty")]


def test_a_mark_that_is_never_closed_costs_its_own_row():
    rows, warnings = replayed(titled(",", "x", '"open', '"a, b"', "x"))

    assert rows == [USERS[0], Reason.MALFORMED, *USERS[2:]]
    assert "line 3" in warnings["dialect"]


@pytest.mark.parametrize("separator", ",\t")
def test_sparks_backslashes(separator):
    text = SPARK.replace(",", separator).replace(f'"{separator}\\', '",\\')
    fields = ["path", "props.plan"]
    expected = [row("a", 0, "C:\\", "pro"), row("b", 0, "D", "x\\y")]

    rows, warnings = replayed(text, fields)

    assert (rows, "events.dialect" in warnings["dialect"]) == ([Reason.MALFORMED] * 2, True)
    assert both_ways(lambda: rows_in(text, fields, dialect="backslash")) == (expected, expected)
    assert cells_in(text, ["props.plan"], dialect="backslash") == {"props.plan": ["pro", "x\\y"]}
    with pytest.raises(PanstreamError, match=r"line 2: .* Set --dialect to backslash"):
        cells_in(text)


@pytest.mark.parametrize(
    ("separator", "mark", "amounts"),
    [
        (",", None, [1.25, 1250, 12.5, 10]),
        (";", None, [1250, 1.25, 12.5, 10]),
        (";", ".", [1.25, 1250, 12.5, 10]),
        (",", ",", [1250, 1.25, 12.5, 10]),
    ],
)
def test_the_decimal_mark_follows_from_the_config_or_the_separator(separator, mark, amounts):
    text = titled(separator, "1.250", '"1,250"', '"12,5"', "10%")

    rows, warnings = replayed(text, ranged=["title"], decimal_mark=mark)

    assert [amount for _, _, amount in rows] == amounts
    assert ("events.decimal_mark" in str(warnings)) == (separator == ";" and not mark)


RECORDS = [{"user": user, "note": '}{"user": "x"} }{'} for user in "abcd"]
LINES = list(map(json.dumps, RECORDS))


@pytest.mark.parametrize(
    "text",
    [
        "".join(LINES),
        " ".join(LINES),
        f"{LINES[0]}\n{LINES[1]}{LINES[2]}\n{LINES[3]}",
        "\n".join(map(json.dumps, LINES)),
        json.dumps(LINES, indent=1),
        json.dumps(json.dumps(RECORDS)),
    ],
)
def test_objects_back_to_back_or_inside_json_text(text):
    assert both_ways(lambda: rows_in(text)) == (USERS, USERS)
    assert cells_in(text, ["user"]) == {"user": list("abcd")}


@pytest.mark.parametrize("value", ["".join(LINES), "\n".join(LINES), json.dumps(LINES)])
def test_the_same_in_one_kafka_record(value):
    expected = [row(user) for user in "abcd"]

    assert read([value.encode()]) == read([b"\0\0\0\0\1" + value.encode()]) == expected
    assert read([json.dumps(line).encode() for line in LINES]) == expected


def test_objects_back_to_back_are_each_within_the_limit_or_over_it(monkeypatch):
    monkeypatch.setattr(unpacking, "_CHUNK_CHARACTERS", 97)
    large = json.dumps({"user": "x", "note": "x" * 5000})

    rows = rows_in("".join([*LINES * 20, large, '{"user": tru}', *LINES]), max_record_size=1000)

    assert rows == [*USERS * 20, Reason.TOO_LARGE, Reason.MALFORMED, *USERS]
