"""A query's `sketches`: what the planner would otherwise choose."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from panstream.config.section import OneOrMore, Section

# Each has a cyclic difference set of about half its residues, or of a quarter, or fewer.
PRIMES = (23, 31, 37, 43, 47, 59, 67, 73, 83, 101, 109, 127, 151, 197, 211, 227, 251, 307)
# Up to this count one prime tells every count apart. Past it, several work together.
MOST_COUNT_FOR_ONE_PRIME = 100

# Past this many cells in a group, or in all groups of a window, users are sub-sampled.
MOST_CELLS = 1 << 24
MOST_WINDOW_CELLS = 1 << 28
FEWEST_CELLS = 1000
# For each user of a masked table.
FEWEST_MASKED_CELLS = 2.5
MOST_OPEN_BYTES = 4 << 30
MOST_OPEN_WINDOWS = 100_000


def _prime(value: int) -> int:
    if value not in PRIMES:
        raise ValueError(f"{value} is not one of {', '.join(map(str, PRIMES))}")
    return value


Share = Annotated[float, Field(ge=0.01, le=100)]
Primes = Annotated[
    tuple[Annotated[int, AfterValidator(_prime)], ...], Field(min_length=1, max_length=6), OneOrMore
]


class SharesConfig(Section):
    density: Share = 1
    incidence: Share = 1
    cropped: Share = 1


class SketchesConfig(Section):
    released_share: Annotated[float, Field(ge=0.001, le=0.99)] | None = None
    shares: SharesConfig | None = None
    cells_per_user: Annotated[float, Field(ge=0.5, le=100)] | None = None
    max_cells: Annotated[int, Field(ge=FEWEST_CELLS, le=MOST_WINDOW_CELLS)] = MOST_CELLS
    primes: Primes | None = None
    start: Literal["difference_set", "geometric"] = "difference_set"
    guards: bool = True
    resize: bool = True
