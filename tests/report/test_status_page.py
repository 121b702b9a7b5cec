"""The real daemon's two views, in headless Chromium."""

import json
import re
import signal
import time

import pytest

from panstream.clock import now_ms
from panstream.daemon.publish.history import ReleaseHistory
from panstream.report.health import REFRESH_SECONDS
from panstream.report.html import CONTENT_SECURITY_POLICY
from tests.report.browser import PHONE, Visit
from tests.report.monday import year
from tests.report.samples import SCRIPT, by_count, release
from tests.support.core import DAY, MARCH, exact
from tests.support.daemon import write_config
from tests.support.exactly import events
from tests.support.rows import from_csv
from tests.support.servers.topics import Topic


@pytest.fixture
def look(browser):
    def look(daemon, path, *arguments):
        seen = Visit(browser, daemon.url + path, *arguments)
        assert (seen.requests, seen.overflowing()) == ([], [])
        return seen

    yield look
    for context in browser.contexts:
        context.close()


@pytest.fixture
def with_history(nowhere, start, tmp_path):
    def with_history(releases, queries):
        (tmp_path / "state").mkdir()
        ReleaseHistory(tmp_path / "state").add((item, item.to_json()) for item in releases)
        return start(write_config(tmp_path, nowhere, queries))

    return with_history


def close_the_day(topic, time_ms=MARCH + DAY):
    for partition in range(4):
        topic.produce(events([1], time_ms), partition=partition)


def shows(daemon, text, path="/health"):
    daemon.wait(lambda: text in daemon.get(path)[1], f"{text!r} at {path}")


def test_a_query_and_a_group_named_script_are_shown_as_text(broker, look, start, tmp_path):
    topic = Topic(broker)
    topic.produce(events(range(30), MARCH, plan=SCRIPT) + events(range(30, 42), MARCH, plan="pro"))
    close_the_day(topic)
    group_by = {"fields": {"plan": ["pro", SCRIPT]}, "total": True, "unit": "user_in_group"}
    daemon = start(write_config(tmp_path, topic, [exact(name=SCRIPT, group_by=group_by)]))
    shows(daemon, "Drawn from 3 releases", "/")

    seen, health = look(daemon, "/", PHONE), look(daemon, "/health", PHONE)

    assert seen.texts(".tile .query") == health.texts(".queries tbody th") == [SCRIPT]
    assert seen.texts(".ranking tbody th") == [SCRIPT, "pro"]
    assert [text.split()[0] for text in seen.texts(".ranking td:first-of-type")] == ["30", "12"]
    assert seen.texts(".headlines b") == ["42"]
    assert re.search(r"is up to \d+ days overdue: some partition", health.texts(".verdict li")[0])
    for view in (seen, health):
        assert view.response.headers["content-security-policy"] == CONTENT_SECURITY_POLICY
        assert (view.page.locator("main :is(script, img)").count(), view.messages) == (0, [])
    assert (seen.page.locator("script").count(), health.page.locator("script").count()) == (2, 1)


def test_a_daemon_without_its_broker_says_so_and_when_releases_are_due(
    look, nowhere, start, tmp_path
):
    daemon = start(write_config(tmp_path, nowhere, [exact(window="1mo", grace="1h")]))
    shows(daemon, nowhere.address)

    seen = look(daemon, "/", PHONE)
    assert (seen.texts(".status"), seen.texts(".empty h2")) == (["Not ready"], ["No releases yet"])
    seen.page.get_by_role("link", name="Health").click()

    assert nowhere.address in seen.texts(".verdict li")[0]
    (row,) = seen.texts(".queries tbody tr")
    assert re.fullmatch(r"q none yet 1 \w+ \d+ 01:00 \(in .*\), by the calendar", row)


def test_every_window_is_shown_however_many_interim_releases_there_are(look, with_history):
    counts = {"incidence": by_count(*range(30))}
    daemon = with_history(
        [
            release(day, query=name, hour=hour, **counts)
            for day in range(31)
            for hour in [*range(1, 24), None]
            for name in "abcd"
        ],
        [exact(name=name) for name in "abcx"],
    )

    seen = look(daemon, "/")

    assert seen.texts(".headlines .what") == ["a users", "b users", "c users", "d removed users"]
    seen.page.locator(".tile").last.click()
    assert len(seen.unfold().texts(".trend tbody tr")) == 31


def test_filters_are_seen_and_the_download_keeps_them(look, with_history):
    names = dict.fromkeys(item.query for item in year())
    daemon = with_history(year(), [exact(name=name) for name in names])

    mistyped, limited = look(daemon, "/?query=dayly"), look(daemon, "/?query=daily&limit=3")
    assert mistyped.response.status == 404
    assert "No query is called “dayly” Did you mean “daily”?" in mistyped.texts(".empty")[0]
    assert limited.texts(".filters") == ["Showing only query = daily limit = 3 Show all"]
    assert limited.texts(".trend .x-title") == ["29 Dec 2026 to 31 Dec 2026"]
    assert look(daemon, "/?group.country=XX").texts(".empty h2") == ["No release matches"]

    # What the daemon left out is fetched for an earlier period.
    limited.page.get_by_label("From", exact=True).fill("2026-03-01")
    limited.page.get_by_label("To", exact=True).fill("2026-03-31")
    with limited.page.expect_navigation():
        limited.page.keyboard.press("Enter")
    assert limited.texts(".trend .x-title") == ["29 Mar 2026 to 31 Mar 2026"]

    seen = look(daemon, "/?query=daily&utm_source=mail").click("7 days")
    with seen.page.expect_download() as download:
        seen.page.get_by_role("link", name="Download CSV").click()
    rows = from_csv(download.value.path().read_text())
    assert [(row["query"], row["window_start"].day) for row in rows[::3]] == [
        ("daily", day) for day in range(25, 32)
    ]


def test_a_view_works_with_the_token_in_the_address_and_no_link_holds_it(
    browser, nowhere, start, tmp_path
):
    (tmp_path / "state").mkdir()
    ReleaseHistory(tmp_path / "state").add((item, item.to_json()) for item in year())
    daemon = start(write_config(tmp_path, nowhere, [exact()], http={"bearer_token": "SECRET"}))
    daemon.wait(lambda: daemon.get("/")[0] == 401, "its page")
    page = browser.new_page()

    page.goto(daemon.url.replace("//", "//ann:SECRET@") + "/")
    page.get_by_role("link", name="7 days").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download Excel").click()

    assert page.locator("#trend .x-title").inner_text() == "25 Dec 2026 to 31 Dec 2026"
    assert download.value.path().read_bytes().startswith(b"PK")
    assert "SECRET" not in page.content()
    page.close()


def test_too_many_rows_for_a_workbook_are_refused_with_a_way_out(with_history):
    counts = {"incidence": by_count(*range(1000))}
    daemon = with_history([release(day, **counts) for day in range(100)], [exact()])
    daemon.wait(lambda: daemon.get("/-/healthy")[0] == 200, "its server")

    status, text = daemon.get("/api/v1/releases.xlsx")

    assert status == 400
    assert "more than the 100,000 rows" in text
    assert "Choose a shorter period" in text


@pytest.mark.parametrize("reason", ["late", "no_user"])
def test_rejecting_nearly_everything_is_failing(broker, look, start, tmp_path, reason):
    topic = Topic(broker)
    topic.produce(events([1]))
    close_the_day(topic)
    daemon = start(write_config(tmp_path, topic, [exact()]))
    daemon.wait_releases(1)

    topic.produce(events(range(495) if reason == "late" else [None] * 495))
    daemon.wait_records(500)

    assert look(daemon, "/").texts(".status") == ["Failing"]
    assert (
        look(daemon, "/health")
        .texts(".verdict li")[0]
        .startswith(f"99% of the latest records were rejected, most of them as {reason}: ")
    )
    if reason == "late":
        shows(daemon, '"late":{', "/api/v1/releases")
        page = json.loads(daemon.get("/api/v1/releases")[1])
        # The one record that was in time is remembered as ten.
        assert page["late"] == {page["releases"][0]["id"]: pytest.approx(0.980, abs=0.001)}
        # The range of a single user reaches zero.
        assert look(daemon, "/").texts(".headlines .tag") == ["late data", "too noisy"]
        assert from_csv(daemon.get("/api/v1/releases.csv")[1])[0]["flags"].endswith("late")


def test_spending_is_the_ledgers_whatever_is_renamed_or_filtered(apache, look, start, tmp_path):
    topic = Topic(apache, 1)
    topic.produce(item for day in range(3) for item in events([1], MARCH + day * DAY))
    first = start(write_config(tmp_path, topic, [exact(name="old", epsilon=2)]), "--finalize")
    assert first.exit_status() == 0
    daemon = start(write_config(tmp_path, topic, [exact(name="new", epsilon=2)]))

    for path in ("/", "/?query=new", "/?limit=1", "/health"):
        assert look(daemon, path).texts(".spent") == [
            "Epsilon 6 spent in the last 12 months. No budget caps it."
        ]
    assert look(daemon, "/").texts(".headlines .what") == ["old removed users"]


def test_a_sink_and_a_reload_that_fail_are_explained_until_they_work(broker, look, start, tmp_path):
    topic, sinks = Topic(broker), [{"type": "file", "path": "blocked"}]
    (tmp_path / "blocked").mkdir()
    topic.produce(events([1], now_ms() - DAY))
    close_the_day(topic, now_ms())
    config = write_config(tmp_path, topic, [exact()], sinks=sinks, http={"enable_reload": True})
    daemon, good = start(config), config.read_text()
    shows(daemon, "Is a directory")
    config.write_text(good.replace("window: 1d", "window: soon"))
    daemon.post("/-/reload")

    seen = look(daemon, "/health")

    sink, reload = seen.texts(".verdict li")
    assert seen.texts(".verdict h2") == ["Failing"]
    assert re.match(r"The sink file .*blocked has taken nothing for .*Is a directory", sink)
    assert re.match(r"A reload was refused at \d+ \w+ \d+ [\d:]+ UTC, .*window: 'soon'", reload)
    assert seen.texts(".sinks td")[0].endswith("; 1 release waiting")
    (tmp_path / "blocked").rmdir()
    config.write_text(good)
    daemon.post("/-/reload")
    seen.page.locator(".verdict.good").wait_for(timeout=5000 * REFRESH_SECONDS)
    assert seen.texts(".verdict h2, .sinks td") == ["Reading", "nothing waiting"]


def test_only_a_standby_stands_by_and_a_hung_broker_makes_none(own_kafka, start, tmp_path):
    def badge(daemon):
        return re.search(r'class="status \w+" href="health">([^<]*)', daemon.get("/health")[1])[1]

    config = write_config(tmp_path, Topic(own_kafka), [exact()])
    daemons = [start(config), start(config)]
    daemons[0].wait(lambda: {*map(badge, daemons)} == {"Reading", "Standing by"}, "two roles")
    owner = min(daemons, key=badge)

    badges, deadline = set(), time.monotonic() + 60
    own_kafka.process.send_signal(signal.SIGSTOP)
    try:
        while "Not ready" not in badges and time.monotonic() < deadline:
            badges.add(badge(owner))
            time.sleep(0.02)
    finally:
        own_kafka.process.send_signal(signal.SIGCONT)

    assert badges - {"Reading", "Failing"} == {"Not ready"}
