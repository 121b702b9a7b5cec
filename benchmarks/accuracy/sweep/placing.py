"""Draws a plan's noisy sums for a given crowd, in a time that does not grow with its tables.

Each user is put in a cell. The empty cells, which are nearly all of a table that expects far too
many users, are drawn together.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.simulation import Counts, Generator, exact_sums, gaussian_noise, released
from panstream.core.budget.circle import POINTS, inside
from panstream.core.cells.amounts import Amounts, Tallies
from panstream.core.cells.cropped import Cropped
from panstream.core.cells.incidence import Incidence
from panstream.core.cells.masked import Masked
from panstream.core.names import Role
from panstream.core.placement import Words
from panstream.core.plan import AnySketch, Plan
from panstream.core.prices import NoisySums
from panstream.numerics.masked.noise import reading_variance

Sums = tuple[NoisySums | None, ...]


class People(NamedTuple):
    """The users whom one table may see."""

    # Each one's place on the budget's circle, which is the same in every window.
    points: Words
    # What each adds to a cell. In a growth table, these are the events of the first window.
    events: Counts
    # The units of their amounts, or in a growth table the events of the second window.
    others: Counts


def points_of(users: int, generator: Generator) -> Words:
    return generator.integers(POINTS, size=users, dtype=np.uint64)


def sums_of(plan: Plan, people: People, generator: Generator) -> Sums:
    """Those of the final reading, under a new salt and with new noise."""
    return tuple((_masked_sums if plan.masked else _noisy_sums)(plan, people, generator))


def _noisy_sums(plan: Plan, people: People, generator: Generator) -> list[NoisySums | None]:
    layout, sums = plan.layout, []
    slots = generator.integers(layout.slots, size=people.points.size)
    if layout.arcs:
        slots[~inside(layout.arcs, people.points)] = -1
    for sketch, first in zip(layout.sketches, layout.bounds, strict=False):
        own = np.flatnonzero((slots >= first) & (slots < first + sketch.size * sketch.stride))
        _, (events, others) = _cells((slots[own] - first) // sketch.stride, people, own)
        if plan.role is Role.GROWTH:
            events = events * (others == 0) if plan.questions.clears else events + others
        if isinstance(sketch, Tallies):
            others = events * (sketch.crop // sketch.cap)
        exact = (
            _amount_sums(sketch, others, generator)
            if isinstance(sketch, Amounts)
            else exact_sums(sketch, _by_events(sketch, events), generator)
        )
        sums.append(released(sketch, exact, plan.allowance.final, plan.statistics, generator))
    return sums


def _cells(hits: Counts, people: People, own: Counts | slice) -> tuple[Counts, list[Counts]]:
    """The cells that hold anyone, and what their users add up to."""
    cells, places = np.unique(hits, return_inverse=True)
    columns = (people.events[own], people.others[own])
    return cells, [np.bincount(places, column).astype(np.int64) for column in columns]


def _by_events(sketch: AnySketch, events: Counts) -> Counts:
    """How many cells have 0, 1, ... events, as far as this kind of cell tells those apart."""
    if isinstance(sketch, Incidence):
        cells = np.bincount(events % sketch.modulus, minlength=1)
    else:
        most = sketch.crop if isinstance(sketch, Cropped) else 1
        cells = np.bincount(np.minimum(events, most), minlength=most + 1)
    cells[0] += sketch.size - events.size
    return cells


def _amount_sums(sketch: Amounts, units: Counts, generator: Generator) -> Counts:
    """A counter ends at any value alike, and its bit has fired if the cell's units exceed that."""
    counters, lie = generator.integers(sketch.crop, size=units.size), sketch.lie_probability
    bins = counters * sketch.bins // sketch.crop
    cells = np.bincount(bins, minlength=sketch.bins)
    cells += generator.multinomial(sketch.size - units.size, np.full(sketch.bins, 1 / sketch.bins))
    fired = np.bincount(bins[units > counters], minlength=sketch.bins)
    return 2 * (generator.binomial(fired, 1 - lie) + generator.binomial(cells - fired, lie)) - cells


def _masked_sums(plan: Plan, people: People, generator: Generator) -> list[NoisySums | None]:
    """An empty cell adds nothing to any of the keeper's sums."""
    tables = plan.layout.of(Masked)
    words = generator.integers(2**64, size=people.points.size, dtype=np.uint64)
    cells, columns = _cells(tables[0].cells_of(words), people, slice(None))
    values = [column.astype(table.dtype) for table, column in zip(tables, columns, strict=False)]
    main = int(np.searchsorted(cells, tables[0].levels[0].stop))
    sums: list[NoisySums | None] = []
    for reading in plan.layout.readings(final=True):
        levels = (slice(main), slice(main, None))
        exact = np.concatenate(
            [reading.sums([values[table][level] for table in reading.tables]) for level in levels]
        )
        noise = gaussian_noise(reading_variance(reading), exact.size, generator)
        noisy = tuple((exact + noise).tolist())
        sums.append(NoisySums(noisy, reading.squared_sensitivity, 0, rho_nanos=reading.rho_nanos))
    return sums
