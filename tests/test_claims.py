"""The figures by which the manual explains epsilon are proven, and the README's errors measured."""

import math
import re

import yaml

from panstream.config.model import Config
from panstream.windows.engine import Engine
from tests.support.core import MARCH, batch
from tests.support.system import ROOT

README, CONCEPTS, ACCURACY = (
    (ROOT / name).read_text() for name in ("README.md", "docs/concepts.md", "docs/accuracy.md")
)


def belief(prior, odds):
    return 100 * prior * odds / (prior * odds + 1 - prior)


def test_the_table_of_beliefs_is_rounded_up():
    rows = re.findall(r"^\| ([\d.]+) \| ([\d.]+)% \| ([\d.]+)% \| ([\d.]+)% \|$", CONCEPTS, re.M)

    assert len(rows) == 5
    for epsilon, *shown in (map(float, row) for row in rows):
        proven = [belief(prior, math.exp(epsilon)) for prior in (0.01, 0.1, 0.5)]
        assert shown == [math.ceil(10 * percent) / 10 for percent in proven]


def test_a_real_cell_of_the_readmes_config_shows_what_the_readme_says():
    config = Config.model_validate(yaml.safe_load(re.search(r"```yaml\n(.*?)```", README, re.S)[1]))
    engine = Engine(config.queries, budget=config.budget)
    engine.add(batch([1], MARCH))
    plans = [window.plan for window in engine.windows]
    weights = [sketch.start_weights for plan in plans for sketch in plan.groups[0].layout.sketches]

    of_a_copy = belief(0.1, max(max(item) / min(item) for item in weights))
    of_all = belief(0.1, math.exp(config.budget.epsilon))

    assert {plan.terms.laps for plan in plans} == {1}
    assert f"about {of_a_copy:.0f}%, and to {of_all:.0f}% together" in " ".join(README.split())


def test_the_readmes_errors_are_those_of_the_accuracy_page():
    rows = [line for line in README.splitlines() if line.startswith("|")]
    shown = {figure for row in rows for figure in re.findall(r"[\d.]+(?:%| points)", row)}

    assert len(shown) > 10
    assert shown <= set(re.findall(r"[\d.]+(?:%| points)", ACCURACY))
