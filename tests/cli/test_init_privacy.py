"""One person's records show in the config that `init` writes only through noise."""

import json
import math
from fractions import Fraction
from random import Random

import pytest

from panstream.cli.init import command, sizes
from panstream.cli.init.command import Given, write_config
from panstream.cli.init.config_text import Findings
from panstream.cli.init.offers import Offers
from panstream.cli.init.samples import FileSample
from panstream.cli.init.sizes import noisy_sizes, survey
from panstream.config.events import EventsConfig
from panstream.input.columns import BatchBuilder
from panstream.windows.batch import Needs
from tests.support.core import DAY, HOUR, MARCH

EVENTS = EventsConfig(user="user", time="time")
RUNS = 4000


def visits(users, *times_ms):
    return [{"user": f"u{user}", "time": time} for time in times_ms for user in range(users)]


@pytest.fixture
def saved(tmp_path):
    def saved(records):
        (tmp_path / "sample").write_text("\n".join(map(json.dumps, records)))
        return str(tmp_path / "sample")

    return saved


@pytest.fixture
def surveyed(saved):
    return lambda records: survey(
        FileSample(saved(records), None).batches(BatchBuilder(EVENTS, Needs()))
    )


@pytest.fixture
def written(saved, tmp_path):
    def written(records, seed=0):
        (path := tmp_path / "config.yaml").unlink(missing_ok=True)
        given = Given(None, None, None, None)
        write_config(saved(records), None, None, given, path, Random(seed).randbytes)
        return path.read_text()

    return written


def loss_at_the_threshold(surveyed, times_ms, users):
    """How much likelier one more user makes a daily query, or the lack of one, as a logarithm."""
    counts, entropy = [], Random(0).randbytes
    for seen in surveyed(visits(users, *times_ms)), surveyed(visits(users + 1, *times_ms)):
        found = (
            Findings(None, EVENTS, None, Offers(), noisy_sizes(seen, entropy)) for _ in range(RUNS)
        )
        counts.append(sum("1d" in item.queries for item in found))
    pairs = [counts, [RUNS - count for count in counts]]
    return max(abs(math.log((one + 1) / (other + 1))) for one, other in pairs)


@pytest.mark.parametrize(
    ("times_ms", "users"),
    [([MARCH], 2500), ([MARCH, MARCH + 70 * DAY], 2500), ([MARCH, MARCH + HOUR], 196)],
    ids=["one day", "months", "an hour, scaled up"],
)
def test_one_more_user_barely_moves_the_odds_of_a_query(monkeypatch, surveyed, times_ms, users):
    # The claim, and three standard errors of these seeded runs.
    assert loss_at_the_threshold(surveyed, times_ms, users) < 0.1 + 0.07

    monkeypatch.setattr(sizes, "two_sided_geometric", lambda *_: 0)
    assert loss_at_the_threshold(surveyed, times_ms, users) > 5


def test_the_config_follows_the_noise_and_the_note_gives_its_cost(written, capsys):
    daily = {"name: daily" in written(visits(2500, MARCH), seed) for seed in range(12)}

    assert daily == {False, True}
    assert "epsilon 0.1 outside the ledger, and each run" in capsys.readouterr().err


@pytest.mark.parametrize(("days", "draws"), [(0, 1), (3, 2), (10, 3), (70, 3)])
def test_a_run_spends_a_tenth_however_many_formats_it_tries(monkeypatch, written, days, draws):
    rates, tried = [], []
    monkeypatch.setattr(sizes, "two_sided_geometric", lambda rate, _: rates.append(rate) or 0)
    monkeypatch.setattr(command, "survey", lambda batches: tried.append(1) or survey(batches))
    last = {0: "01/03", 3: "04/03", 10: "11/03", 70: "10/05"}[days]

    written(visits(200, "01/03/2026", f"{last}/2026") + visits(1, "13/03/2026"))

    assert (len(rates), sum(rates), len(tried)) == (draws, Fraction(1, 10), 2)


def test_an_id_in_windows_that_are_otherwise_empty_moves_each_count_by_one(surveyed):
    others = visits(3000, MARCH, MARCH + 400 * DAY)
    one = [{"user": "one", "time": MARCH + day * DAY} for day in range(401)]

    without, present = surveyed(others), surveyed(others + one)

    assert without.busiest == {"1d": 3000, "1w": 3000, "1mo": 3000}
    assert present.busiest == {"1d": 3001, "1w": 3001, "1mo": 3001}


def test_noise_alone_is_not_scaled_into_a_crowd(surveyed):
    seen, entropy = surveyed(visits(2, MARCH, MARCH + 1000)), Random(0).randbytes

    assert {noisy_sizes(seen, entropy)["1d"].users for _ in range(200)} == {100}


@pytest.mark.parametrize(
    "odd",
    [
        {"country": "NO"},
        {"anonymousId": "a"},
        {"user_id": "a"},
        {"specversion": None},
        {"device_id": "a"},
        {"events": [{"a": 1}]},
        {"amount": 5},
        {"event": "purchase"},
        {"items": [{"price": 5}]},
    ],
)
def test_a_field_of_a_single_record_changes_nothing(written, odd):
    records = visits(500, MARCH) + [{"time": MARCH}] * 20

    assert written([records[0] | odd, *records[1:]]) == written(records)


@pytest.mark.parametrize(
    "keyed",
    [
        lambda user: {"wallets": {f"secret{user % 2}": {"amount": 5}}},
        lambda user: {"wallets": {f"secret_{'abcdefgh'[user % 8]}": {"amount": 5, "event": "a"}}},
        lambda _: {"gifts": {"secret@example.com": {"amount": 5, "user_id": 1, "country": "NO"}}},
        lambda _: {"total_secret1": 5, "price_secret90210": 5},
        lambda user: {"secret": {"amount": 5}} if user == 0 else {},
        lambda _: {"params": [{"key": "secret0", "value": {"amount": 5}}]},
    ],
    ids=["by user", "by others", "by address", "in a name", "of one user", "as entries"],
)
def test_a_name_that_may_be_an_id_is_never_written(written, capsys, keyed):
    records = [
        {"user": f"secret{user}", "time": MARCH, "price": 5} | keyed(user) for user in range(16)
    ]

    text = written(records * 5)

    assert "field: price" in text
    assert "secret" not in text + capsys.readouterr().err.rpartition("next:")[0]


def test_the_values_of_offered_fields_change_nothing(written):
    def sample(amount, event):
        return [record | {"amount": amount, "event": event} for record in visits(50, MARCH)]

    assert written(sample(1.5, "viewed")) == written(sample(250_000, "paid"))
