"""How far a released histogram of events per user, and its PBD, are from the true histogram."""

from dataclasses import dataclass, field

import numpy as np

from panstream.numerics.readings import Floats
from panstream.release import Release

FREQUENCY = ("distinct_users", "incidence", "pbd")


@dataclass
class Distances:
    """Total variation, which is the share of users who are put in the wrong bar."""

    histogram: list[float] = field(default_factory=list)
    pbd: list[float] = field(default_factory=list)
    inconclusive: list[bool] = field(default_factory=list)

    def add(self, release: Release, bars: list[int], users: int) -> None:
        """`bars` has the true users with 1, 2, ... events. All other users form one more bar."""
        assert release.incidence
        assert release.distinct_users
        truth = np.array(bars) / users
        released = np.array([item.value for item in release.incidence])
        self.histogram.append(_distance(released / max(release.distinct_users.value, 1), truth))
        self.inconclusive.append(release.pbd is None or release.pbd.inconclusive)
        if release.pbd:
            pmf = {mass.k: mass.p for mass in (release.pbd.mixture or release.pbd).pmf}
            fitted = np.array([pmf.get(item.k, 0) for item in release.incidence])
            self.pbd.append(_distance(fitted, truth))

    def cells(self) -> list[str]:
        return [
            f"{np.mean(column):.0%}" for column in (self.histogram, self.pbd, self.inconclusive)
        ]


def _distance(shares: Floats, truth: Floats) -> float:
    gaps = shares - truth
    return float(np.abs(gaps).sum() + abs(gaps.sum())) / 2
