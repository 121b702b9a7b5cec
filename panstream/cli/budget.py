"""`panstream budget`, and the one screen that `plan` opens with under a budget."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import msgspec
from rich.console import Console, RenderableType
from rich.text import Text

from panstream.config.loading.loader import load_config
from panstream.config.model import Config
from panstream.core.epsilon import NANOS
from panstream.planning.budget.outlook import THREE_YEARS_MS, Outlook
from panstream.planning.budget.spent import Spent
from panstream.planning.forecast import DROWNED, Forecast
from panstream.questions.catalogue import statistics
from panstream.report.terminal import printable, table, wants_table


def print_spent(path: Path, *, as_json: bool) -> None:
    from panstream.report.spent import read_spent

    spent = read_spent(load_config(path))
    if wants_table(as_json=as_json):
        Console().print(*_spent(spent), sep="\n")
    else:
        print(msgspec.json.encode(spent).decode())


def _spent(spent: Spent) -> Iterator[RenderableType]:
    limit = f"of a budget of {spent.epsilon:g}" if spent.epsilon else "with no budget to bound it"
    yield Text(f"The worst-off id has lost epsilon {spent.spent:.4g}, {limit}.", "bold")
    if spent.start and spent.end:
        yield Text(f"That is for its events from {spent.start[:10]} to {spent.end[:10]}.")
    parts = {
        f"copies of the state ({spent.breaches} allowed for)": spent.state,
        f"releases (rho {spent.rho:.3g}, delta {spent.delta:g})": spent.released,
        "queries with an epsilon of their own": spent.own,
        f"copies beyond those, after {spent.intrusions} announced": spent.beyond,
    }
    yield from (Text(f"  {value:.4g} to {text}") for text, value in parts.items() if value)
    rows = table("query", "windows", "rho", "own epsilon")
    for item in spent.queries:
        name = printable(item.query or "(not recorded)") + " (removed)" * item.removed
        costs = (f"{value:.3g}" if value else "" for value in (item.rho, item.epsilon))
        rows.add_row(Text(name), f"{item.windows:,}", *costs)
    if spent.queries:
        yield rows
        yield Text(
            "Queries that draw on the budget count different ids, so their rho does not add up."
        )
    yield from (Text(note, "yellow") for note in spent.notes)


def overview(
    config: Config, outlook: Outlook, forecasts: Sequence[Forecast]
) -> Iterator[RenderableType]:
    assert config.budget
    budget, state = config.budget, outlook.terms.state_nanos / NANOS
    rows = table("query", "groups", "sample", "error of users", "other errors")
    for item in forecasts:
        errors, samples = item.typical_error, [group.sample or 0 for group in item.groups]
        users = errors.pop("distinct_users", None)
        rows.add_row(
            Text(printable(item.query)),
            f"{len(item.groups):,}",
            _percent(fmean(samples)) if any(samples) else f"epsilon {item.epsilon:g}",
            "" if users is None else Text(_percent(users), "yellow" * (users > DROWNED)),
            ", ".join(
                f"{statistics()[name].heading} {_percent(error)}" for name, error in errors.items()
            ),
        )
    yield rows
    yield Text("Errors are typical ones. A 95% interval reaches about twice as far.\n", "dim")
    copies = "one copy" if budget.breaches == 1 else f"{budget.breaches} copies"
    yield Text.assemble(
        (f"One id loses at most epsilon {outlook.loss_over(budget.period_ms):.3g}", "bold"),
        f" of the budget's {budget.epsilon:g} in any {budget.period}, over all queries, to someone "
        f"who holds every release and {copies} of memory and disk",
        f" ({state:.3g} for each copy; delta {budget.delta:g})." if state else ".",
        f" Over three years, with {copies} in all, it is {outlook.loss_over(THREE_YEARS_MS):.3g}.",
    )
    for item in forecasts:
        if text := lift_in_words(item):
            yield Text(f"{printable(item.query)}: {text}")
        yield from (Text(f"warning: {item.query!r}: {text}", "yellow") for text in item.warnings)
    if state:
        yield Text("\nWhat would help", "bold")
        for text, part in outlook.advice():
            yield Text(f"  {text}: errors {1 - part:.0%} smaller")
        yield Text("  drop queries or groups, or give `weight` to those that matter most")


def lift_in_words(item: Forecast) -> str | None:
    lifts = [group.smallest_lift for group in item.groups if group.smallest_lift]
    if not lifts:
        return None
    span = " to ".join(dict.fromkeys(map(_percent, (min(lifts), max(lifts)))))
    return f"the smallest lift over the baseline that is found four times in five is {span}."


def _percent(share: float) -> str:
    return f"{share:.{(share < 0.1) + (share < 0.01)}%}"
