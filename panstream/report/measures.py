"""The figures of a release that a page can put first, follow over time, or rank."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from panstream.release import Estimate, Release
from panstream.report.history import users_of
from panstream.report.terminal import number


def percent(share: float) -> str:
    return f"{100 * share:,.0f}%" if abs(share) >= 1 else f"{100 * share:.3g}%"


def quantity(value: float) -> str:
    return number(value) if abs(value) >= 100 or value == round(value) else f"{value:.2f}"


class Measure(NamedTuple):
    label: str
    of: Callable[[Release], Estimate | None]
    write: Callable[[float], str] = number


def at(path: str) -> Callable[[Release], Estimate | None]:
    """The estimate at a path such as `amount.total`, if the release has all of that path."""
    names = path.split(".")

    def find(release: Release) -> Estimate | None:
        node: Any = release
        for name in names:
            node = getattr(node, name, None)
        return node if isinstance(node, Estimate) else None

    return find


USERS = Measure("Users", lambda release: None if release.events else users_of(release))
EVENTS = Measure("Events", at("events.count"))
AMOUNT = Measure("Total", at("amount.total"), quantity)
RATIO = Measure("Ratio", at("ratio"), percent)
RETURNING = Measure("Came back", at("growth.retention"), percent)


def measures_in(releases: Iterable[Release], *others: Measure) -> list[Measure]:
    """A query whose releases are all withheld is still about users."""
    releases = list(releases)
    found = [m for m in (USERS, EVENTS, AMOUNT, RATIO, *others) if any(map(m.of, releases))]
    return found or [USERS] * any(release.flags for release in releases)
