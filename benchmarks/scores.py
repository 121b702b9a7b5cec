"""How far estimates are from the truth, and how often their intervals hold it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from panstream.release import Estimate


@dataclass
class Score:
    """Errors are relative, or else in points."""

    relative: bool = True
    errors: list[float] = field(default_factory=list)
    held: list[bool] = field(default_factory=list)

    def add(self, estimate: Estimate, truth: float) -> None:
        self.errors.append((estimate.value - truth) / (truth if self.relative else 1))
        self.held.append(estimate.low <= truth <= estimate.high)

    @property
    def error(self) -> float:
        return float(np.sqrt(np.mean(np.square(self.errors))))

    @property
    def coverage(self) -> float:
        return float(np.mean(self.held))

    @property
    def bias(self) -> float:
        """As a share of the error."""
        return float(np.mean(self.errors)) / (self.error or 1)

    def text(self, error: float | None = None) -> str:
        value = 100 * (self.error if error is None else error)
        return f"{value:.{2 if value < 1 else 1}f}{'%' if self.relative else ' points'}"

    def cells(self) -> list[str]:
        return [self.text(), f"{self.coverage:.1%}", f"{self.bias:+.2f}", f"{len(self.held):,}"]


HEADINGS = ["RMS error", "Coverage", "Bias / error", "Estimates"]


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
