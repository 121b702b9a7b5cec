import numpy as np
import pytest
import yaml

from benchmarks.accuracy.shapes import ZIPF
from benchmarks.accuracy.simulation import plan_for
from benchmarks.accuracy.trials import MEAN, ONE_BIN, USERS, trials
from panstream.planning.forecast import forecast
from tests.support.core import query
from tests.support.daemon import json_lines, panstream
from tests.support.terminal import on_a_terminal

DAILY = {"name": "daily", "window": "1d", "epsilon": 1, "expected_users": 100_000}
COUNTRIES = {"fields": {"country": ["DE", "FR", "US", "[red]"]}}


@pytest.fixture
def config(tmp_path):
    def config(*queries):
        path = tmp_path / "config.yaml"
        path.write_text(yaml.safe_dump({"events": {"user": "u"}, "queries": list(queries)}))
        return path

    return config


def test_the_split_adds_up_and_the_loss_counts_every_window_that_a_period_touches(config):
    run = panstream("plan", config(DAILY | {"publish_every": "1h"}))

    (plan,) = json_lines(run.stdout)
    (group,) = plan["groups"]
    assert plan["state"] + plan["final"] + 23 * plan["each_interim"] == pytest.approx(1)
    assert plan["loss"] == {"day": 2, "month": 32, "year": 367}
    assert group["interim_error"]["distinct_users"] > group["final_error"]["distinct_users"]
    assert run.stderr == ""


@pytest.mark.slow
@pytest.mark.parametrize(("epsilon", "users"), [(1, 10**6), (4, 10**4)])
def test_the_predicted_error_is_the_measured_one(epsilon, users):
    settings = {"epsilon": epsilon, "expected_users": users}

    predicted = forecast(query(**settings)).groups[0].final_error
    measured = trials(plan_for(**settings), users, ZIPF, 400, np.random.default_rng(0))

    errors = [measured[name].rms for name in (USERS, ONE_BIN, MEAN)]
    assert list(predicted.values()) == pytest.approx(errors, rel=0.15)


def test_the_two_units_trade_error_for_loss():
    sampled, each = (
        forecast(query(**DAILY, group_by=COUNTRIES | {"unit": unit}))
        for unit in ("user", "user_in_group")
    )

    errors = [item.groups[0].final_error["distinct_users"] for item in (sampled, each)]
    assert errors[0] / errors[1] == pytest.approx(2, rel=0.15)
    assert each.loss["day"] == 4 * sampled.loss["day"]


def test_a_query_that_will_drown_is_told_what_to_change(config):
    run = panstream("plan", config(DAILY | {"expected_users": 300}))

    assert run.returncode == 0
    assert "will drown in noise" in run.stderr
    assert "ask for distinct_users alone" in run.stderr


def test_the_sketches_block_overrides_the_planner():
    sketches = {"released_share": 0.5, "primes": [37], "cells_per_user": 3, "guards": False}

    plan = forecast(query(**DAILY, sketches=sketches))

    assert (plan.state, plan.final) == (0.5, 0.5)
    assert [item.prime for item in plan.groups[0].sketches] == [None, 37, None]
    assert sum(item.cells for item in plan.groups[0].sketches) == pytest.approx(300_000, abs=2)


def test_on_a_terminal_it_speaks_in_words(config):
    text = on_a_terminal("plan", config(DAILY | {"group_by": COUNTRIES}, DAILY | {"name": "b"}))

    assert "at most 74% sure" in " ".join(text.split())
    assert "[red], final" in text
    assert "All queries together" in text


def test_a_config_that_would_need_100_gb_is_refused(config):
    huge = DAILY | {"window": "365d", "slide": "1d", "expected_users": 10**8}

    run = panstream("plan", config(*(huge | {"name": f"q{number}"} for number in range(17))))

    assert run.returncode == 2
    assert "GiB" in run.stderr
