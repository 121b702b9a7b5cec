"""A noisy histogram as evidence: how well a candidate's masses agree with it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from panstream.core.epsilon import NANOS
from panstream.errors import PanstreamError
from panstream.tools.pbd.coins import Floats
from panstream.tools.pbd.noise import Counts, NoisyHistogram

_SIMULATIONS = 5000
_FALSE_ALARMS = 0.001
# Noise alone passes this many times its scale once in 10^6 runs.
_CLEAR = 14


@dataclass(frozen=True)
class Evidence:
    edges: Counts
    # Of all the samples. Noise can make one negative.
    shares: Floats
    samples: int
    noise_rate: float
    noise_variance: float

    @classmethod
    def of(cls, histogram: NoisyHistogram) -> Self:
        sums, (*inside, outside) = histogram.sums, histogram.sums.values
        rate = sums.epsilon_nanos / NANOS / sums.sensitivity
        if outside * rate > _CLEAR:
            raise PanstreamError(
                f"about {outside:,} samples (a noisy count) are not between 0 and "
                f"trials = {histogram.edges[-1] - 1:,}; this run has spent its epsilon"
            )
        shares = np.array(inside) / histogram.samples
        return cls(histogram.edges, shares, histogram.samples, rate, sums.noise_variance)

    @property
    def trials(self) -> int:
        return int(self.edges[-1]) - 1

    @property
    def accuracy(self) -> float:
        """The standard error of the share in a typical set of bins, doubled."""
        noise = 2 * self.shares.size * self.noise_variance
        return min(math.sqrt(self.samples + noise) / self.samples, 0.25)

    def binned(self, masses: Floats, first: int = 0) -> Floats:
        """Sum masses into the bins along the last axis, where masses[0] is that of `first`."""
        below = np.insert(np.cumsum(masses, axis=-1), 0, 0, axis=-1)
        return np.diff(below[..., np.clip(self.edges - first, 0, masses.shape[-1])])

    def errors(self, binned: Floats) -> Floats:
        """The standard error of each share. The 1 keeps a stray sample from counting for much."""
        variances = self.samples * np.maximum(binned, 0) + self.noise_variance + 1
        return np.asarray(np.sqrt(variances) / self.samples)

    def misfit(self, binned: Floats, shares: Floats | None = None) -> Floats:
        differences = (self.shares if shares is None else shares) - binned
        return np.asarray(np.sum((differences / self.errors(binned)) ** 2, axis=-1))

    def explains(self, binned: Floats) -> bool:
        """Test a fit by simulation, as the noise has tails too heavy for a chi-squared test."""
        random, shape = np.random.default_rng(0), (2, _SIMULATIONS, binned.size)
        masses = np.maximum(binned, 0)
        counts = random.multinomial(self.samples, masses / masses.sum(), _SIMULATIONS)
        up, down = random.geometric(-math.expm1(-self.noise_rate), shape)
        misfits = self.misfit(binned, (counts + up - down) / self.samples)
        return bool(self.misfit(binned) <= np.quantile(misfits, 1 - _FALSE_ALARMS))

    def denoised(self) -> Floats:
        """The distribution over the bins that is nearest to the noisy shares."""
        falling = np.sort(self.shares)[::-1]
        level = np.max((np.cumsum(falling) - 1) / np.arange(1, falling.size + 1))
        return np.asarray(np.maximum(self.shares - level, 0))

    def distance(self, binned: Floats) -> float:
        return round(float(np.abs(binned - self.denoised()).sum() / 2), 4)
