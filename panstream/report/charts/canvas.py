"""What a chart is made of.

Shapes lie on a square that the browser stretches to any size. Text is placed by percent outside
that square, so it keeps its size on a phone.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from panstream.release import Estimate, Release

SIDE = 2000
_MOST_STEPS = 5


class Tick(NamedTuple):
    place: int
    label: str
    # A narrow chart leaves this label out.
    minor: bool = False


class Tooltip(NamedTuple):
    left: int
    right: int
    text: str


@dataclass(frozen=True)
class Scale:
    """The vertical axis, from zero."""

    top: float
    step: float

    @classmethod
    def reaching(cls, highest: float, *, least_step: float = 1) -> Self:
        rough = max(highest / _MOST_STEPS, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return cls(step * max(math.ceil(highest / step), 1), step)

    @classmethod
    def holding(cls, estimates: Sequence[Estimate], also: float = 0, least_step: float = 1) -> Self:
        """A scale for these estimates. A few vast intervals may run off the top."""
        value = max((estimate.value for estimate in estimates), default=0)
        highs = [estimate.high for estimate in estimates if math.isfinite(estimate.high)]
        if not highs:
            return cls.reaching(max(1.5 * value, also), least_step=least_step)
        enough = 2 * max(value, statistics.median(highs))
        return cls.reaching(max(min(max(highs), enough), value, also), least_step=least_step)

    @classmethod
    def of_releases(
        cls,
        releases: Iterable[Release],
        pick: Callable[[Release], Estimate | None],
        least_step: float = 1,
    ) -> Self:
        """A scale for these releases. A saturated value is not drawn, so it gets no room."""
        pairs = [(estimate, release.flags) for release in releases if (estimate := pick(release))]
        if sound := [estimate for estimate, flags in pairs if "saturated" not in flags]:
            return cls.holding(sound, least_step=least_step)
        highest = max((estimate.low for estimate, _ in pairs), default=0)
        return cls.reaching(1.5 * highest, least_step=least_step)

    def y(self, value: float) -> int:
        return round(SIDE * (1 - min(max(value / self.top, 0), 1)))

    def ticks(self, write: Callable[[float], str] | None = None) -> list[Tick]:
        values = (self.step * place for place in range(round(self.top / self.step) + 1))
        return [Tick(self.y(value), (write or compact)(value)) for value in values]


@dataclass
class Chart:
    description: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    x_title: str
    dense: bool = False
    # Both by CSS class. The paths run from the back to the front.
    paths: dict[str, str] = field(default_factory=dict)
    legend: dict[str, str] = field(default_factory=dict)
    tooltips: list[Tooltip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def draw(self, kind: str, pieces: Iterable[str], label: str = "") -> None:
        if path := "".join(pieces):
            self.paths[kind] = self.paths.get(kind, "") + path
            if label:
                self.legend[kind] = label


def line(points: Iterable[tuple[int, int]]) -> str:
    text = " ".join(f"{x},{y}" for x, y in points)
    return f"M{text}" if text else ""


def box(left: int, right: int, top: int, bottom: int) -> str:
    return f"M{left},{top}H{max(right, left + 1)}V{bottom}H{left}Z"


def level(left: int, right: int, y: int) -> str:
    return f"M{left},{y}H{max(right, left + 1)}"


def dot(x: int, y: int) -> str:
    """A dot, drawn as a stroke's round cap, which stays round when the chart is stretched."""
    return f"M{x},{y}h.01"


def compact(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"
