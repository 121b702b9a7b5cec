"""Sets the last week's report beside the truth."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from panstream.release import Estimate, Release
from panstream.report.terminal import table, verdict

# For each query, a heading, and the figures to show with their names.
_SHOWN = {
    "weekly": (
        "Users",
        {
            "distinct_users": "this week",
            "growth.gained": "gained",
            "growth.lost": "lost",
            "growth.retention": "last week's who came back",
        },
    ),
    "stickiness": ("", {"ratio": "who come on a given day"}),
    "countries": ("By country", {"distinct_users": "{country}"}),
    "cohorts": ("Still active, by weeks of age", {"retention": "{age}"}),
    "onboarding": ("Onboarding, of those who opened", {"conversion.from_first": "{step}"}),
    "revenue": (
        "Revenue, up to 100 a user",
        {"distinct_users": "buyers", "amount.total": "total", "amount.mean": "per buyer"},
    ),
    "reminders": (
        "Reminders opened, of four",
        {"incidence": "users with {k}"},
    ),
}


def compare(releases: Sequence[tuple[Release, dict[str, Any]]]) -> RenderableType:
    rows = table("", "truth", "estimate", "95% interval")
    for query, (heading, names) in _SHOWN.items():
        if heading:
            rows.add_row(Text(heading, "bold"))
        for release, truth in (item for item in releases if item[0].query == query):
            for label, exact, estimate in _figures(release, truth, names):
                form = ".1%" if exact <= 1 else ".2f" if exact < 100 else ",.0f"
                numbers = [
                    format(x, form) for x in (exact, estimate.value, estimate.low, estimate.high)
                ]
                rows.add_row(f"  {label}", *numbers[:2], " to ".join(numbers[2:]))
    shapes = [Text(verdict(release.pbd)) for release, _ in releases if release.pbd]
    return Group(Text(), rows, *shapes)


def _figures(
    release: Release, truth: dict[str, Any], names: dict[str, str]
) -> Iterator[tuple[str, float, Estimate]]:
    for path, label in names.items():
        if path not in truth:
            continue
        found: Any = functools.reduce(getattr, path.split("."), release)
        if isinstance(found, list):
            yield from (
                (label.format(k=a.k), b, a) for a, b in zip(found, truth[path], strict=True)
            )
        else:
            yield label.format_map(release.group), truth[path], found
