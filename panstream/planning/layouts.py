"""Turns a group's capacity and a choice of proportions into a layout."""

from collections.abc import Sequence
from typing import NamedTuple

from panstream.core.plan import Allowance, Layout
from panstream.questions.catalogue import sizings
from panstream.questions.question import Requirements, Room
from panstream.questions.users import HASHED_SLOTS, guards

_FEWEST_USERS = 128


class Capacity(NamedTuple):
    """What one group expects, and what it may use."""

    users: int
    slots: int
    most_cells: int


class Proportions(NamedTuple):
    cells_per_user: float
    # The relative sizes of the kinds of cell that the table needs.
    shares: tuple[float, ...]


def make_layout(
    required: Requirements, capacity: Capacity, allowance: Allowance, proportions: Proportions
) -> Layout:
    """A layout that has no salt yet, and starts at slot 0."""
    slots, stride, guarding = required.dense_size or HASHED_SLOTS, 1, []
    if not required.dense_size:
        users = max(capacity.users, _FEWEST_USERS * slots / capacity.slots)
        stride = int(slots / (users * proportions.cells_per_user))
        if required.settings.guards:
            guarding = list(guards(users, capacity.slots, capacity.most_cells, stride, allowance))
    free_slots = capacity.slots - sum(guard.size * guard.stride for guard in guarding)
    sizes = _divide(min(free_slots // stride, capacity.most_cells), proportions.shares)
    seen = capacity.users * capacity.slots / slots
    sketches = [
        sketch
        for sizing, size in zip(sizings(required.final + required.interim), sizes, strict=True)
        for sketch in sizing.sketches(Room(required, allowance, size, stride, seen))
    ]
    return Layout(0, slots, bool(required.dense_size), (*sketches, *guarding))


def _divide(cells: int, shares: Sequence[float]) -> list[int]:
    """Divide cells in proportion, but with enough in each part for a cell per prime."""
    least = min(cells // len(shares), 6)
    spare = cells - least * len(shares)
    sizes = [least + int(spare * share / sum(shares)) for share in shares[1:]]
    return [cells - sum(sizes), *sizes]
