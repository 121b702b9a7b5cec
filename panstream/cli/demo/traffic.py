"""Made-up traffic of an app, whose truth is known."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from panstream.clock import UNIT_MS

Integers = NDArray[np.int64]

STEPS = ("opened", "registered", "connected", "finished")
EVENTS = ("visit", "purchase", "reminder", "used", *STEPS)
COUNTRIES = ("BR", "DE", "FR", "IN", "JP", "US", "NZ")
_COUNTRY_SHARES = (*[0.16] * 6, 0.04)
# Each user opens each of four reminders with these probabilities: a true PBD.
REMINDERS = (0.9, 0.6, 0.4, 0.2)
# Of a week's users: those who signed up 0, 1, 2, 3 and 4 weeks ago, and the older ones who are new.
_COHORTS, _TURNOVER = (0.08, 0.032, 0.024, 0.02, 0.02), 0.28
_STEP_SHARES = (1, 0.75, 0.5625, 0.375)
_DAY, _WEEK = UNIT_MS["d"], UNIT_MS["w"]


class TrafficShape(NamedTuple):
    """How much traffic to make. The shares are of all the users of the last four weeks."""

    weekly_users: int
    weeks: int
    onboarding: float
    buying: float
    reminded: float = 0
    features: int = 0
    using_a_feature: float = 0


@dataclass(frozen=True)
class AppTraffic:
    """Events in time order. `events` and `countries` are places in EVENTS and COUNTRIES."""

    users: Integers
    times_ms: Integers
    events: Integers
    # A purchase's price, or the number of the feature that was used.
    details: NDArray[np.float64]
    # These two are by user.
    countries: Integers
    signed_up_ms: Integers

    @classmethod
    def made(cls, start_ms: int, shape: TrafficShape, generator: np.random.Generator) -> Self:
        users, times_ms, signed_up_ms = _visits(start_ms, shape, generator)
        # All else happens during one of a user's visits of the last four weeks.
        (recent,) = np.nonzero(times_ms >= start_ms + (shape.weeks - 4) * _WEEK)
        recent = generator.permutation(recent)
        chosen = recent[np.unique(users[recent], return_index=True)[1]]
        parts = [(np.arange(users.size), "visit", np.zeros(users.size))]

        def some(share: float) -> Integers:
            return chosen[generator.random(chosen.size) < share]

        starters = generator.permutation(some(shape.onboarding))
        for step, share in zip(STEPS, _STEP_SHARES, strict=True):
            rows = starters[: round(share * starters.size)]
            parts.append((rows, step, np.zeros(rows.size)))
        buyers = some(shape.buying)
        rows = np.repeat(buyers, generator.geometric(0.6, buyers.size))
        parts.append((rows, "purchase", np.round(10 * generator.pareto(1.3, rows.size) + 8, 2)))
        reminded = some(shape.reminded)
        rows = np.repeat(reminded, (generator.random((reminded.size, 4)) < REMINDERS).sum(axis=1))
        parts.append((rows, "reminder", np.zeros(rows.size)))
        for feature in range(shape.features):
            rows = some(shape.using_a_feature)
            parts.append((rows, "used", np.full(rows.size, float(feature))))

        rows = np.concatenate([part[0] for part in parts])
        events = np.repeat([EVENTS.index(part[1]) for part in parts], [p[0].size for p in parts])
        order = np.argsort(times_ms[rows], kind="stable")
        details = np.concatenate([part[2] for part in parts])
        countries = generator.choice(len(COUNTRIES), signed_up_ms.size, p=_COUNTRY_SHARES)
        rows = rows[order]
        return cls(
            users[rows], times_ms[rows], events[order], details[order], countries, signed_up_ms
        )

    def records(self) -> Iterator[tuple[int, bytes]]:
        columns: list[Any] = [self.users, self.times_ms // 1000, self.events, self.details]
        columns += [self.countries[self.users], self.signed_up_ms[self.users] // 1000]
        for user, time, event, detail, country, since in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            price = f',"price":{detail}' if EVENTS[event] == "purchase" else ""
            more = f',"country":"{COUNTRIES[country]}","signed_up":{since}{price}'
            yield user, record(user, time, EVENTS[event], more)


def record(user: int, time: int, event: str, more: str = "") -> bytes:
    return f'{{"user_id":"user-{user}","timestamp":{time},"event":"{event}"{more}}}'.encode()


def _visits(
    start_ms: int, shape: TrafficShape, generator: np.random.Generator
) -> tuple[Integers, Integers, Integers]:
    """The user and the time of each visit, and when each user signed up."""
    sizes = [round(share * shape.weekly_users) for share in _COHORTS]
    older, step = shape.weekly_users - sum(sizes), round(_TURNOVER * shape.weekly_users)
    first_cohort = older + step * shape.weeks
    weeks = np.repeat(np.arange(1 - len(sizes), shape.weeks), sizes[0])
    signed_up_ms = np.append(
        np.full(first_cohort, start_ms - 100 * _WEEK), start_ms + weeks * _WEEK
    )
    users, days = [], []
    for week in range(shape.weeks):
        cohorts = [
            first_cohort + (week - age + len(sizes) - 1) * sizes[0] + np.arange(size)
            for age, size in enumerate(sizes)
        ]
        active = np.concatenate([week * step + np.arange(older), *cohorts])
        # Everyone comes on one day. Some come on most others too, and some on few.
        comes = generator.random((active.size, 7)) < np.where(active % 3, 0.1, 0.7)[:, None]
        comes[np.arange(active.size), generator.integers(7, size=active.size)] = True
        who, day = np.nonzero(comes)
        users.append(active[who])
        days.append(7 * week + day)
    all_days = np.concatenate(days)
    times_ms = start_ms + all_days * _DAY + 1000 * generator.integers(86_400, size=all_days.size)
    return np.concatenate(users), times_ms, signed_up_ms
