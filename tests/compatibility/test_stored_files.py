"""Today's daemon finishes the windows that each earlier release began, from that release's files.

A recording has the state folder, the sinks' files and what Kafka held when the earlier daemon was
stopped. By then an intrusion had been announced, and the sinks had yet to take some releases.
Where there was a keeper, the recording has its folder too, and a window awaits its answer.
"""

import json
import shutil
from collections import Counter
from datetime import datetime, timedelta

import pytest

import panstream
from tests.compatibility import scenario, surface
from tests.compatibility.scenario import AFTER, BEFORE, RUNS
from tests.support import rows
from tests.support.daemon import json_lines
from tests.support.wiping import accept_if_need_be

# Six standard errors or more: a false alarm in under one run of a million.
_HALF_WIDTHS = 3.1
# These queries' numbers are mostly noise or sampling error, like those of any that draws on a
# budget. The others' are within a few users.
_ROUGH_QUERIES = {"sampled", "everything", "own-growth", "own-revenue"}
_FEW_USERS = 30
_END_OF_OPEN_DAY = "2025-03-03T00:00:00Z"
_SHARES = {"ratio", "retention", "conversion"}


@pytest.fixture(params=RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def kept(request):
    return request.param


@pytest.fixture
def folder(kept, tmp_path):
    return shutil.copytree(kept, tmp_path / kept.name)


@pytest.fixture
def keeper(folder):
    with scenario.keeper_of(folder) as keeper:
        yield keeper


def test_open_windows_are_finished_rightly_and_once(apache, monkeypatch, kept, folder, keeper):
    old_rows, old_columns = _rows(folder), _columns(folder)
    topic = scenario.restore_kafka(apache, kept)
    accept_if_need_be(folder / "config.yaml")
    monkeypatch.setenv("KAFKA", apache.address)
    sent, unsent = (_lines(kept / name) for name in ("releases.jsonl", "unsent.jsonl"))
    served = surface.read(kept / "served.tsv")
    requests = _requests(served)

    with scenario.running(folder) as daemon:
        daemon.wait(lambda: _lines(folder / "releases.jsonl") == sent + unsent, "unsent releases")
        if not keeper:
            daemon.wait_ready()
        daemon.wait_metric("panstream_releases_unsent", 0)
        history = json.loads(daemon.get("/api/v1/releases?limit=1000")[1])["releases"]
        assert sorted(item["id"] for item in history) == sorted(_ids(sent + unsent))
        if keeper:
            keeper.start()
            kept_facts = surface.read(kept / "keeper-served.tsv")
            assert surface.breaches(kept_facts, surface.served(keeper, _requests(kept_facts))) == []
            daemon.wait(lambda: daemon.releases, "the release that awaited the keeper")
            daemon.wait_ready()
        at_first = surface.served(daemon, requests)
        scenario.send(topic, AFTER)
        daemon.wait_records(len(AFTER))
        daemon.wait(
            lambda: any(item["as_of"] == _END_OF_OPEN_DAY for item in daemon.releases),
            "the open day's releases",
        )
        daemon.wait(
            lambda: daemon.metric("panstream_checkpoint_last_success_timestamp_seconds"),
            "a checkpoint",
        )
        assert surface.breaches(served, at_first | surface.served(daemon, requests)) == []
        daemon.stop()
        printed = daemon.releases
    printed += scenario.finalize(folder)

    assert scenario.headings(printed) == _lines(kept / "remaining.jsonl")
    # Only a window that an earlier version opened may name no zone.
    last = [item["window"] for item in printed if item["window"]["start"] == _END_OF_OPEN_DAY]
    assert {window["timezone"] for window in last} == {"UTC"}
    lines = _lines(folder / "releases.jsonl")
    assert lines[: len(sent + unsent)] == sent + unsent
    assert json_lines("\n".join(lines[len(sent + unsent) :])) == printed
    assert [fault for release in printed for fault in _faults(release)] == []
    assert scenario.finalize(folder) == []
    assert not keeper or keeper.metric("panstream_keeper_keys") == 0
    if "type: sql" in (kept / "config.yaml").read_text():
        released = rows.from_arrow(panstream.read_releases(folder / "releases.jsonl"))
        assert Counter() < old_rows < _rows(folder)
        # A table of the first form has not kept the caps of its rows.
        old_ids = {row[0] for row in old_rows} if "cap" not in old_columns else set()
        released = [
            row | {"cap": None} if row["release_id"] in old_ids else row for row in released
        ]
        assert _rows(folder, rows.COLUMNS) == _counted(released)


def _requests(facts):
    return [item for owner, item, _ in sorted(facts) if owner == "route"]


def _rows(folder, columns=rows.FIRST_COLUMNS):
    return _counted(rows.from_database(f"sqlite:///{folder / 'numbers.db'}", columns=columns))


def _columns(folder):
    statement = "SELECT name FROM pragma_table_info('panstream_releases')"
    return [name for (name,) in rows.run(f"sqlite:///{folder / 'numbers.db'}", statement)]


def _counted(table):
    return Counter(tuple(row.values()) for row in table)


def _lines(path):
    return path.read_text().splitlines()


def _ids(lines):
    return [json.loads(line)["id"] for line in lines]


def _faults(release):
    """The numbers of a release that are too far from the truth."""
    for name, estimate, truth in _beside_the_truth(release):
        value, low, high = (estimate[part] for part in ("value", "low", "high"))
        if high is None:  # nothing bounds it
            high = max(value, truth)
        reach = _HALF_WIDTHS * max(value - low, high - value) + (0.01 if name in _SHARES else 1)
        if release["query"] not in _ROUGH_QUERIES and "sample" not in release:
            reach = min(reach, _FEW_USERS)
        if abs(value - truth) > reach:
            yield release["query"], release["group"], release["as_of"], name, estimate, truth


def _beside_the_truth(release):
    query, window, group = release["query"], release["window"], release["group"]
    events = _events(window, group)
    if query == "afternoon":
        events = [event for event in events if event["hour"] >= 12]
    if query == "paying":
        yield "ratio", release["ratio"], 1
        return
    capped_events = sum(min(n, 2) for n in Counter(event["user"] for event in events).values())
    if query == "each":
        yield "ratio", release["ratio"], capped_events / len(_users(window, group))
        return
    if "event_total" in release:
        yield "event_total", release["event_total"]["total"], capped_events
    if counted := release.get("events"):
        step = counted["step"]
        times = [event["time"] for event in events if event["time"] < step["end"]]
        yield "total", counted["total"], len(times)
        yield "count", counted["count"], sum(time >= step["start"] for time in times)
        return
    if not release["final"]:
        events = [event for event in events if event["time"] < release["as_of"]]
    counts = Counter(event["user"] for event in events).values()
    assert bool(release.keys() & {"distinct_users", "incidence"}) == (query != "withheld")
    if "distinct_users" in release:
        yield "distinct_users", release["distinct_users"], len(counts)
    for item in release.get("incidence", []):
        yield f"incidence {item['k']}", item, sum(count == item["k"] for count in counts)
    if "growth" in release or query.endswith("growth"):
        now, before = _users(window, group), _users(_day_before(window), group)
        yield "gained", release["growth"]["gained"], len(now - before)
        yield "retained", release["growth"]["retained"], len(now & before)
        yield "lost", release["growth"]["lost"], len(before - now)
    if query.endswith("revenue"):
        spent = Counter()
        for event in events:
            spent[event["user"]] += event["price"]
        capped = sum(min(total, release["amount"]["cap"]) for total in spent.values())
        yield "amount", release["amount"]["total"], capped
    if group.get("age") == "1":
        cohort = _users(_day_before(window), {"age": "0"})
        yield "retention", release["retention"], len(counts) / len(cohort)
    if group.get("step") == "stayed":
        came = _users(window, group | {"step": "came"})
        yield "conversion", release["conversion"]["from_first"], len(counts) / len(came)


def _events(window, group):
    return [
        event
        for event in BEFORE + AFTER
        if window["start"] <= event["time"] < window["end"]
        and all(_is_in(event, field, value) for field, value in group.items())
    ]


def _is_in(event, field, value):
    if field == "age":
        age = datetime.fromisoformat(event["time"]) - datetime.fromisoformat(event["signed_up"])
        return age.days == int(value)
    if field == "step":
        return value == "came" or event["hour"] >= 12
    return event[field] == value


def _users(window, group):
    return {event["user"] for event in _events(window, group)}


def _day_before(window):
    start = datetime.fromisoformat(window["start"]) - timedelta(days=1)
    return {"start": start.strftime("%FT%TZ"), "end": window["start"]}
