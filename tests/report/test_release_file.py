import gzip
import json

import pytest

from panstream.errors import PanstreamError
from panstream.report.release_file import parse_releases
from tests.report.samples import by_count, estimate, release, saturated, words_of
from tests.support.daemon import panstream

RELEASES = [release(query="täglich 😀\u2028"), saturated(1), release(None, confidence=1e-7)]
LINES = [item.to_json() for item in RELEASES]
TEXT = "".join(f"{line}\n" for line in LINES)
DAY = {"start": "2026-03-01", "end": "2026-03-02"}


def changed(**fields):
    return json.dumps(json.loads(LINES[0]) | fields)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(TEXT.encode(), id="plain"),
        pytest.param(TEXT.strip().encode(), id="no last newline"),
        pytest.param(TEXT.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(TEXT.replace("\n", "\r").encode(), id="CR"),
        pytest.param(("\n" + TEXT.replace("\n", " \n\t\n")).encode(), id="blank lines"),
        pytest.param("".join(f"\ufeff{line}\n" for line in LINES).encode(), id="joined, with BOMs"),
        pytest.param(TEXT.encode("utf-16"), id="UTF-16"),
        pytest.param(gzip.compress(TEXT.encode("utf-8-sig")), id="gzip"),
        pytest.param(b"".join(gzip.compress(f"{x}\n".encode()) for x in LINES), id="joined gzip"),
        pytest.param(TEXT.replace('"id"', '"new":[{"high":1}],"id"').encode(), id="unknown fields"),
    ],
)
def test_the_ways_that_a_file_is_saved(data):
    assert parse_releases(data, "f") == (RELEASES, [])


def test_a_line_cut_at_any_byte_is_left_out_and_the_rest_is_kept():
    for whole in (line.encode() for line in LINES):
        for cut in (whole[:length] for length in range(1, len(whole))):
            assert parse_releases(TEXT.encode() + cut, "f") == (RELEASES, [4])
            assert parse_releases(cut + b"\n" + TEXT.encode(), "f") == (RELEASES, [1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"user_id": "secret"}', "not a release; `panstream replay` makes releases from events"),
        ("secret,2026-03-01", "not one whole JSON object"),
        ('"secret"', "not a release: Expected `object`, got `str`"),
        pytest.param(LINES[0][:40] + LINES[1], "not one whole JSON object", id="glued"),
        pytest.param("[" * 100_000, "not one whole JSON object", id="deep"),
        ('{"schema": 1, "id": "\udcff"}', "the text is not UTF-8"),
        ('{"releases": [], "next": null}', "jq -c '.releases[]'"),
        ('[{"schema": 1}]', "jq -c '.[]'"),
        ("[", "jq -c '.[]'"),
        ('{"schema": NaN}', "invalid character (byte 11)"),
        ('{"schema": 2}', "has schema 2, and needs a newer panstream"),
        ({"schema": 2}, "has schema 2, and needs a newer panstream"),
        ({"final": "secret"}, "Expected `bool`, got `str` - at `$.final`"),
        ({"as_of": "secret"}, "as_of is not a time"),
        ({"as_of": "0001-01-01T00:00:00+01:00"}, "as_of is not a time"),
        ({"window": {"start": None, "end": "2026-03-01"}}, "must both be times"),
        ({"window": {"start": "2026-03-01", "end": "2026-03-01"}}, "end is not after"),
        ({"window": DAY | {"timezone": "Europe/secret"}}, "window.timezone is not an IANA time"),
        ({"window": DAY | {"timezone": "../secret"}}, "window.timezone is not an IANA time"),
        ({"window": DAY | {"timezone": "Europe"}}, "window.timezone is not an IANA time"),
        (
            {"window": {"start": "0001-01-01", "end": "0001-01-02", "timezone": "America/Lima"}},
            "window reaches beyond the years 1 to 9999",
        ),
        ({"distinct_users": estimate(-1)}, "distinct_users.value is not between 0 and"),
        ({"distinct_users": estimate(1, 1e308)}, "distinct_users.high is not between 0 and"),
        ({"incidence": [*by_count(1), estimate(1, k=0)]}, "incidence[1].k is not between 1 and"),
    ],
)
def test_a_bad_line_is_named_but_not_quoted(line, message):
    text = f"{TEXT}\n{changed(**line) if isinstance(line, dict) else line}\n"
    with pytest.raises(PanstreamError, match=r"^f: line 5: ") as caught:
        parse_releases(text.encode(errors="surrogateescape"), "f")

    assert message in str(caught.value)
    assert "secret" not in str(caught.value)


def test_damaged_gzip():
    with pytest.raises(PanstreamError, match="f: the gzip data is cut off"):
        parse_releases(gzip.compress(TEXT.encode())[:-20], "f")


def test_the_command_warns_of_a_cut_line(tmp_path):
    (tmp_path / "in").write_bytes(TEXT.encode()[:-30])
    result = panstream("report", "in", "-o", "out.html", cwd=tmp_path)

    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr == "warning: in: line 3 is cut short, and is left out\n"
    assert "Drawn from 2 releases" in words_of((tmp_path / "out.html").read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "output", "status", "message"),
    [
        ("good", "./good", 2, "--output: good is the file of releases itself"),
        ("out.html", "good", 1, "out.html: line 1: not one whole JSON object"),
        ("-", "out.html", 1, "standard input: there are no releases, so nothing was written"),
        ("good", "out.csv", 2, "--output: this writes HTML, so out.csv should end in .html; `pan"),
        ("absent", "out.html", 1, "absent: No such file"),
        ("good", "absent/out.html", 1, "absent/out.html: No such file"),
    ],
)
def test_a_failure_destroys_nothing(tmp_path, source, output, status, message):
    files = {"good": TEXT, "out.html": "<p>the last report"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8")
    result = panstream("report", source, "-o", output, cwd=tmp_path, input="")

    assert result.returncode == status
    assert result.stderr.startswith(f"error: {message}")
    assert {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()} == files
