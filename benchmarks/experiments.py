"""How often experiments find what is not there, and what is: python -m benchmarks.experiments

Each run assigns users to two arms at random, and goes through the real planner, cells, noise and
estimators.
"""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.scores import print_table
from panstream.config.model import Config
from panstream.core.samplers import SYSTEM_ENTROPY, Entropy
from panstream.planning.budget.outlook import Outlook
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.release import Change, Release
from panstream.windows.batch import Batch, Quantities, Texts
from panstream.windows.engine import Engine

CAP = 100
_STEPS = [{"name": name, "where": {"event": name}} for name in ("saw", "paid")]


class Trial(NamedTuple):
    # `steps`, `funnel`, or `users` for a plain count of those who paid.
    kind: str
    keeper: bool
    epsilon: float
    # Of both arms together, and the share of them that pays.
    users: int
    rate: float
    # The share of the users that arm b gets.
    share: float = 0.5
    amounts: tuple[str, ...] = ()

    def config(self) -> Config:
        groups: dict[str, Any] = {"fields": {"variant": ["a", "b"]}, "baseline": {"variant": "a"}}
        if self.share != 0.5:
            groups["split"] = {"a": 1 - self.share, "b": self.share}
        query: dict[str, Any] = {"name": "q", "window": "1mo", "grace": "1h"}
        sizes = {"a": self.users * (1 - self.share), "b": self.users * self.share}
        if self.kind == "users":
            query["where"] = {"event": "paid"}
            sizes = {arm: size * self.rate for arm, size in sizes.items()}
        else:
            groups[self.kind], rates = _STEPS, {"saw": 1, "paid": self.rate}
            sizes = {f"{a}/{step}": n * x for a, n in sizes.items() for step, x in rates.items()}
        query |= {"group_by": groups, "statistics": ["distinct_users", *self.amounts]}
        query["expected_users"] = {name: max(round(size), 1) for name, size in sizes.items()}
        if self.amounts:
            query["amount"] = {"field": "price", "cap": CAP}
        keeper = {"keeper": {"url": "http://127.0.0.1:9", "token": "unused"}} if self.keeper else {}
        budget = {"epsilon": self.epsilon, "period": "12mo"}
        return Config.model_validate(
            {"events": {"user": "user"}, "budget": budget, "queries": [query], **keeper}
        )

    def runs(
        self, count: int, lift: float = 0, entropy: Entropy = SYSTEM_ENTROPY
    ) -> Iterator[list[Release]]:
        """The releases of each run. The last is that of those who paid in arm b."""
        config, generator = self.config(), np.random.default_rng(0)
        for _ in range(count):
            in_b = generator.random(self.users) < self.share
            paid = np.flatnonzero(generator.random(self.users) < self.rate * (1 + lift * in_b))
            users = np.concatenate([np.arange(self.users), paid])
            prices = np.round(generator.lognormal(3, 1, paid.size)).tolist()
            fields = {
                "variant": Texts.of(np.where(in_b[users], "b", "a").tolist()),
                "event": Texts.of(["saw"] * self.users + ["paid"] * paid.size),
            }
            amounts = {"price": Quantities.of([None] * self.users + prices)}
            ids = generator.integers(1 << 63, size=self.users, dtype=np.uint64)[users]
            times_ms, reasons = np.zeros(ids.size, np.int64), np.zeros(ids.size, np.uint8)
            engine = Engine(config.queries, budget=config.budget, entropy=entropy, in_order=False)
            engine.add(Batch(reasons, times_ms, ids, None, fields, None, ids, quantities=amounts))
            yield list(releases_of(engine.close_all(), config, Counts()))


def smallest_lift(config: Config) -> float:
    """What `plan` gives for the last group."""
    lift = Outlook(config, 1, 0).forecast(config.queries[0]).groups[-1].smallest_lift
    assert lift
    return lift


def side(change: Change | None) -> int:
    """1 if it is clearly higher, -1 if it is clearly lower, and otherwise 0."""
    return (change.difference.low > 0) - (change.difference.high < 0) if change else 0


def _row(trial: Trial, runs: int) -> list[str]:
    clear = flagged = 0
    for releases in trial.runs(runs):
        found = releases[-1].versus_baseline
        clear += abs(side(found.amount if found and trial.amounts else found))
        flagged += any({"not_nested", "split_mismatch"} & {*item.flags} for item in releases)
    lift, power = smallest_lift(trial.config()), ["", ""]
    if not trial.amounts and 0 < trial.rate * (1 + lift) < 1:
        hits = sum(side(run[-1].versus_baseline) > 0 for run in trial.runs(runs, lift))
        power = [f"{lift:.1%}", f"{hits / runs:.0%}"]
    what = ", ".join([trial.kind, *trial.amounts[-1:], *["90 to 10"] * (trial.share != 0.5)])
    sizes = [f"{trial.epsilon:g}", f"{trial.users:,}", f"{trial.rate:.0%}"]
    return [what, "yes" * trial.keeper, *sizes, f"{clear / runs:.1%}", str(flagged), *power]


def trials() -> Iterator[Trial]:
    for kind, keeper in (("steps", 0), ("steps", 1), ("funnel", 1), ("users", 0), ("users", 1)):
        for epsilon, users, rate in ((1000, 2000, 0.2), (1000, 100, 0.05), (4, 10_000, 0.2)):
            yield Trial(kind, bool(keeper), epsilon, users, rate)
    for kind, keeper in (("steps", 0), ("funnel", 1)):
        for epsilon, users, rate in ((1000, 200, 0), (1000, 200, 1), (4, 300, 1), (4, 10_000, 1)):
            yield Trial(kind, bool(keeper), epsilon, users, rate)
        yield Trial(kind, bool(keeper), 1000, 4000, 0.2, share=0.1)
    yield Trial("users", keeper=True, epsilon=1000, users=4000, rate=0.2, share=0.1)
    for kind, keeper in (("steps", 0), ("steps", 1), ("users", 0), ("users", 1)):
        for epsilon, amounts in ((4, ()), (1000, ()), (1000, ("amount_quantiles",))):
            yield Trial(kind, bool(keeper), epsilon, 4000, 0.3, amounts=("amount", *amounts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    headings = ["Compared", "Keeper", "Epsilon", "Users", "Rate", "A/A looks clear"]
    headings += ["False flags", "Smallest lift", "Found"]
    print_table(f"Experiments, {runs:,} runs each", headings, (_row(t, runs) for t in trials()))


if __name__ == "__main__":
    main()
