from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def hashed_slots(hashes: _Array, salt: int, slots: int, places: _Array, /) -> None:
    """Fills `places` with what `placement.hashed_slots` gives."""

def deal(
    slots: _Array, bounds: _Array, strides: _Array, scratch: _Array, hits: _Array, starts: _Array, /
) -> None:
    """Sketch i owns the slots from bounds[i]. Its cells hit are hits[starts[i] : starts[i + 1]]."""

def advance(
    cells: _Array, width: int, hits: _Array, step: int, modulus: int, wrapped: _Array = ..., /
) -> int:
    """Adds `step` to each cell hit. Lists in `wrapped` the hits that wrap, and counts them."""
