"""What `plan` says of lists, and of what the next question would cost."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from panstream.core.budget.terms import Terms
from panstream.planning.budget.next_question import ENTRIES, NextQuestion
from panstream.planning.forecast import LEADING_ENTRIES, Forecast
from panstream.planning.lists.depth import TRUSTED, Depth
from panstream.questions.catalogue import statistics
from panstream.report.terminal import printable, table


def lists(forecasts: Sequence[Forecast], terms: Terms) -> Iterator[RenderableType]:
    """How deep each list can be trusted, and what surveys find and cost."""
    if not (own := [item for item in forecasts if item.depth]):
        return
    headings = [f"a {TRUSTED:.0%} error needs", "entries that have it", "being found needs"]
    rows = table("list", *headings[: 2 + bool(terms.survey_nanos)])
    for item in own:
        assert item.depth
        found = [f"{item.survey.voters:,} voters"] if item.survey else []
        rows.add_row(Text(printable(item.query)), _size(item.depth), _count(item.depth), *found)
    yield from (Text(), rows)
    text = f"In the first table, a list's error is that of its {LEADING_ENTRIES} largest entries."
    if terms.survey_nanos:
        part = terms.survey_nanos / (terms.survey_nanos + terms.rho_nanos)
        text += (
            " Entries of `top` are taken to follow Zipf's law. In a survey, each user votes for "
            f"one of their values. Surveys take {part:.0%} of the releases' rho and half of delta."
        )
    yield Text(text, "dim")


def depth_in_words(item: Forecast) -> Iterator[str]:
    if depth := item.depth:
        yield (
            f"Entries with at least {_size(depth)} are typically within {TRUSTED:.0%}. "
            f"By `expected_users`, that is {_count(depth)}."
        )
    if survey := item.survey:
        yield (
            f"A survey nearly always finds a value with {survey.voters:,} voters, and half the "
            f"time one with {survey.threshold + 1:,}. Each costs rho {survey.rho:.3g} and delta "
            f"{survey.delta:.2g}, up to {survey.in_period:,} times in a period."
        )


def cost_of_next(cost: NextQuestion) -> Iterator[RenderableType]:
    yield Text("\nWhat the next question would add to the errors", "bold")
    like = f"one more count of {cost.expected_users:,} users, as often as {printable(cost.like)}"
    for text, growths in ((like, cost.query), (f"the same, as a list of {ENTRIES}", cost.list)):
        yield Text(f"  {text}")
        yield Padding(Text(_growths(growths)), (0, 0, 0, 4), expand=False)


def _growths(by_query: dict[str, float] | None) -> str:
    if by_query is None:
        return "the budget has no room for it"
    if len(shares := set(by_query.values())) == 1 and len(by_query) > 1:
        return f"{shares.pop():+.0%} for every query"
    return ", ".join(f"{printable(name)} {share:+.0%}" for name, share in by_query.items())


def _size(depth: Depth) -> str:
    text = f"{depth.trusted_users:,} user" + "s" * (depth.trusted_users > 1)
    if depth.statistic == "distinct_users":
        return text
    return f"{text} ({statistics()[depth.statistic].heading})"


def _count(depth: Depth) -> str:
    if (count := depth.trusted_entries) == depth.entries:
        return f"all {depth.entries:,}"
    first = {0: "none", 1: "the largest"}.get(count, f"the largest {count:,}")
    return f"{first} of {depth.entries:,}"
