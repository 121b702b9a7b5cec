"""Completes releases with the figures that rest on other groups, windows and queries."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# The solvers load on first use. One that cannot must fail now, before any budget is spent.
import scipy.optimize  # noqa: F401
from msgspec.structs import replace

from panstream.core.names import Role
from panstream.core.plan import Measurement
from panstream.numerics.intervals import Normal
from panstream.questions.catalogue import QUESTIONS
from panstream.questions.counts import Count, Counts, key_of
from panstream.questions.question import Asked, Comparison
from panstream.questions.record import release_and_users, with_answers
from panstream.release import Release


class Draft(NamedTuple):
    """One group's release, before it has been set beside any other."""

    measurement: Measurement
    # None unless the table is its query's main one.
    release: Release | None = None
    # None where users are not counted, or are withheld.
    users: Count | None = None

    @classmethod
    def of(cls, measurement: Measurement) -> "Draft":
        """Run the estimators. This is the slow part, and it changes nothing."""
        if measurement.plan.role is not Role.MAIN:
            return cls(measurement)
        release, users = release_and_users(measurement)
        count = Count.of(measurement.plan, Normal.of(users), release.flags) if users else None
        return cls(measurement, release, count)


def reading_of(measurement: Measurement) -> tuple[str, int, int]:
    """A key that all the groups of one reading have in common."""
    return measurement.plan.query, measurement.plan.start_ms, measurement.sequence


def releases_of(
    measurements: Iterable[Measurement], config: Asked, past: Counts
) -> Iterator[Release]:
    for _, groups in itertools.groupby(measurements, reading_of):
        yield from complete([Draft.of(item) for item in groups], config, past)


def complete(drafts: Sequence[Draft], config: Asked, past: Counts) -> list[Release]:
    """Finish all the groups of one reading, and keep in `past` what later readings will need."""
    first, queries = drafts[0].measurement, {query.name: query for query in config.queries}
    if first.plan.role is not Role.MAIN:
        (owner,) = (question for question in QUESTIONS if question.role is first.plan.role)
        owner.note_table([draft.measurement for draft in drafts], past)
        return []
    query = queries.get(first.plan.query)
    counted = [(item.release.group, item.users) for item in drafts if item.release and item.users]
    beside = {key_of(labels): count for labels, count in counted}
    drafted = {key_of(item.release.group): item.release for item in drafts if item.release}
    releases = [
        _compared(Comparison(release, measurement.plan, count, beside, drafted, past, query))
        if count
        else release
        for measurement, release, count in drafts
        if release
    ]
    if not first.final:
        return releases
    if query:
        for labels, count in counted:
            for_ms = max(question.keeps_ms(query, labels, config) for question in QUESTIONS)
            past.keep(query.name, labels, count, for_ms)
    for gone in past.users.keys() - queries.keys():
        del past.users[gone]
    for question in QUESTIONS:
        releases += question.conclude(first, config, past)
    return releases


def _compared(group: Comparison) -> Release:
    for question in QUESTIONS:
        if answers := question.compare(group):
            group.release = with_answers(group.release, answers)
    own = group.release.flags
    return replace(group.release, flags=[*own, *sorted(group.flags.difference(own))])
