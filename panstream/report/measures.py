"""The figures of a release that a page can put first, follow over time, or rank."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from panstream.questions.amounts import AMOUNT_FLAGS
from panstream.questions.catalogue import QUESTIONS, figures
from panstream.questions.figures import Figure, Form, Place
from panstream.release import Estimate, Release
from panstream.report.history import users_of
from panstream.report.terminal import WRITERS, number


class Measure(NamedTuple):
    label: str
    of: Callable[[Release], Estimate | None]
    # None for the users, whom more than one figure can give.
    figure: Figure | None = None
    # The figures that stand beside its trend.
    beside: tuple[Figure, ...] = ()
    # The counts that stand beside it in a table of groups.
    columns: tuple[Figure, ...] = ()
    # Set where each release words the label, as with the cap of its amounts.
    title_of: Callable[[Release, Estimate], str] | None = None
    # The flags that are about other figures of its release.
    foreign_flags: frozenset[str] = AMOUNT_FLAGS

    def writer(self, release: Release) -> Callable[[float], str]:
        """How its numbers are written. That of a ratio depends on what it divides."""
        return WRITERS[self.figure.form_in(release)] if self.figure else number

    def label_in(self, release: Release) -> str:
        item = self.of(release)
        return self.title_of(release, item) if self.title_of and item else self.label

    def labelled(self, releases: Iterable[Release]) -> "Measure":
        """With the label of the first of these releases that has it."""
        first = next(filter(self.of, releases), None)
        return self._replace(label=self.label_in(first)) if first else self

    def other_label(self, release: Release) -> str:
        """The release's own label, if that differs, as after an edit of the cap."""
        return "" if (label := self.label_in(release)) == self.label else label

    def flags(self, release: Release) -> list[str]:
        return [flag for flag in release.flags if flag not in self.foreign_flags]


def measure_at(path: str, label: str = "") -> Measure:
    (figure,) = (item for item in figures() if item.path == path)
    measure = Measure(label or figure.title or path.capitalize(), figure.of, figure)
    if "{" in (label or figure.title or figure.label):
        measure = measure._replace(label=path.split(".")[-1].capitalize(), title_of=figure.title_of)
    if path.startswith("event_total."):
        return measure._replace(foreign_flags=AMOUNT_FLAGS - {"capped"})
    has_all = path == "ratio" or path.startswith("amount.")
    return measure._replace(foreign_flags=frozenset()) if has_all else measure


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
            on_card = (item for item in question.figures if item.place is Place.DEFAULT_CARD)
            columns = tuple(item for item in on_card if item.form is Form.COUNT)
            others += [measure_at(path)._replace(beside=beside, columns=columns) for path in own]
    return [users, *others]


def measures_in(releases: Iterable[Release], *others: Measure) -> list[Measure]:
    """The measures that these releases have. If all are withheld, they are still about users."""
    releases = list(releases)
    found = [item for item in (*headline_measures(), *others) if any(map(item.of, releases))]
    return found or [USERS] * any(release.flags for release in releases)
