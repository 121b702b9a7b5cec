"""How often users came: the counts by number of events, the cropped mean, and the PBD."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from panstream.config.query import QueryConfig
from panstream.config.sketches import MOST_COUNT_FOR_ONE_PRIME, PRIMES
from panstream.core.cells.cropped import Cropped
from panstream.core.cells.incidence import Incidence
from panstream.core.epsilon import HEAVY, NANOS, light_weight
from panstream.core.keeper.readings import Histogram
from panstream.core.prices import Rho
from panstream.numerics import starts
from panstream.numerics.cells import typical_shares
from panstream.numerics.masked.noise import MaskedModel
from panstream.numerics.noise import JUDGED_COUNTS, NoiseModel, noise_per_cell
from panstream.numerics.pbd.fitting import fit_pbd
from panstream.numerics.readings import Floats, blocks_of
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
from panstream.questions.users import DENSITY, SHARES

# A larger modulus aliases fewer heavy users. It is worth this much more variance.
_MODULUS_PREMIUM = 1.15
# Sampling adds about this much variance per cell, however little noise there is.
_SAMPLING_NOISE = 0.1
# The share of cells assumed to wrap around unevenly. More cells do not shrink that error.
_ALIASED_SHARE = 0.05
# From this many users times epsilon squared, a PBD can be read, so its mean must have room.
_READABLE_PBD, _PRIME_FOR_PBD = 15_000, 101
_SEVERAL_PRIMES, _LEAST_OF_SEVERAL = 4, 43
_WORDS = "how often they came"
_BY_COUNT = {"incidence", "heavy_hitters", "pbd"}
# With a keeper, a PBD is judged on single counts up to the first, and on runs up to the second.
_FITTED_SINGLES, _FITTED_REACH = 30, 220


def _counters(room: Room) -> list[Incidence]:
    """Choose the primes and the starts of the incidence counters."""
    required, allowance, size, stride, _ = room
    primes, count = required.settings.primes, 1
    if primes:
        count = len(primes)
    elif required.max_count > MOST_COUNT_FOR_ONE_PRIME:
        count = _SEVERAL_PRIMES
        primes = _primes_above(max(2 * required.crop, _LEAST_OF_SEVERAL - 1))
    else:
        # The residues above the reported counts show how much has wrapped around, so keep as many.
        least = _PRIME_FOR_PBD if required.asks("pbd") and _shows_a_pbd(room) else PRIMES[1]
        primes = _primes_above(max(2 * required.max_count, 2 * required.crop, least - 1))
    count = min(count, size)
    size //= count

    def noise(sketch: Incidence) -> float:
        aliased = size * (_ALIASED_SHARE / sketch.modulus) ** 2 if count == 1 else 0
        return noise_per_cell(sketch, allowance.final) + _SAMPLING_NOISE + aliased

    best_by_prime = [
        min((Incidence(weights, size=size, stride=stride) for weights in choices), key=noise)
        for choices in (_starts(p, allowance.state_nanos, required.settings.start) for p in primes)
    ]
    if count > 1:
        return sorted(sorted(best_by_prime, key=noise)[:count], key=lambda item: item.modulus)
    affordable = min(map(noise, best_by_prime)) * _MODULUS_PREMIUM
    return [[item for item in best_by_prime if noise(item) <= affordable][-1]]


def _primes_above(number: int) -> tuple[int, ...]:
    return tuple(prime for prime in PRIMES if prime > number)


@lru_cache(maxsize=4096)
def _starts(prime: int, state_nanos: int, start: str) -> list[tuple[int, ...]]:
    light = light_weight(state_nanos)
    if start == "geometric":
        return [starts.geometric_weights(prime, light)]
    sets = starts.difference_sets(prime)
    return [starts.difference_set_weights(prime, members, light) for members in sets]


def _shows_a_pbd(room: Room) -> bool:
    allowance = room.allowance
    epsilon = min((allowance.state_nanos + allowance.final_nanos) / NANOS, 4)
    # Each residue takes noise of its own, which under a budget is much.
    if allowance.currency is Rho and room.size * allowance.final_nanos <= _PRIME_FOR_PBD * NANOS:
        return False
    return room.users * epsilon**2 >= _READABLE_PBD


def _cropped(room: Room) -> list[Cropped]:
    light = light_weight(room.allowance.state_nanos)
    return [Cropped(light, HEAVY, room.required.crop, size=room.size, stride=room.stride)]


INCIDENCE = Sizing(
    Incidence,
    _counters,
    shares=lambda settings: (settings.shares.incidence if settings.shares else 1,),
    values=lambda _: max(PRIMES),
    factors=(2.5, 12),
)
CROPPED = Sizing(
    Cropped,
    _cropped,
    shares=lambda settings: (settings.shares.cropped,) if settings.shares else SHARES,
    values=lambda query: 2 * query.crop,
    factors=(1.3, 2),
)


def _exactly_variance(model: NoiseModel) -> Floats:
    return model.variance(np.eye(model.depth)[:JUDGED_COUNTS])


def _at_least_variance(model: NoiseModel) -> Floats:
    return model.variance(np.triu(np.ones((model.depth, model.depth)))[:JUDGED_COUNTS])


def _mean_variance(model: NoiseModel) -> Floats:
    """The variance of the cropped mean, in events."""
    cropped = np.minimum(np.arange(1, model.depth + 1), model.crop)
    return model.variance(cropped[None, :] - cropped @ model.histogram / model.load)


def _masked_exactly_variance(model: MaskedModel) -> float:
    return model.noise(Histogram) + model.collisions


def _masked_mean_variance(model: MaskedModel) -> float:
    counts = np.arange(1, model.crop + 1)
    distances = float(np.sum((counts - typical_shares(model.crop) @ counts) ** 2))
    return distances * model.noise(Histogram) + model.collisions


def _histograms(edges: Sequence[int], variance: float, users: Sequence[float]) -> Iterator[Wanted]:
    make = partial(Histogram, edges=tuple(edges))
    return (Wanted(make, ((place, 0),), variance / n**2, 8) for place, n in enumerate(users))


def _single_counts(query: QueryConfig, names: Collection[str]) -> int:
    """Up to which count a histogram for these statistics has a bin for each."""
    by_count = max(query.max_count, JUDGED_COUNTS) if _BY_COUNT.intersection(names) else 0
    return max(by_count, query.crop if by_count or "cropped_mean" in names else 0)


class FrequencyQuestion(Question):
    # With the PBD, three statistics rest on the same counts by k, so each weighs little.
    statistics = (
        Statistic(
            "incidence",
            (INCIDENCE,),
            _exactly_variance,
            1,
            _WORDS,
            "users with k events",
            masked_variance=_masked_exactly_variance,
        ),
        Statistic(
            "heavy_hitters",
            (DENSITY, INCIDENCE),
            _at_least_variance,
            1,
            _WORDS,
            made_of="incidence",
        ),
        Statistic(
            "cropped_mean",
            (DENSITY, CROPPED),
            _mean_variance,
            3,
            _WORDS,
            "cropped mean",
            scale=lambda crop: float(typical_shares(crop) @ np.arange(1, crop + 1)),
            survives_intrusion=False,
            masked_variance=_masked_mean_variance,
        ),
    )
    figures = (
        Figure(
            "incidence", Form.COUNT, "Users with exactly k events", Place.OWN_CARD, is_single=False
        ),
        Figure(
            "heavy_hitters",
            Form.COUNT,
            "Users with at least k events",
            Place.OWN_CARD,
            is_single=False,
        ),
        Figure(
            "cropped_mean",
            Form.QUANTITY,
            "The mean of min(events, crop) over the users seen",
            Place.BESIDE_TREND,
            "events per user, cropped at {item.crop}",
            "Events for each user, counting up to {item.crop}",
            caps=("cropped_mean.crop",),
        ),
    )

    def readings(
        self, query: QueryConfig, names: Collection[str], users: Sequence[float]
    ) -> Iterable[Wanted]:
        singles = _single_counts(query, names)
        return _histograms(range(1, singles + 2), 4, users) if singles else ()

    def answer(self, seen: Observation) -> Answers:
        return {item.name: getattr(seen.counts, item.name) for item in self.statistics}


class PbdQuestion(Question):
    """The Poisson binomial distribution that fits best. It is a shape, and has no figures."""

    # Re-randomised counters are too noisy to tell a PBD from anything else.
    statistics = (
        Statistic(
            "pbd",
            (DENSITY, INCIDENCE),
            _exactly_variance,
            1,
            _WORDS,
            made_of="incidence",
            survives_intrusion=False,
        ),
    )

    def readings(
        self, query: QueryConfig, names: Collection[str], users: Sequence[float]
    ) -> Iterable[Wanted]:
        """The tail has a reading of its own, so that running totals are spared its noise."""
        first = min(_single_counts(query, names), _FITTED_SINGLES) + 1
        edges = [block.start for block in blocks_of(first, _FITTED_REACH)]
        return _histograms(edges, 0.2, users) if "pbd" in names else ()

    def answer(self, seen: Observation) -> Answers:
        if not ("pbd" in seen.wanted and seen.population):
            return {}
        return {"pbd": fit_pbd(seen.measurement, seen.population)}
