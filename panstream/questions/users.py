"""Distinct users: the density bits that count them, and the guards against a wrong guess."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from panstream.config.query import QueryConfig
from panstream.core.cells.density import Density, Guard
from panstream.core.epsilon import HEAVY, light_weight
from panstream.core.keeper.readings import Occupied
from panstream.core.names import Role
from panstream.core.plan import Allowance, Layout
from panstream.core.prices import Epsilon, Price, Rho
from panstream.numerics.noise import NoiseModel, noise_per_cell
from panstream.numerics.readings import Floats
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import (
    Answers,
    Observation,
    Question,
    Room,
    Sizing,
    Statistic,
    Wanted,
)

# So fine that a cell of any size can be a whole number of them.
HASHED_SLOTS = 1 << 60
# Beside the incidence sketch's 1. Even the least leaves enough to notice aliasing.
SHARES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 3)

# Each guard suits this many times the expected users, and gets at most this share of them.
# Gaussian noise would drown small guards, and under a budget each costs all queries users.
_GUARDS = {Epsilon: ((1 / 80, 0.05), (8, 0.02), (80, 0.075)), Rho: ((30, 0.03),)}
_GUARD_CELLS_PER_USER = 2
_FEWEST_GUARD_CELLS = 64
# A guard only has to keep the count usable, so it may have this part of the cap on cells.
_GUARD_PART = 64


def _bits(room: Room) -> list[Density]:
    light = light_weight(room.allowance.state_nanos)
    return [Density(light, HEAVY, size=room.size, stride=room.stride)]


DENSITY = Sizing(
    Density,
    _bits,
    shares=lambda settings: (settings.shares.density,) if settings.shares else SHARES,
    values=lambda _: 2,
)


def guards(
    users: float, slots: int, most_cells: int, main_stride: int, allowance: Allowance
) -> Iterator[Guard]:
    """A table's guards. The one for fewer users also gets those that `most_cells` leaves out."""
    light, wanted = light_weight(allowance.state_nanos), _GUARDS[allowance.currency]
    left_out = 1 - most_cells * main_stride / slots - sum(share for _, share in wanted)
    for times, share in wanted:
        share += max(left_out, 0) if times < 1 else 0
        stride = int(HASHED_SLOTS / (users * times * _GUARD_CELLS_PER_USER))
        size = min(int(share * slots) // stride, most_cells // _GUARD_PART)
        if size >= _FEWEST_GUARD_CELLS:
            yield Guard(light, HEAVY, size=size, stride=stride)


def guard_noises(layout: Layout, price: Price) -> list[float]:
    """The noise per cell of each guard that is large enough to be worth bending a plan for."""
    return [noise_per_cell(guard, price) + 0.1 for guard in layout.of(Guard) if guard.size >= 1000]


def users_variance(model: NoiseModel) -> Floats:
    return model.variance(np.ones((1, model.depth)))


class UserQuestion(Question):
    # Most readers look at it first, so it weighs the most.
    statistics = (
        Statistic(
            "distinct_users",
            (DENSITY,),
            users_variance,
            6,
            "how many people came",
            "users",
            masked_variance=lambda model: model.noise(Occupied) + model.collisions,
        ),
    )
    figures = (
        Figure("distinct_users", Form.COUNT, "Users with at least one event", Place.HEADLINE),
    )

    def readings(
        self, query: QueryConfig, names: Collection[str], users: Sequence[float]
    ) -> Iterator[Wanted]:
        """Every figure rests on the users, so they are read even where they are not released."""
        for place, group in enumerate(query.groups if query.role is Role.MAIN else ()):
            if not (query.is_funnel and group.labels):
                yield Wanted(Occupied, ((place, 0),), 0.5 / users[place] ** 2)

    def answer(self, seen: Observation) -> Answers:
        return {"distinct_users": seen.users} if "distinct_users" in seen.wanted else {}


class UniverseQuestion(Question):
    """The counts as shares of `universe.size`."""

    figures = (
        Figure("fractions.distinct_users", Form.SHARE, "", Place.BESIDE_TREND, "share of everyone"),
        Figure("fractions.incidence", Form.SHARE, "", Place.OWN_CARD, is_single=False),
        Figure("fractions.heavy_hitters", Form.SHARE, "", Place.OWN_CARD, is_single=False),
        Figure(
            "fractions.cropped_mean",
            Form.QUANTITY,
            "",
            Place.OWN_CARD,
            "mean over everyone, cropped at {item.crop}",
            caps=("fractions.cropped_mean.crop",),
        ),
    )

    def gives(self, query: QueryConfig, path: str) -> bool:
        return bool(query.universe) and super().gives(query, path.removeprefix("fractions."))

    def answer(self, seen: Observation) -> Answers:
        size = seen.measurement.plan.universe_size
        if not (size and seen.wanted and seen.population):
            return {}
        return {"fractions": seen.population.fractions(seen.wanted, size)}
