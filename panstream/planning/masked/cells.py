"""Sizes masked tables. Cells cost only memory, so a table gets as many as are of use."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from panstream.config.query import QueryConfig
from panstream.core.budget.circle import WHOLE
from panstream.core.cells.masked import Masked
from panstream.core.keeper.readings import CappedSum, Reading
from panstream.core.keeper.registration import MOST_TABLE_BYTES
from panstream.core.plan import Allowance, Layout
from panstream.numerics.masked.noise import reading_variance
from panstream.planning.masked.shares import Needs, reading_prices
from panstream.questions.question import Wanted

# The guard suits this many times the users that the main level does.
_GUARD_STRIDE = 16
# Undoing collisions enlarges the noise by about the users in a cell. Where memory allows, a user
# gets the first number of cells, and up to the second if collisions would otherwise add more than
# this part of the noise's variance.
_USUAL_CELLS_PER_USER, MOST_CELLS_PER_USER, _COLLISION_PART = 16, 32, 0.25
# Where memory allows, all shards together have this many cells, however few users are expected.
AMPLE_CELLS, _FEWEST_CELLS = 1 << 16, 1 << 10
# Noise must not make a table look full. So it has the first number of cells for each standard error
# of its sums where memory allows, and the second in any case, up to the third in all.
_AMPLE_ERRORS, _FEWEST_ERRORS, _MOST_FOR_NOISE = 50, 8, 1 << 19


class Lane(NamedTuple):
    """The groups whose tables are read together, and so have one size."""

    groups: tuple[int, ...]
    users: int
    least_cells: int
    # For one cell in each of its tables.
    bytes_per_cell: int


class Tables:
    """The tables that a query's readings need, for one of so many shards."""

    def __init__(self, query: QueryConfig, needs: Needs, users: Sequence[int], shards: int) -> None:
        self._query, self._needs, self._shards = query, needs, shards
        wanted = [*needs.final, *needs.interim]
        # Each table's bits, by its group and its place there.
        self._bits = dict(sorted((table, item.bits) for item in wanted for table in item.tables))
        by_groups: dict[tuple[int, ...], list[Wanted]] = {}
        for item in wanted:
            by_groups.setdefault(_groups(item), []).append(item)
        self._lanes = [
            self._lane(own, max(users[g] for g in _groups(own[0]))) for own in by_groups.values()
        ]

    @property
    def bytes_per_cell(self) -> int:
        """For one more cell in each table."""
        return sum(lane.bytes_per_cell for lane in self._lanes)

    def bytes_at(self, cells_per_user: float) -> int:
        """What one window takes in all shards together, with at least the cells that it needs."""
        sizes = [max(lane.least_cells, int(cells_per_user * lane.users)) for lane in self._lanes]
        pairs = zip(self._lanes, sizes, strict=True)
        return self._shards * sum(a.bytes_per_cell * self._with_guard(a, n) for a, n in pairs)

    def layouts(
        self, allowance: Allowance, spare_bytes: float, most_per_user: float
    ) -> list[Layout]:
        """Each group's tables and readings, in about this much more than the least memory."""
        interim = self._priced(self._needs.interim, allowance.interim_nanos)
        final = self._priced(self._needs.final, allowance.final_nanos)
        width = self.bytes_per_cell
        spare_cells = spare_bytes / self._shards / width
        most_cells = min(
            self._query.sketches.max_cells // self._shards, MOST_TABLE_BYTES // width * 3 // 4
        )
        layouts = {}
        for lane in self._lanes:
            main = self._cells(lane, final[lane.groups], spare_cells, most_per_user)
            main = max(min(main, most_cells), 1)
            size = self._with_guard(lane, main)
            for group in lane.groups:
                widths = (self._bits.get((group, place)) for place in range(2))
                tables = tuple(
                    Masked(bits, size - main, lane.groups[0], size=size, stride=_GUARD_STRIDE)
                    for bits in filter(None, widths)
                )
                layouts[group] = Layout(
                    salt=0,
                    slots=tables[0].slots,
                    dense=False,
                    sketches=tables,
                    arcs=WHOLE,
                    interim_readings=interim.get(lane.groups, ()),
                    final_readings=final[lane.groups],
                )
        return [layouts[group] for group in sorted(layouts)]

    def _lane(self, wanted: Sequence[Wanted], all_users: int) -> Lane:
        users, settings = math.ceil(all_users / self._shards), self._query.sketches
        per_user = settings.cells_per_user or max(item.cells_per_user for item in wanted)
        least = min(max(math.ceil(per_user * users), _FEWEST_CELLS), settings.max_cells)
        tables = {table for item in wanted for table in item.tables}
        return Lane(_groups(wanted[0]), users, least, sum(self._bits[t] for t in tables) // 8)

    def _with_guard(self, lane: Lane, main: int) -> int:
        """Add a guard cell for each user. The few users that those take cost next to nothing."""
        return main + (min(max(lane.users, 256), main // 4) if self._query.sketches.guards else 0)

    def _cells(
        self, lane: Lane, readings: Sequence[Reading], spare_cells: float, most_per_user: float
    ) -> int:
        """The size of the main level."""
        if self._query.sketches.cells_per_user:
            return lane.least_cells
        counting = [item for item in readings if not isinstance(item, CappedSum)]
        balanced = lane.users / (2 * _COLLISION_PART * min(map(reading_variance, counting)))
        per_user = max(balanced, _USUAL_CELLS_PER_USER) if self._query.has_guess else math.inf
        noise = max(math.sqrt(item.bins * reading_variance(item)) for item in counting)
        useful = min(per_user, MOST_CELLS_PER_USER) * lane.users
        useful = max(useful, _AMPLE_ERRORS * noise, AMPLE_CELLS / self._shards)
        least = min(lane.least_cells, max(most_per_user * lane.users, _FEWEST_CELLS))
        least = max(least, min(_FEWEST_ERRORS * noise, _MOST_FOR_NOISE))
        return int(max(min(useful, least + spare_cells), least))

    def _priced(
        self, wanted: Sequence[Wanted], rho_nanos: int
    ) -> dict[tuple[int, ...], tuple[Reading, ...]]:
        """The readings of each lane. There are none at a price of 0."""
        numbers = {table: number for number, table in enumerate(self._bits)}
        readings: dict[tuple[int, ...], tuple[Reading, ...]] = {}
        for item, nanos in (
            zip(wanted, reading_prices(wanted, rho_nanos), strict=True) if rho_nanos else ()
        ):
            reading = item.make(tuple(numbers[table] for table in item.tables), nanos)
            readings[_groups(item)] = (*readings.get(_groups(item), ()), reading)
        return readings


def _groups(wanted: Wanted) -> tuple[int, ...]:
    return tuple(sorted({group for group, _ in wanted.tables}))
