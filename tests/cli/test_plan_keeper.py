"""`plan` and `budget` with a keeper, and before one is added or removed."""

import functools
import heapq
from datetime import datetime

import msgspec
import pytest

from panstream.cli import budget, plan
from panstream.clock import now_ms, to_text
from panstream.config.calendar import slide_at
from panstream.config.loading.loader import load_config
from panstream.core.ledger import Ledger
from panstream.planning.budget.outlook import Outlook
from panstream.planning.budget.switching import switch_to
from panstream.state.receipt import Receipt
from panstream.state.sealing import VERSION
from tests.cli.test_budget import invoke, written
from tests.support.core import DAY, MARCH
from tests.support.daemon import json_lines
from tests.support.keeper import TOKEN, UNUSED

USERS = {"statistics": ["distinct_users"], "expected_users": 5000}
QUERIES = [USERS | {"name": "daily", "window": "1d"}, USERS | {"name": "weekly", "window": "1w"}]
STEPS = [{"name": name, "where": {"event": name}} for name in "abc"]
FUNNEL = {"name": "funnel", "window": "1w", "group_by": {"funnel": STEPS}}
GROWTH = QUERIES[1] | {"statistics": ["distinct_users", "growth"]}
OWN = USERS | {"name": "own", "window": "1mo", "epsilon": 0.1}
NOISY = {"budget": {"epsilon": 4, "period": "60d", "breaches": 2}, "state": {"dir": "state"}}
MASKED = NOISY | {"keeper": UNUSED}


@pytest.fixture
def shown(monkeypatch):
    def shown(*arguments):
        with monkeypatch.context() as patch:
            for module in (plan, budget):
                patch.setattr(module, "wants_table", lambda **_: True)
            return " ".join(invoke(*arguments).stdout.split())

    return shown


def lines(*arguments):
    return json_lines(invoke(*arguments).stdout)


def opened(config, ledger, from_ms, days):
    """Opens each window that starts in these days, in order. Gives each query's first error."""
    outlook, firsts = Outlook(load_config(config), 1, from_ms), {}
    windows = (
        [(slide_at(query, from_ms, turn), query.name, query) for turn in range(1, days + 1)]
        for query in outlook.drawing
    )
    for stretch, name, query in heapq.merge(*windows):
        if stretch.start_ms <= from_ms + days * DAY and (
            found := outlook.affordable(query, stretch, ledger.spending)
        ):
            ledger.reserve(found)
            error = outlook.describe(query, found).typical_error["distinct_users"]
            firsts.setdefault(name, (to_text(stretch.start_ms), error))
    return firsts


def having_run(tmp_path, sections, queries=QUERIES):
    """Leaves the ledger of a daemon that has run for more than a period, until now."""
    ledger = Ledger()
    opened(written(tmp_path, queries, **sections), ledger, now_ms() - 70 * DAY, 70)
    receipt = Receipt(
        version=VERSION,
        store_id="",
        generation=1,
        watermark_ms=0,
        lossy_through_ms=0,
        ledger=ledger,
    )
    (tmp_path / "state").mkdir()
    (tmp_path / "state/ledger.json").write_bytes(msgspec.json.encode(receipt))
    return ledger


def test_it_speaks_of_nothing_that_plays_no_part(tmp_path, shown):
    config = written(tmp_path, [GROWTH, FUNNEL], **MASKED)

    text = shown("plan", config, "--detail")

    assert [word for word in ("state", "sample", "lap", "breach", TOKEN) if word in text] == []
    assert "the daemon and the keeper never both being copied" in text
    assert "one copy of this machine holds both" in text
    assert "funnel: with no `expected_users`, this assumes 10,000 users in each group" in text
    assert "weekly: with no" not in text
    assert "For 60 days after a keeper is added" in text
    assert "MB for growth" in text


def test_breaches_still_apply_beside_an_own_epsilon(tmp_path, shown):
    text = shown("plan", written(tmp_path, [*QUERIES, OWN], **MASKED))

    assert "`breaches` still allows only 2 copies" in text
    assert "own 1 epsilon 0.1" in text


def test_the_tables_spend_the_budgets_rho_and_list_a_funnels_readings_once(tmp_path):
    config = written(tmp_path, [GROWTH, FUNNEL], **MASKED)
    terms, tables = lines("plan", config)[-1]["budget"], lines("plan", config, "--tables")

    def rho_from(start):
        return sum(
            item["sensitivity_squared"] / 2 / item["variance"]
            for table in tables
            for first, end in [map(datetime.fromisoformat, table["window"].values())]
            if first <= start and (start - end).days < 60
            for item in table["readings"]
        )

    starts = {datetime.fromisoformat(table["window"]["start"]) for table in tables}
    assert 0.85 * terms["rho"] < max(map(rho_from, starts)) <= terms["rho"]
    assert all((table["arcs"], table["state"]) == ([[0, 1]], 0) for table in tables)
    assert {t["group"]["step"] for t in tables if t["group"] and t["readings"]} == {"a"}


def test_what_a_keeper_would_bring_is_what_plan_says_once_there_is_one(tmp_path, shown):
    *before, own, _ = lines("plan", written(tmp_path, [*QUERIES, OWN], **NOISY))
    assert "with a keeper" in shown("plan", tmp_path / "c.yaml")

    *after, _, _ = lines("plan", written(tmp_path, [*QUERIES, OWN], **MASKED))

    assert [item["with_keeper"] for item in before] == [
        item["groups"][0]["final_error"] for item in after
    ]
    assert "with_keeper" not in own
    assert "docs/keeper.md" in shown("plan", written(tmp_path, [OWN]))


@pytest.mark.parametrize(
    ("past", "future", "key"),
    [(NOISY, MASKED, "adding_keeper"), (MASKED, NOISY, "removing_keeper")],
)
def test_the_ledger_foretells_the_first_windows_after_a_change(tmp_path, shown, past, future, key):
    ledger, config = having_run(tmp_path, past), functools.partial(written, tmp_path, QUERIES)

    before, after = (lines("plan", config(**item))[-1]["budget"] for item in (past, future))
    text = shown("plan", config(**future))
    real = opened(config(**future), ledger, now_ms(), 75)

    assert before[key] == after[key]
    assert {"adding_keeper", "removing_keeper"} & {*before, *after} == {key}
    assert f"weigh on the budget until {after[key]['until'][:10]}" in text
    for item in after[key]["next_windows"]:
        start, error = real[item["query"]]
        assert item["start"] == start
        assert item["error"]["distinct_users"] == pytest.approx(error, rel=0.25)
        assert key == "adding_keeper" or item["skipped"] > 4


def test_after_a_whole_year_of_noisy_tables_the_first_masked_windows_are_skipped(tmp_path):
    queries = [QUERIES[1], USERS | {"name": "monthly", "window": "1mo"}]
    year, ledger, at_ms = {"epsilon": 4, "period": "12mo"}, Ledger(), MARCH + DAY
    opened(written(tmp_path, queries, budget=year), ledger, at_ms - 430 * DAY, 430)
    config = written(tmp_path, queries, budget=year, keeper=UNUSED)

    foretold = switch_to(Outlook(load_config(config), 1, at_ms), ledger.spending).next_windows

    real = opened(config, ledger, at_ms, 70)
    assert [item.start for item in foretold] == [real["weekly"][0], real["monthly"][0]]
    assert [item.skipped for item in foretold] == [4, 1]


def test_a_damaged_ledger_is_left_out_with_a_warning(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/ledger.json").write_text("{")

    result = invoke("plan", written(tmp_path, QUERIES, **MASKED))

    assert "leaves out the ledger" in result.stderr
    assert json_lines(result.stdout)[-1]["budget"]["keeper"]


def test_budget_charges_nothing_for_copies_and_adds_rho_up(tmp_path, shown):
    having_run(tmp_path, MASKED)

    (spent,), text = lines("budget", tmp_path / "c.yaml"), shown("budget", tmp_path / "c.yaml")

    assert (spent["state"], spent["keeper"]) == (0, True)
    assert 3.5 < spent["spent"] <= 4
    assert sum(item["rho"] for item in spent["queries"]) == pytest.approx(spent["rho"])
    assert "their rho adds up" in text
    assert "copies" not in text
    assert "does not add up" not in text
