"""What the planner is told beside the config."""

from collections.abc import Collection
from types import MappingProxyType
from typing import NamedTuple

from panstream.core.budget.spending import Spending
from panstream.planning.budget.arcs import HeldArcs
from panstream.planning.budget.shares import UsersByQuery


class Inputs(NamedTuple):
    """All that a window's plan depends on, beside the config."""

    spending: Spending
    users: UsersByQuery
    # The typical sizes of the queries whose sizes come from their releases, and not from a guess.
    sized: UsersByQuery = MappingProxyType({})
    holds: Collection[HeldArcs] = ()
    shards: int = 1
    # The memory of the windows that are open already.
    open_bytes: int = 0
