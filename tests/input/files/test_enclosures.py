"""With no dialect, quotation marks never silently hide other users' rows, or invent rows."""

import csv
import gzip
import io
from collections import Counter
from random import Random

import pytest
from typer.testing import CliRunner

from panstream.cli.main import app
from panstream.errors import PanstreamError
from panstream.input.files import unpacking
from panstream.windows.batch import Reason
from tests.support.core import MARCH
from tests.support.inputs.files import cells_in, replayed, rows_in
from tests.support.inputs.serializers import row
from tests.support.kernels import both_ways

NAMES = ["user", "time", "note", "other"]
ASKS = r"^events: line \d+: a quotation mark here and one on line \d+ .* Set events\.dialect"
LIMIT = 1000
SWALLOWING = f'user,time,note\nsecret,{MARCH},"open\nb,{MARCH},x\nshort\nsecret,{MARCH},shut"\n'


def outcome(data, **events):
    """The rows that count, or None if the reader asks for the dialect. The kernel must agree."""

    def attempt():
        try:
            return replayed(data, max_record_size=LIMIT, **events)[0]
        except PanstreamError as error:
            return str(error)

    fast, plain = both_ways(attempt)
    assert fast == plain
    if isinstance(fast, str):
        assert "Set events.dialect by what wrote the file" in fast
        return None
    return [item for item in fast if not isinstance(item, Reason)]


def layout(random, monkeypatch):
    monkeypatch.setattr(unpacking, "_CHUNK_CHARACTERS", random.choice([60, 500, 1 << 19]))
    return random.choice(",;\t|"), random.sample(NAMES, len(NAMES))


def cells_of(names, user, **others):
    cells = {"user": user, "time": str(MARCH), "note": "n", "other": "o"} | others
    return [cells[name] for name in names]


@pytest.mark.parametrize("time", ["time", None])
def test_stray_marks_in_a_file_that_quotes_nothing_cost_nobody_else(monkeypatch, time):
    marks = ['"', '"open', 'shut"', ' "open', '"""', '5" by 7', "", '\\"', "x" * LIMIT + '"']
    marks += ['"open', 'shut"'] * 4 + ['"' + "x" * 2 * LIMIT]
    stopped = Counter()
    for seed in range(400):
        random = Random(seed)
        separator, names = layout(random, monkeypatch)
        least = 1 + max(map(names.index, ["user", time or "user"]))
        users = [f"u{number}" for number in range(random.choice([1, 3, 80]))]
        widths = random.choice([[4], [least], [least, 4]])
        rows = [cells_of(names, user)[: random.choice(widths)] for user in users]
        junk = [[], [""] * 4, names, ["short"], ["wide"] * 7]
        for line in random.sample(junk, random.randint(0, 2)):
            rows.insert(random.randint(0, len(rows)), line)
        columns = random.choices(NAMES, k=2)
        for place in [0, len(rows) + 1, random.randint(0, len(rows))][: random.randint(1, 3)]:
            own = {random.choice(columns): random.choice(marks) for _ in range(2)}
            rows.insert(place, cells_of(names, **{"user": "stray"} | own))
        data = "".join(separator.join(cells) + "\n" for cells in [names, *rows]).encode()
        data = gzip.compress(data) if seed % 5 == 0 else data
        expected = [row(user, MARCH if time else 0) for user in users]

        guessed, told = outcome(data, time=time), outcome(data, time=time, dialect="unquoted")

        stopped[guessed is None] += 1
        for found in (told, told if guessed is None else guessed):
            assert [item for item in found if item in expected] == expected, seed
    assert 20 < stopped[True] < stopped[False]


@pytest.mark.parametrize("dialect", ["standard", "backslash"])
def test_a_cell_in_a_file_that_quotes_is_never_taken_for_rows(monkeypatch, dialect):
    rules = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL}
    stopped = Counter()
    for seed in range(300):
        random = Random(seed)
        separator, names = layout(random, monkeypatch)
        forged = separator.join(cells_of(names, "forged")) + "\n"
        parts = ["\n", '"', "\\", separator, "words", forged, forged * 70, '"' * 777, "x" * 3001]
        own = {name: "".join(random.choices(parts, k=random.randint(0, 4))) for name in NAMES[2:]}
        file = io.StringIO()
        writer = csv.writer(file, delimiter=separator, **rules if dialect == "backslash" else {})
        last = cells_of(names, "c", note="two\nlines")
        writer.writerows([names, cells_of(names, "a"), cells_of(names, "b", **own), last])
        allowed = [[row(user) for user in users] for users in ("abc", "ac")]

        told = outcome(file.getvalue(), time="time", dialect=dialect)

        assert told in allowed[: 1 + (len(file.getvalue()) > LIMIT)], seed
        if dialect == "standard":
            guessed = outcome(file.getvalue(), time="time")
            stopped[guessed is None] += 1
            assert guessed in (None, told), seed
    assert dialect == "backslash" or min(stopped[True], stopped[False]) > 50


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("place", range(6))
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_addresses_and_comments_need_no_dialect(separator, place, quoting):
    notes = [
        "12 Main St\nFlat 4, rear\nSpringfield, IL\nUSA",
        'Hello,\n\nwell, it is, as they say, "fine", I think, mostly, yes\nBye\n',
        "\nx\ty|z;\nend",
    ]
    rows = [["user", "time", "a", "b", "c"], *([user, MARCH, 1, 2, 3] for user in "abc")]
    for cells, note in zip(rows, ["note", *notes], strict=True):
        cells.insert(place, note)
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    expected = [row(user, MARCH, note.strip()) for user, note in zip("abc", notes, strict=True)]

    assert both_ways(lambda: rows_in(file.getvalue(), ["note"], time="time")) == (expected,) * 2
    assert outcome(file.getvalue(), time="time") == [row(user) for user in "abc"]


def test_a_separator_at_each_rows_end_adds_no_doubt():
    text = f'user,time,address,n,\na,{MARCH},"12 Main St\nSpringfield, IL",1,\n'

    assert rows_in(text, time="time") == [row("a")]


@pytest.mark.parametrize("others", [2, 200])
def test_a_lone_mark_costs_its_own_row_however_much_follows(others):
    text = 'user,note\na,"open\n' + "b,plain words\n" * others + 'c,"in order"\n'

    rows, warnings = replayed(text, max_record_size=LIMIT)

    assert rows == [Reason.MALFORMED, *[row("b", 0)] * others, row("c", 0)]
    assert "line 2" in warnings["dialect"]


@pytest.mark.parametrize(
    "text",
    [f'user,time,note\na,{MARCH},"open\n,never,shut"\n', f'user,note,time\na,"open\nb,27",{MARCH}'],
    ids=["completes another's broken row", "takes another's row as its own end"],
)
def test_a_mark_in_a_rejected_row_is_in_doubt_too(text):
    with pytest.raises(PanstreamError, match=ASKS):
        replayed(text, time="time")


@pytest.mark.parametrize("end", ["", 'c,"x"\n'])
def test_a_large_cell_with_no_proper_end_contradicts_the_standard(end):
    text = 'user,note\na,"open\n' + "b,plain words\n" * 200 + end

    with pytest.raises(PanstreamError, match=r"line 2: .* no proper end.* leave events\.dialect"):
        replayed(text, max_record_size=LIMIT, dialect="standard")


def test_the_time_of_an_enclosed_row_can_come_from_its_folder(tmp_path):
    (tmp_path / "time=2026-03-01").mkdir()
    (tmp_path / "time=2026-03-01/part.csv").write_text('user,note\na,"open\nb,x\nshut"\n')

    with pytest.raises(PanstreamError, match=r"part\.csv: line 2: .* on line 4 "):
        replayed(tmp_path, time="time")


def test_the_offline_tools_name_their_own_option():
    text = SWALLOWING.replace("short\n", "")

    with pytest.raises(PanstreamError, match=r"^file: line 2: .* Set --dialect by"):
        cells_in(text)
    assert cells_in(text, dialect="unquoted")["user"] == ["secret", "b", "secret"]


@pytest.mark.parametrize("source", ["file", "-"])
@pytest.mark.parametrize("command", [["replay"], ["backfill"], ["check", "--sample"]])
def test_each_command_stops_with_nothing_released_or_spent(tmp_path, monkeypatch, command, source):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("panstream.state.hygiene.protect_process", lambda: None)
    (tmp_path / "file").write_text(SWALLOWING)
    (tmp_path / "config.yaml").write_text(
        "events: {user: user, time: time}\nstate: {dir: state}\n"
        "queries: [{name: daily, window: 1d, epsilon: 1, expected_users: 100}]\n"
    )

    result = CliRunner().invoke(app, [command[0], "config.yaml", *command[1:], source], SWALLOWING)

    message = str(result.exception)
    assert "line 2: a quotation mark here and one on line 5" in message
    assert all(word in message for word in ("events.dialect", "unquoted", "standard", "backslash"))
    assert "secret" not in message + result.output
    assert '"query"' not in result.output
    assert not [path for path in tmp_path.glob("state/*") if path.stat().st_size]
