"""The figures of a release that a page can put first, follow over time, or rank."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from panstream.questions.catalogue import QUESTIONS, figures
from panstream.questions.figures import Figure, Place
from panstream.release import Estimate, Release
from panstream.report.history import users_of
from panstream.report.terminal import WRITERS, number


class Measure(NamedTuple):
    label: str
    of: Callable[[Release], Estimate | None]
    write: Callable[[float], str] = number
    # The figures that stand beside its trend.
    beside: tuple[Figure, ...] = ()


def measure_at(path: str, label: str = "") -> Measure:
    (figure,) = (item for item in figures() if item.path == path)
    return Measure(
        label or figure.title or figure.label.capitalize(), figure.of, WRITERS[figure.form]
    )


USERS = Measure("Users", lambda release: None if release.events else users_of(release))
RETURNING = measure_at("growth.retention", "Came back")


def headline_measures() -> list[Measure]:
    """The users, and then the headline of each other question that has one."""
    users, others = USERS, []
    for question in QUESTIONS:
        beside = tuple(item for item in question.figures if item.place is Place.BESIDE_TREND)
        own = [item.path for item in question.figures if item.place is Place.HEADLINE]
        if own in ([], ["distinct_users"]):
            users = users._replace(beside=users.beside + beside)
        else:
            others += [measure_at(path)._replace(beside=beside) for path in own]
    return [users, *others]


def measures_in(releases: Iterable[Release], *others: Measure) -> list[Measure]:
    """The measures that these releases have. If all are withheld, they are still about users."""
    releases = list(releases)
    found = [item for item in (*headline_measures(), *others) if any(map(item.of, releases))]
    return found or [USERS] * any(release.flags for release in releases)
