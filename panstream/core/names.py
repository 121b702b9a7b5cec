"""Names that the config shares with the core. The command line loads them without numpy."""

from typing import Literal

Statistic = Literal[
    "distinct_users",
    "incidence",
    "heavy_hitters",
    "cropped_mean",
    "pbd",
    "growth",
    "amount",
    "amount_quantiles",
]

# Before and after every event. Both leave room in an int64 for sums with durations.
DAWN_MS = -(2**62)
NEVER_MS = 2**62
