"""How often `learn-rule` recovers a planted rule, from a table and from the product's releases."""

import itertools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from panstream.config.query import QueryConfig
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.questions.releasing.record import make_release
from panstream.release import Release
from panstream.tools.queries.oracles import ReleaseOracle, TableOracle, group_by, rows_needed
from panstream.tools.queries.rules import Rule, learn_rule, questions, tolerance
from panstream.windows.batch import Batch, Texts
from panstream.windows.engine import Engine

FEATURES = ["trial", "invited", "mobile", "paid", "weekly", "support"]
PLANTED = {"trial": True, "invited": False}
ERROR, RUNS = 0.05, 100

People = dict[str, NDArray[np.bool_]]


def meeting(conditions: Mapping[str, bool] | None, table: People) -> NDArray[np.bool_]:
    meets = np.full(table[FEATURES[0]].size, conditions is not None)
    for name, holds in (conditions or {}).items():
        meets &= table[name] == holds
    return meets


def people(rows: int, random: np.random.Generator) -> People:
    """Each feature is a fair coin."""
    table = {name: random.random(rows) < 0.5 for name in FEATURES}
    return table | {"churned": meeting(PLANTED, table)}


def true_error(rule: Rule) -> float:
    kinds = np.array(list(itertools.product([False, True], repeat=len(FEATURES))))
    everyone = dict(zip(FEATURES, kinds.T, strict=True))
    return float(np.mean(meeting(rule.conditions, everyone) != meeting(PLANTED, everyone)))


def published(table: People, epsilon: float, entropy: Entropy = SYSTEM_ENTROPY) -> list[Release]:
    """One event for each person, through the real sketches. The groups share one epsilon."""
    rows = table["churned"].size
    query = QueryConfig.model_validate(
        {
            "name": "churn",
            "window": "all",
            "epsilon": epsilon,
            "statistics": ["distinct_users"],
            "expected_users": {"default": rows // 8, "total": rows},
            "group_by": group_by(list(questions("churned", FEATURES).values())),
        }
    )
    engine, users = Engine([query], entropy=entropy), np.arange(rows, dtype=np.uint64)
    fields = {name: Texts(item.astype(np.intp), ["false", "true"]) for name, item in table.items()}
    engine.add(Batch(np.zeros(rows, np.uint8), np.zeros(rows, np.int64), users, fields=fields))
    return list(map(make_release, engine.close_all()))


def main() -> None:
    random, queries = np.random.default_rng(0), 2 * len(FEATURES) + 1
    needed = rows_needed(queries=queries, tolerance=tolerance(FEATURES, ERROR), epsilon=1)
    print("| From | People | Exact rule | Worst error | Mean stated bound | Bound held |")
    print("|---" * 6 + "|")
    cases = [("table", needed // 100), ("table", needed)]
    for source, rows in [*cases, ("releases", needed // 10), ("releases", needed)]:
        rules = []
        for _ in range(RUNS):
            table = people(rows, random)
            oracle = (
                TableOracle(table, epsilon=1, queries=queries)
                if source == "table"
                else ReleaseOracle(published(table, 1))
            )
            rules.append(learn_rule(oracle, "churned", FEATURES, error=ERROR))
        errors, bounds = np.array([(true_error(rule), rule.missed_at_most) for rule in rules]).T
        print(
            f"| {source} | {rows:,} | {np.sum(errors == 0)} of {RUNS} | {errors.max():.3f} "
            f"| {bounds.mean():.3f} | {np.sum(errors <= bounds)} of {RUNS} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
