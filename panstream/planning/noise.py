"""Closed forms of a layout's errors. They rank plans; intervals do not use them."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import circulant, toeplitz

from panstream.core.names import Statistic
from panstream.core.plan import sketches_for
from panstream.core.sketches import Amounts, BitSketch, Cropped, Guard, Incidence
from panstream.core.sums import Price
from panstream.core.table import AnySketch, Layout
from panstream.estimate.cells import typical_shares

Floats = NDArray[np.float64]

# Incidence and heavy hitters are judged on the counts up to this.
_JUDGED_COUNTS = 10
# Plans assume that the mean user's amount is this share of the cap.
TYPICAL_AMOUNT = 0.4


def noise_per_cell(sketch: AnySketch, price: Price) -> float:
    """The variance of one de-biased reading of an empty sketch, times its number of cells."""
    release = price.variance(sketch) / sketch.size
    if isinstance(sketch, Incidence):
        modulus = sketch.modulus
        return (_blow_up(sketch.weights) * (1 + modulus * release) - (modulus - 1)) / modulus**2
    assert isinstance(sketch, BitSketch)
    lie = sketch.lie_probability
    if isinstance(sketch, Cropped):
        # The reading is the mean over the counter's values, each of which has a sum of its own.
        return (1 + sketch.crop * release) / (2 - 4 * lie) ** 2
    return (lie * (1 - lie) + release) / (1 - 2 * lie) ** 2


def counter_covariance(sketch: Incidence, cells: Floats, price: Price) -> Floats:
    """Of the estimates of these low counts' shares of the cells, times the number of cells."""
    blur, readers = _blur_and_readers(sketch.weights, cells.size)
    shares = blur @ cells + (1 - cells.sum()) / sketch.modulus
    release = price.variance(sketch) / sketch.size
    means = readers @ shares
    covariance: Floats = readers * (shares + release + 1e-12) @ readers.T - np.outer(means, means)
    return covariance


@lru_cache(maxsize=4096)
def _blur_and_readers(weights: tuple[int, ...], depth: int) -> tuple[Floats, Floats]:
    """How the start spreads each low count over the counters' values, and the rows that undo it.

    The rows also take off what has wrapped around, as the highest quarter of the residues shows it.
    """
    start = np.array(weights, float) / sum(weights)
    undo = circulant(np.fft.ifft(1 / np.fft.fft(start)).real)
    return circulant(start)[:, :depth].copy(), undo[:depth] - undo[-(start.size // 4) :].mean(
        axis=0
    )


@lru_cache(maxsize=4096)
def _blow_up(weights: tuple[int, ...]) -> float:
    start = np.array(weights, float)
    return float(np.sum(np.abs(np.fft.fft(start / start.sum())[1:]) ** -2))


def variances(
    layout: Layout, users: float, statistics: Collection[Statistic], crop: int, price: Price
) -> dict[Statistic, Floats]:
    """For typical traffic from this many users, and relative to them. Counts by k have an entry
    for each of the first few, and the cropped mean's is in events.
    """
    depth, spread = max(crop, _JUDGED_COUNTS + 1), layout.spread()
    load = min(users / spread, 0.99) if layout.dense else users / spread
    histogram, cells, to_histogram = _typical_cells(load, depth, layout.dense)
    kinds = sketches_for(statistics) - {Guard, Amounts}
    read = [item for item in layout.sketches if type(item) in kinds]
    covariance = to_histogram @ np.linalg.solve(_information(read, cells, price), to_histogram.T)
    # The users' own variation is no error.
    covariance -= (np.diag(histogram) - layout.dense * np.outer(histogram, histogram)) / spread

    counts = np.arange(1, depth + 1)
    cropped = np.minimum(counts, crop)
    by_count = np.eye(depth)[:_JUDGED_COUNTS]
    rows: dict[Statistic, Floats] = {
        "distinct_users": np.ones((1, depth)),
        "incidence": by_count,
        "heavy_hitters": np.triu(np.ones((depth, depth)))[:_JUDGED_COUNTS],
        "cropped_mean": cropped[None, :] - cropped @ histogram / load,
        "pbd": by_count,
    }
    least = 1e-3 / users**2
    found = {
        name: np.maximum(np.sum(row @ covariance * row, axis=1) / load**2, least)
        for name in statistics
        for row in [rows.get(name, rows["distinct_users"])]
    }
    for sketch in layout.sketches:
        if isinstance(sketch, Amounts):
            total = np.array([max(_amount_variance(sketch, layout, users, price), least)])
            found |= dict.fromkeys(found.keys() & {"amount", "amount_quantiles"}, total)
    return found


def _amount_variance(sketch: Amounts, layout: Layout, users: float, price: Price) -> float:
    """Of the capped total, relative to it."""
    spread = layout.spread(sketch)
    load = TYPICAL_AMOUNT * (min(users / spread, 1) if layout.dense else users / spread)
    fired = load if layout.dense else -math.expm1(-load)
    sign = sketch.contrast * (2 * fired - 1)
    noise = 1 - sign**2 + sketch.bins * price.variance(sketch) / sketch.size
    slope = 1 if layout.dense else 1 - fired
    return noise / (2 * sketch.contrast * slope * load) ** 2 / sketch.size - 1 / users


@lru_cache(maxsize=256)
def _typical_cells(load: float, depth: int, dense: bool) -> tuple[Floats, Floats, Floats]:
    """Users per cell by their events, with the tail last; P(a cell has 0, 1, ... events); and how
    the first follows a small change in the second.
    """
    histogram = load * typical_shares(depth)
    cells, undo = np.concatenate([[1 - load], histogram[:-1]]), np.eye(depth)
    if not dense:
        cells[0] = math.exp(-load)
        for count in range(1, depth):  # Panjer's recursion
            weighted = np.arange(1, count + 1) * histogram[:count]
            cells[count] = weighted @ cells[:count][::-1] / count
        undo = np.linalg.inv(toeplitz(cells, np.zeros(depth)))
    return histogram, cells, np.vstack([undo[1:], -undo.sum(axis=0)])


def _information(sketches: Sequence[AnySketch], cells: Floats, price: Price) -> Floats:
    """Fisher's, about the probabilities in `cells`."""
    depth = cells.size
    information = 0.01 * np.eye(depth)  # a vague prior, for those that no sketch measures
    for sketch in sketches:
        noise = max(noise_per_cell(sketch, price), 1e-12)
        if isinstance(sketch, Incidence):
            rows = np.eye(min(depth, sketch.modulus // 2), depth)
            covariance = counter_covariance(sketch, rows @ cells, price)
        elif isinstance(sketch, Cropped):
            rows = np.tri(sketch.crop, depth)
            leans = rows @ cells - 0.5
            covariance = sketch.crop * noise * np.eye(sketch.crop) - np.outer(leans, leans)
        else:
            rows = np.eye(1, depth)
            covariance = np.array([[noise + cells[0] * (1 - cells[0])]])
        information += sketch.size * rows.T @ np.linalg.solve(covariance, rows)
    return information
