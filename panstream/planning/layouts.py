"""Turns a group's capacity and a choice of proportions into sketches."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from panstream.config.sketches import MOST_COUNT_FOR_ONE_PRIME, PRIMES, SketchesConfig
from panstream.core.epsilon import HEAVY, NANOS, light_weight
from panstream.core.names import Statistic
from panstream.core.plan import Budget, sketches_for
from panstream.core.sketches import Amounts, Cropped, Density, Guard, Incidence
from panstream.core.table import AnySketch, Layout
from panstream.planning import starts
from panstream.planning.noise import noise_per_cell

# So fine that a cell of any level can be a whole number of them.
HASHED_SLOTS = 1 << 60
_FEWEST_USERS = 128

# Each guard suits this many times the expected users, and gets at most this share of them.
_GUARDS = ((1 / 80, 0.05), (8, 0.02), (80, 0.075))
# Gaussian noise would drown the first two of those, and every guard costs all queries users.
_BUDGET_GUARDS = ((30, 0.03),)
_GUARD_CELLS_PER_USER = 2
_FEWEST_GUARD_CELLS = 64
# A guard only has to keep the count usable, so it may have this part of the cap on cells.
_GUARD_PART = 64

# A larger modulus aliases fewer heavy users. It is worth this much more variance.
_MODULUS_PREMIUM = 1.15
# Sampling adds about this much variance per cell, however little noise there is.
_SAMPLING_NOISE = 0.1
# The share of cells assumed to wrap around unevenly. More cells do not shrink that error.
_ALIASED_SHARE = 0.05
# From this many users times epsilon squared, a PBD can be read, so its mean must have room.
_READABLE_PBD, _PRIME_FOR_PBD = 15_000, 101
_SEVERAL_PRIMES, _LEAST_OF_SEVERAL = 4, 43


# An amount is counted in this many units of the cap. Their weights still fit in one draw.
AMOUNT_UNITS = 1024
_MOST_BINS, _QUANTILE_BINS = 32, 16


class Requirements(NamedTuple):
    """The parts of a query that its layouts depend on."""

    final: tuple[Statistic, ...]
    interim: tuple[Statistic, ...]
    max_count: int
    crop: int
    dense_size: int | None
    settings: SketchesConfig

    @property
    def kinds(self) -> list[type[AnySketch]]:
        needed = sketches_for(self.final + self.interim)
        return [kind for kind in (Density, Incidence, Cropped, Amounts) if kind in needed]


class Capacity(NamedTuple):
    """What one group expects, and what it may use."""

    users: int
    slots: int
    most_cells: int


class Proportions(NamedTuple):
    cells_per_user: float
    density: float
    incidence: float
    cropped: float
    amounts: float = 1


def make_layout(
    required: Requirements, capacity: Capacity, budget: Budget, proportions: Proportions
) -> Layout:
    """Unsalted, and starting at slot 0."""
    light, slots = light_weight(budget.state_nanos), required.dense_size or HASHED_SLOTS
    stride, guards = 1, []
    if not required.dense_size:
        users = max(capacity.users, _FEWEST_USERS * slots / capacity.slots)
        stride = int(slots / (users * proportions.cells_per_user))
        guards = (
            list(_guards(users, capacity, stride, light, budget))
            if required.settings.guards
            else []
        )
    free_slots = capacity.slots - sum(guard.size * guard.stride for guard in guards)
    shares = {
        Density: proportions.density,
        Incidence: proportions.incidence,
        Cropped: proportions.cropped,
        Amounts: proportions.amounts,
    }
    kinds = required.kinds
    sizes = _divide(
        min(free_slots // stride, capacity.most_cells), [shares[kind] for kind in kinds]
    )
    sketches: list[AnySketch] = []
    for kind, size in zip(kinds, sizes, strict=True):
        if kind is Density:
            sketches.append(Density(light, HEAVY, size=size, stride=stride))
        elif kind is Cropped:
            sketches.append(Cropped(light, HEAVY, required.crop, size=size, stride=stride))
        elif kind is Amounts:
            sketches.append(_amounts(required, size, stride, light, budget))
        else:
            epsilon = min((budget.state_nanos + budget.final_nanos) / NANOS, 4)
            readable = capacity.users * capacity.slots / slots * epsilon**2 >= _READABLE_PBD
            # Each residue takes noise of its own, which under a budget is much.
            readable &= not budget.gaussian or size * budget.final_nanos > _PRIME_FOR_PBD * NANOS
            sketches += _counters(required, size, stride, budget, readable=readable)
    return Layout(0, slots, bool(required.dense_size), (*sketches, *guards))


def _amounts(required: Requirements, size: int, stride: int, light: int, budget: Budget) -> Amounts:
    """More bins undo collisions better and give finer quantiles, but each takes release noise."""
    sketch = Amounts(light, HEAVY, AMOUNT_UNITS, 1, size=size, stride=stride)
    bins = _QUANTILE_BINS if "amount_quantiles" in required.final + required.interim else 1
    if budget.final.variance(sketch) < size:
        bins = max(bins, 2)
    while bins < _MOST_BINS and 2 * bins * budget.final.variance(sketch) < 0.05 * size:
        bins *= 2
    return replace(sketch, bins=bins)


def _guards(
    users: float, capacity: Capacity, main_stride: int, light: int, budget: Budget
) -> Iterator[Guard]:
    """The guard for fewer users also gets those that the cap on cells leaves out."""
    left_out = 1 - capacity.most_cells * main_stride / capacity.slots - sum(s for _, s in _GUARDS)
    for times, share in _BUDGET_GUARDS if budget.gaussian else _GUARDS:
        share += max(left_out, 0) if times < 1 else 0
        stride = int(HASHED_SLOTS / (users * times * _GUARD_CELLS_PER_USER))
        size = min(int(share * capacity.slots) // stride, capacity.most_cells // _GUARD_PART)
        if size >= _FEWEST_GUARD_CELLS:
            yield Guard(light, HEAVY, size=size, stride=stride)


def _divide(cells: int, shares: Sequence[float]) -> list[int]:
    """In proportion, but with enough in each part for a cell per prime."""
    least = min(cells // len(shares), 6)
    spare = cells - least * len(shares)
    sizes = [least + int(spare * share / sum(shares)) for share in shares[1:]]
    return [cells - sum(sizes), *sizes]


def _counters(
    required: Requirements, size: int, stride: int, budget: Budget, *, readable: bool
) -> list[Incidence]:
    primes, count = required.settings.primes, 1
    if primes:
        count = len(primes)
    elif required.max_count > MOST_COUNT_FOR_ONE_PRIME:
        count = _SEVERAL_PRIMES
        primes = _primes_above(max(2 * required.crop, _LEAST_OF_SEVERAL - 1))
    else:
        # The residues above the reported counts show how much has wrapped around, so keep as many.
        least = (
            _PRIME_FOR_PBD if readable and "pbd" in required.final + required.interim else PRIMES[1]
        )
        primes = _primes_above(max(2 * required.max_count, 2 * required.crop, least - 1))
    count = min(count, size)
    size //= count

    def noise(sketch: Incidence) -> float:
        aliased = size * (_ALIASED_SHARE / sketch.modulus) ** 2 if count == 1 else 0
        return noise_per_cell(sketch, budget.final) + _SAMPLING_NOISE + aliased

    best_by_prime = [
        min((Incidence(weights, size=size, stride=stride) for weights in choices), key=noise)
        for choices in (_starts(p, budget.state_nanos, required.settings.start) for p in primes)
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
