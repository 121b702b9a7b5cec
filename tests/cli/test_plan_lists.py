"""What `plan`, `budget` and `backfill` say of lists, and of the next question."""

from datetime import datetime

import msgspec
import pytest

from benchmarks.keeper.configs import counting
from panstream.core.ledger import Ledger
from panstream.state.receipt import Receipt
from panstream.state.sealing import VERSION
from tests.budget.test_accountant import opendps_epsilon
from tests.cli.test_budget import written
from tests.cli.test_plan_keeper import lines, shown  # noqa: F401
from tests.planning.lists.living import WEEKLY, Planner, declared, top
from tests.support.keeper import UNUSED

NOISY = {"budget": {"epsilon": 8, "period": "12mo"}}
MASKED = NOISY | {"keeper": UNUSED}


@pytest.mark.parametrize(("sections", "first"), [(MASKED, 3000), (NOISY, 300_000)])
def test_the_depth_is_where_the_entries_errors_pass_a_tenth(tmp_path, sections, first):
    sizes = [first // rank for rank in range(1, 41)]

    _, query, _ = lines("plan", written(tmp_path, [WEEKLY, declared("q", sizes)], **sections))

    depth, errors = query["depth"], [g["final_error"]["distinct_users"] for g in query["groups"]]
    count = depth["trusted_entries"]
    assert 1 < count < depth["entries"] == 40
    assert max(errors[:count]) <= 0.1 < min(errors[count:])
    assert 0.9 * sizes[count] < depth["trusted_users"] < 1.1 * sizes[count - 1]
    assert (query["warnings"], "survey" in query) == ([], False)


def test_a_list_with_its_own_epsilon_is_warned_of_only_if_its_head_drowns(tmp_path):
    def warnings(first):
        query = declared("q", [first, *[20] * 9]) | {"epsilon": 1}
        return " ".join(lines("plan", written(tmp_path, [query]))[0]["warnings"])

    assert warnings(10**7) == ""
    assert "drown in noise, even in the list's largest entry" in warnings(100)


def test_entries_that_are_yet_to_be_found_have_a_rank_and_no_value(tmp_path, shown):  # noqa: F811
    config = written(tmp_path, [WEEKLY, top("pages")], **MASKED)

    (_, query, last), text = lines("plan", config), shown("plan", config, "--detail")

    assert [(g["group"], g["rank"]) for g in query["groups"]] == [
        ({"f": None}, n) for n in (1, 2, 3)
    ]
    survey = query["survey"]
    assert survey["rho"] * survey["in_period"] == pytest.approx(last["budget"]["surveys"]["rho"])
    assert f"A value needs {survey['voters']} voters to be found" in text
    assert "within 10% (all 3)" in text
    assert "(delta 2e-06)" in text
    assert "#" not in text


@pytest.mark.parametrize("keeper", [{}, {"keeper": UNUSED}])
def test_an_outsider_can_add_up_the_tables_and_the_surveys(tmp_path, keeper):
    queries = [WEEKLY, top("pages", "3d", count=2), top("rolling", "2w", count=1, slide="1w")]
    config = written(tmp_path, queries, budget={"epsilon": 8, "period": "60d"}, **keeper)
    state, tables = lines("plan", config)[-1]["budget"]["state"], lines("plan", config, "--tables")

    def touching(last):
        for table in tables:
            start, end = map(datetime.fromisoformat, table["window"].values())
            if start <= last and (last - end).days < 60:
                yield table

    def rho_at(point, period):
        return sum(
            item["sensitivity_squared"] / 2 / item["variance"]
            for table in period
            for first, end in table["arcs"]
            if first <= point < end
            for item in table["readings"]
        )

    periods = [
        [*touching(datetime.fromisoformat(t))] for t in {t["window"]["start"] for t in tables}
    ]
    points = {first for table in tables for first, _ in table["arcs"]}
    rho = max(rho_at(point, period) for point in points for period in periods)
    delta = max(sum(table.get("delta", 0) for table in period) for period in periods)
    assert 0.85 * 5e-7 < delta <= 5e-7 * (1 + 1e-9)
    assert 7.5 < state + opendps_epsilon(rho, 5e-7) <= 8
    assert "#" not in str(tables)


@pytest.mark.parametrize("sections", [NOISY, MASKED])
def test_the_next_question_costs_what_plan_says_once_it_is_asked(tmp_path, sections):
    queries = [WEEKLY | {"expected_users": 5000}, counting("small", "1mo", 2000)]
    *now, last = lines("plan", written(tmp_path, queries, **sections))
    cost = last["budget"]["next_question"]

    for kind, added in (("query", counting("n", "1w", 5000)), ("list", top("n", "1w", 5000, 20))):
        then = lines("plan", written(tmp_path, [*queries, added], **sections))

        for old, new in zip(now, then, strict=False):
            errors = [item["typical_error"]["distinct_users"] for item in (old, new)]
            assert 0.05 < cost[kind][old["query"]] == round(errors[1] / errors[0] - 1, 2)


def test_budget_shows_surveys_beside_windows(tmp_path, shown):  # noqa: F811
    queries = [WEEKLY, top("pages")]
    Planner(queries, ledger := Ledger(), keeper=True).live(0, 21)
    times = {"watermark_ms": 0, "lossy_through_ms": 0}
    receipt = Receipt(version=VERSION, store_id="", generation=1, ledger=ledger, **times)
    (tmp_path / "state").mkdir()
    (tmp_path / "state/ledger.json").write_bytes(msgspec.json.encode(receipt))
    config = written(tmp_path, queries, state={"dir": "state"}, **MASKED)

    (spent,), text = lines("budget", config), shown("budget", config)

    assert spent["surveys"]["delta"] == pytest.approx(5e-7 * 3 / 55, rel=1e-5)
    assert "delta 5e-07" in text
    assert "pages 3 3" in text
    assert "removed" not in text
