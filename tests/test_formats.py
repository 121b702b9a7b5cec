"""What each released format version stored must open, whole. Fixtures are never regenerated."""

import copy
import json
import shutil

import numpy as np
import pytest

from panstream import Release
from panstream.core.names import Role
from panstream.input.columns import BatchBuilder
from panstream.questions.releasing.record import make_release
from panstream.windows.partitions import Chunk
from tests.support.core import DAY, HOUR, MARCH, exact, users_in
from tests.support.saved import Life
from tests.support.system import ROOT

FIXTURES = ROOT / "tests/fixtures"
STATE = FIXTURES / "state-v1"
MONTH = {"start": "2026-03-01", "end": "2026-04-01"}
QUERIES = [
    exact(400, name="daily", publish_every="12h", where={"kind": "sale"}),
    exact(400, name="dense", window=MONTH, statistics=["incidence"]),
    {"name": "hashed", "window": "1mo", "epsilon": 100, "expected_users": 1000},
    {"name": "events", "unit": "event", "window": "1mo", "publish_every": "1h", "epsilon": 100},
    exact(
        400,
        name="rolling",
        window="2d",
        slide="1d",
        group_by={"fields": {"kind": ["sale", "other"]}, "unit": "user_in_group"},
    ),
]
BUDGET = {"epsilon": 200, "period": "7d"}
DRAWING = {"window": "1d", "grace": "0s", "expected_users": 300, "statistics": ["distinct_users"]}
UNDER_A_BUDGET = [
    DRAWING | {"name": "daily", "publish_every": "12h", "statistics": ["distinct_users", "growth"]},
    DRAWING | {"name": "monthly", "window": "1mo"},
    DRAWING | {"name": "own", "window": "1mo", "epsilon": 20},
]


def send(life, users, time_ms):
    """Through the real id rules and hash, on which stored cells depend."""
    users = list(users)
    builder = BatchBuilder(life.config.events, life.stream.engine.needs)
    times, offsets = np.full(len(users), time_ms), life.offset + np.arange(len(users))
    columns = {"user": users, "kind": ["sale"] * len(users)}
    batch = builder.build(columns, np.zeros(len(users), np.uint8), times)
    return life.offer(Chunk(batch, offsets, times, int(offsets[-1]) + 1))


def metadata():
    return [(FIXTURES / "metadata-v1.txt").read_text().strip()]


def test_a_version_1_checkpoint_goes_on_where_it_stopped(tmp_path):
    """It holds users 0 to 299 on March 1, then user 1, an intrusion, and 0 to 99 on March 2."""
    life = Life(shutil.copytree(STATE, tmp_path / "state"), QUERIES, metadata())
    (measurement,), (unsent,) = life.outbox.measurements, life.outbox.unsent
    assert life.offset == 401
    assert make_release(measurement).distinct_users.value == 1  # as of noon, before the rest
    assert (json.loads(unsent.line)["query"], unsent.delivered_to) == ("daily", ("stdout",))

    send(life, [399], MARCH)
    send(life, range(50, 300), MARCH + DAY + 14 * HOUR)

    releases = sorted(map(make_release, life.finalize()), key=lambda release: release.query)
    daily, dense, hashed, *rolling = (item for item in releases if not item.events)
    *_, counted = (item for item in releases if item.events)
    assert (counted.sequence, counted.events.total.value) == (30 * 24, 401 + 250)
    assert (daily.window.start, daily.distinct_users.value) == ("2026-03-02T00:00:00Z", 300)
    assert (daily.sequence, daily.privacy.intrusions, daily.flags) == (2, 1, ["rerandomised"])
    assert [item.value for item in dense.incidence[:3]] == [1, 249, 51]
    assert dense.flags == ["partial", "rerandomised"]
    # With another hash, the users who came again would have counted twice.
    assert 240 < hashed.distinct_users.value < 360
    assert [(item.group["kind"], item.distinct_users.value) for item in rolling] == [
        *[("sale", 301), ("other", 0)],
        *[("sale", 300), ("other", 0)],
    ]


def test_both_copies_of_a_version_1_ledger_are_honoured(tmp_path):
    (tmp_path / "file").mkdir()
    shutil.copy(STATE / "ledger.json", tmp_path / "file")

    for folder, kafka in [("file", []), ("kafka", metadata())]:
        life = Life(tmp_path / folder, QUERIES, kafka, on_missing="start_fresh")

        daily = life.stream.engine.ledger.queries["daily"]
        assert daily.released_through_ms == MARCH + DAY
        assert [(item.sequence, item.intrusions) for item in daily.accounts] == [(1, 1)]


def version_2(folder, **settings):
    kafka = [(FIXTURES / "metadata-v2.txt").read_text().strip()]
    return Life(folder, UNDER_A_BUDGET, settings.pop("kafka", kafka), budget=BUDGET, **settings)


def test_a_version_2_checkpoint_goes_on_under_its_budget(tmp_path):
    """It holds users 0 to 299 on March 1, and 0 to 99 on March 2, whose noon has been read."""
    life = version_2(shutil.copytree(FIXTURES / "state-v2", tmp_path / "state"))
    spending = copy.deepcopy(life.stream.engine.ledger.spending)
    assert (life.offset, spending.windows, len(spending.terms)) == (401, 7, 1)

    send(life, range(50, 300), MARCH + DAY + 14 * HOUR)

    finals = [item for item in life.finalize() if item.plan.role is Role.MAIN]
    # With other points or cells, the users who came again would have counted twice.
    assert [users_in(item) for item in finals] == [pytest.approx(300, abs=45)] * 3
    assert {item.plan.terms for item in finals} == {*spending.terms}
    assert life.stream.engine.ledger.spending == spending


def test_both_copies_of_a_version_2_ledger_are_honoured(tmp_path):
    whole = version_2(shutil.copytree(FIXTURES / "state-v2", tmp_path / "state"))
    (tmp_path / "file").mkdir()
    shutil.copy(FIXTURES / "state-v2/ledger.json", tmp_path / "file")

    for folder, settings in [("file", {"kafka": []}), ("kafka", {})]:
        life = version_2(tmp_path / folder, on_missing="start_fresh", **settings)

        ledger = life.stream.engine.ledger
        assert ledger.spending == whole.stream.engine.ledger.spending
        assert ledger.released_through_ms("daily") == MARCH + DAY
        assert [(a.sequence, a.in_rho) for a in ledger.queries["daily"].accounts] == [(1, True)]


def test_version_1_releases_read_back_whole():
    lines = (FIXTURES / "releases-v1.jsonl").read_text().splitlines()

    assert len(lines) == 5
    assert [json.loads(Release.from_json(line).to_json()) for line in lines] == list(
        map(json.loads, lines)
    )
    assert Release.from_json(lines[0][:-1] + ',"later": 1}') == Release.from_json(lines[0])
