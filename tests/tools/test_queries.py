from random import Random

import numpy as np
import pytest

import panstream
from benchmarks.learn_rule import FEATURES, PLANTED, people, published, true_error
from panstream.tools.audit.bounds import loss_at_least
from panstream.tools.queries import oracles
from tests.report.samples import release, withheld
from tests.support.core import seeded


def oracle_of(table, entropy, **settings):
    oracle = panstream.TableOracle(table, **settings)
    oracle._entropy = entropy
    return oracle


def test_the_budget_refuses_when_spent_and_a_repeat_is_free():
    oracle = panstream.TableOracle({"a": [1, 0] * 50, "b": ["x"] * 100}, epsilon=1, queries=2)

    first = oracle.share({"a": True, "b=x": True})
    assert oracle.spent == 0.5
    oracle.share({"b=nobody has this": True})

    assert oracle.share({"b=x": True, "a": True}) == first
    assert oracle.spent == 1
    with pytest.raises(panstream.PanstreamError, match="the budget is spent"):
        oracle.share({"a": False})


def measured_loss():
    entropy = Random(0).randbytes

    def observed(own):
        oracle, rows = oracle_of({"a": [0, 1] * 4 + [own]}, entropy, epsilon=1, queries=2), []
        for _ in range(4000):
            oracle._answers.clear()
            rows.append([oracle.share({"a": holds}).value > 0.5 for holds in (True, False)])
        return np.array(rows, int)

    return loss_at_least(observed(0), observed(1), 0.001)


def test_all_the_answers_together_cost_epsilon(monkeypatch):
    assert 0.7 < measured_loss() <= 1

    monkeypatch.setattr(oracles, "_each_nanos", lambda *_: 10**9)
    assert measured_loss() > 1


@pytest.mark.parametrize("epsilon", [0.05, 10])
def test_the_computed_size_keeps_the_tolerance_and_a_tenth_does_not(epsilon):
    rows = panstream.rows_needed(queries=3, tolerance=0.05, epsilon=epsilon, confidence=0.9)
    random = np.random.default_rng(0)

    def failures(rows):
        wrong = outside = 0
        for _ in range(60):
            table = {name: random.integers(2, size=rows).tolist() for name in "abc"}
            oracle = oracle_of(table, random.bytes, epsilon=epsilon, queries=3)
            answers = [oracle.share({name: True}, confidence=1 - 0.1 / 3) for name in "abc"]
            wrong += any(abs(item.value - 0.5) > 0.05 for item in answers)
            outside += any(not item.low <= 0.5 <= item.high for item in answers)
        assert outside <= 6
        return wrong

    assert failures(rows) <= 6 < failures(rows // 10)


def test_a_planted_rule_is_recovered_from_a_table_of_the_computed_size():
    rows = panstream.rows_needed(queries=13, tolerance=0.1 / 12, epsilon=1)
    oracle = oracle_of(people(rows, np.random.default_rng(0)), seeded(0), epsilon=1, queries=13)

    rule = panstream.learn_rule(oracle, "churned", FEATURES, error=0.1)

    assert (rule.conditions, true_error(rule)) == (PLANTED, 0)
    assert rule.missed_at_most + rule.wrongly_accepted_at_most < 0.1


def test_a_planted_rule_is_recovered_from_real_releases():
    random = np.random.default_rng(0)
    releases = published(people(100_000, random), 2, random.bytes)

    rule = panstream.learn_rule(panstream.ReleaseOracle(releases), "churned", FEATURES)

    assert (rule.conditions, rule.wrongly_accepted_at_most) == (PLANTED, None)


def test_a_label_that_is_no_conjunction_is_seen_to_fail():
    table = people(5000, np.random.default_rng(0))
    table["churned"] = table[FEATURES[0]] | table[FEATURES[1]]

    rule = panstream.learn_rule(
        oracle_of(table, seeded(0), epsilon=1, queries=13), "churned", FEATURES
    )

    assert rule.conditions == {}
    assert rule.wrongly_accepted_at_most > 0.25


def test_a_label_that_nobody_has_gives_the_rule_never():
    oracle = oracle_of({"a": [0, 1] * 2000, "y": [0] * 4000}, seeded(0), epsilon=1, queries=3)

    rule = panstream.learn_rule(oracle, "y", ["a"])

    assert (rule.conditions, rule.wrongly_accepted_at_most) == (None, 0)
    assert 0 < rule.missed_at_most < 0.05


def test_releases_answer_from_the_newest_window_and_only_what_was_published():
    def named(day, name, users):
        return release(day, users, group={"group": name})

    releases = [named(1, "a&!b", 300), release(1), named(0, "a & !b", 900), named(0, "b", 5)]
    oracle = panstream.ReleaseOracle([*releases, release(0), withheld(1, group={"group": "c"})])

    share = oracle.share({"b": False, "a": True})

    assert 0.28 < share.low < 290 / 1010 < share.value == 0.3 < 310 / 990 < share.high < 0.32
    for name, message in [("b", "no group 'b' was published"), ("c", "withheld")]:
        with pytest.raises(panstream.PanstreamError, match=message):
            oracle.share({name: True})
    with pytest.raises(panstream.PanstreamError, match="has no total"):
        panstream.ReleaseOracle(releases[:1])


def test_no_cell_makes_an_oracle_refuse_a_question():
    oracle = panstream.TableOracle({"kids": [1, 0] * 50 + [2]}, epsilon=50, queries=1)

    assert oracle.share({"kids": True}).value == pytest.approx(50 / 101)
