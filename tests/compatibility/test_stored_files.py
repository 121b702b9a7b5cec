"""Today's daemon finishes the windows that each earlier release began, from that release's files.

A recording has the state folder, the sink's file and what Kafka held when the earlier daemon was
stopped. By then an intrusion had been announced, and one sink had yet to take some releases.
"""

import json
import shutil
from collections import Counter

import pytest

from tests.compatibility import scenario, surface
from tests.compatibility.scenario import AFTER, BEFORE, MODES, RECORDINGS
from tests.support.daemon import json_lines

# Six standard errors or more: a false alarm in under one run of a million.
_HALF_WIDTHS = 3.1
# These queries' numbers are mostly noise or sampling error. The others' are within a few users.
_ROUGH_QUERIES = {"sampled", "everything"}
_FEW_USERS = 30


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.name)
def test_open_windows_are_finished_rightly_and_once(apache, tmp_path, monkeypatch, recording, mode):
    kept, folder = recording / mode, tmp_path / mode
    shutil.copytree(kept, folder)
    topic = scenario.restore_kafka(apache, recording, mode)
    monkeypatch.setenv("KAFKA", apache.address)
    sent, unsent = (_lines(kept / name) for name in ("releases.jsonl", "unsent.jsonl"))
    served = surface.read(kept / "served.tsv")
    requests = [item for owner, item, _ in sorted(served) if owner == "route"]

    with scenario.running(folder) as daemon:
        daemon.wait(lambda: _lines(folder / "releases.jsonl") == sent + unsent, "unsent releases")
        daemon.wait_ready()
        daemon.wait_metric("panstream_releases_unsent", 0)
        history = json.loads(daemon.get("/api/v1/releases?limit=1000")[1])["releases"]
        assert sorted(item["id"] for item in history) == sorted(_ids(sent + unsent))
        at_first = surface.served(daemon, requests)
        scenario.send(topic, AFTER)
        daemon.wait_records(len(AFTER))
        daemon.wait(
            lambda: daemon.metric("panstream_checkpoint_last_success_timestamp_seconds"),
            "a checkpoint",
        )
        assert surface.breaches(served, at_first | surface.served(daemon, requests)) == []
        daemon.stop()
        printed = daemon.releases
    printed += scenario.finalize(folder)

    assert scenario.headings(printed) == _lines(kept / "remaining.jsonl")
    lines = _lines(folder / "releases.jsonl")
    assert lines[: len(sent + unsent)] == sent + unsent
    assert json_lines("\n".join(lines[len(sent + unsent) :])) == printed
    assert [fault for release in printed for fault in _faults(release)] == []
    assert scenario.finalize(folder) == []


def _lines(path):
    return path.read_text().splitlines()


def _ids(lines):
    return [json.loads(line)["id"] for line in lines]


def _faults(release):
    """The numbers of a release that are too far from the truth."""
    for name, estimate, truth in _beside_the_truth(release):
        value, low, high = (estimate[part] for part in ("value", "low", "high"))
        reach = _HALF_WIDTHS * max(value - low, high - value) + 1
        if release["query"] not in _ROUGH_QUERIES:
            reach = min(reach, _FEW_USERS)
        if abs(value - truth) > reach:
            yield release["query"], release["group"], release["as_of"], name, estimate, truth


def _beside_the_truth(release):
    query, window = release["query"], release["window"]
    events = [
        event
        for event in BEFORE + AFTER
        if window["start"] <= event["time"] < window["end"]
        and all(event[field] == value for field, value in release["group"].items())
        and (query != "afternoon" or event["hour"] >= 12)
    ]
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
