"""The recent releases: on disk, through the API, and on the page."""

import json
from urllib.parse import parse_qsl

import pytest

from panstream.daemon.publish.history import ReleaseFilter, ReleaseHistory
from panstream.daemon.web.parameters import ParameterError, parse
from panstream.errors import PanstreamError
from tests.support.core import DAY, HOUR, MARCH, exact
from tests.support.daemon import write_config
from tests.support.exactly import events
from tests.support.published import published
from tests.support.servers.topics import Topic

PLENTY = 1 << 30


def add(history, *releases):
    history.add((release, release.to_json()) for release in releases)


def ids(history, parameters=""):
    page = history.select(*parse(parse_qsl(parameters, keep_blank_values=True)), PLENTY)
    return [json.loads(line)["id"] for line in page.lines]


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("", "edcba"),
        ("query=other", "e"),
        ("query=' OR 1 --", ""),
        ("query=q&total=true", "da"),
        ("total=false", "cb"),
        ("group.country=DE", "cb"),
        ("group.country=DE&group.a.plan=pro", "c"),
        ("group.country=D", ""),
        ("group.query=", "b"),
        ("final=false", "d"),
        ("since=2026-03-02T01:00:00Z", "ed"),
        ("since=2026-03-02T02:00:00+01:00&until=2026-03-04", "d"),
        ("limit=2", "ed"),
    ],
)
def test_filters(tmp_path, parameters, expected):
    history = ReleaseHistory(tmp_path)
    add(
        history,
        published(id="a"),
        published(id="b", group={"country": "DE", "query": ""}),
        published(id="c", group={"country": "DE", "a.plan": "pro"}),
        published(id="d", day=1, as_of_ms=MARCH + DAY + HOUR),
        published(id="e", day=2, query="other"),
    )

    assert "".join(ids(history, parameters)) == expected


@pytest.mark.parametrize(
    "parameters",
    [
        *("limit=0", "limit=1001", "limit=x", "final=yes", "since=today", "cursor=-1"),
        *(f"cursor={'9' * 19}", "querry=q", "query=a&query=b", "query=\udcff"),
    ],
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(ParameterError, match=parameters.partition("=")[0]):
        parse(parse_qsl(parameters))


@pytest.mark.parametrize(("most_releases", "most_bytes"), [(3, PLENTY), (100, 1), (100, 1500)])
def test_pages_give_each_release_once_while_more_arrive(tmp_path, most_releases, most_bytes):
    history, releases = ReleaseHistory(tmp_path), [published(day=day) for day in range(9)]
    add(history, *releases, releases[0])
    pages = [history.select(ReleaseFilter(), most_releases, most_bytes)]

    while pages[-1].rest:
        add(history, published())
        pages.append(
            history.select(ReleaseFilter(before=pages[-1].rest), most_releases, most_bytes)
        )

    assert len(pages) >= 3
    assert all(page.lines for page in pages)
    assert [line for page in pages for line in page.lines] == [r.to_json() for r in releases[::-1]]


def test_it_is_bounded_and_a_busy_query_crowds_out_no_other(tmp_path):
    history = ReleaseHistory(tmp_path, most_bytes=50_000)
    add(history, published(id="rare", query="monthly"))

    for batch in range(20):
        add(history, *(published(id=f"{batch}-{number}") for number in range(100)))

    kept = ids(history, "limit=1000")
    assert (kept[0], kept[-1]) == ("19-99", "rare")
    assert 100 < len(kept) < 200
    assert (tmp_path / "history.sqlite").stat().st_size < 250_000


def test_a_damaged_history_is_reported_and_begun_again(tmp_path, caplog):
    history = ReleaseHistory(tmp_path)
    assert ids(history) == []
    (tmp_path / "history.sqlite").write_bytes(b"damaged" * 1000)
    with pytest.raises(PanstreamError, match="cannot read"):
        ids(history)

    add(history, published(id="a"))

    assert ids(history) == ["a"]
    assert "is damaged" in caplog.text


def test_a_history_that_cannot_be_written_only_warns(tmp_path, caplog):
    (tmp_path / "history.sqlite").mkdir()

    add(ReleaseHistory(tmp_path), published())

    assert "cannot add 1 releases" in caplog.text


def test_the_api_and_the_page_outlive_a_restart(apache, tmp_path, start):
    topic, name = Topic(apache, partitions=1), "<script>alert(1)</script>"
    config = write_config(tmp_path, topic, [exact(name=name)])
    topic.produce(item for day in range(4) for item in events(range(770 + day), MARCH + day * DAY))
    first = start(config)
    releases = first.wait_releases(3)
    first.kill()

    daemon = start(config)
    page = json.loads(daemon.get("/api/v1/releases?limit=2")[1])
    rest = json.loads(daemon.get(f"/api/v1/releases?limit=2&cursor={page['next']}")[1])

    assert (page["releases"] + rest["releases"], rest["next"]) == (releases[::-1], None)
    assert daemon.get("/api/v1/releases?query=none") == (200, '{"releases":[],"next":null}')
    status, text = daemon.get("/api/v1/releases?limit=0")
    assert (status, list(json.loads(text))) == (400, ["error"])
    status, html = daemon.get("/")
    assert status == 200
    assert ("772" in html, "\\u003cscript>alert" in html, name in html) == (True, True, False)
    assert daemon.get("/?query=none")[0] == 404
    daemon.stop()


def test_a_page_gets_closed_windows_and_is_told_which_query_did_not_fit(tmp_path):
    history = ReleaseHistory(tmp_path)
    for day in range(30):
        add(history, published(id=f"so far {day}", day=day, as_of_ms=MARCH + day * DAY + HOUR))
        add(history, *(published(day=day, query="wide", group={"g": g}) for g in "abc"))
    add(history, *(published(id=f"day {day}", day=day) for day in (28, 0)))

    lines, cut = history.windows(ReleaseFilter(), 10_000)

    releases = [json.loads(line) for line in lines]
    groups = "".join(item["group"]["g"] for item in releases if item["group"])
    assert [r["id"] for r in releases if r["query"] == "q"] == ["day 0", "day 28", "so far 29"]
    assert (cut, groups, releases[-1]["as_of"]) == (["wide"], "abc" * 7, "2026-03-31T00:00:00Z")
