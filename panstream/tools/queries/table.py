"""Answers from a table whose rows are people, drawn independently from the population.

Neighbours are tables of the same size that differ in one row. That moves a count by at most 1, so
two-sided geometric noise of rate epsilon / queries costs just that, and all the answers together
cost epsilon, however each question was chosen. The size and the column names are public.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from panstream.config.values import field_text, is_nothing
from panstream.core.epsilon import NANOS
from panstream.core.prices import add_noise
from panstream.core.samplers import SYSTEM_ENTROPY
from panstream.errors import PanstreamError
from panstream.input.files.headers import find_places
from panstream.release import Estimate
from panstream.tools.queries.oracle import Conditions, UnansweredError, field_and_value
from panstream.tools.settings import check_share, check_whole, epsilon_nanos
from panstream.tools.tables.column import Column
from panstream.tools.tables.reading import Source, read_table

_MOST_QUERIES = 10**6
_TRUE, _FALSE = ["true", "t", "yes", "y", "1"], ["false", "f", "no", "n", "0"]


class TableOracle:
    """Answers `queries` different questions, for `epsilon` in all, and then refuses."""

    def __init__(self, table: Source, *, epsilon: float, queries: int) -> None:
        self._each_nanos = _each_nanos(epsilon, queries)
        self._queries, self._entropy = queries, SYSTEM_ENTROPY
        self._columns = read_table(table)
        self._answers: dict[frozenset[tuple[str, bool]], int] = {}
        self.rows = len(next(iter(self._columns.values())))

    @property
    def spent(self) -> float:
        return len(self._answers) * self._each_nanos / NANOS

    def share(self, where: Conditions, *, confidence: float = 0.95) -> Estimate:
        """The interval covers both the noise and the sampling. A repeated question is free."""
        check_share("confidence", confidence)
        if (question := frozenset(where.items())) not in self._answers:
            if len(self._answers) >= self._queries:
                raise UnansweredError(f"the budget is spent: it was for {self._queries:,} queries")
            meets = np.ones(self.rows, bool)
            for attribute, holds in where.items():
                meets &= self._truth(attribute) == bool(holds)
            noisy = add_noise(np.array([meets.sum()]), 1, self._each_nanos, self._entropy)
            self._answers[question] = noisy.values[0]

        count, rows, risk = self._answers[question], self.rows, 1 - confidence
        reach = math.floor(_noise_reach(self._each_nanos, risk))
        fewest, most = (min(max(count + sign * reach, 0), rows) for sign in (-1, 1))
        # Clopper and Pearson's bounds, which lie inside Hoeffding's.
        return Estimate(
            value=min(max(count / rows, 0.0), 1.0),
            low=float(betaincinv(fewest, rows - fewest + 1, risk / 4)) if fewest else 0.0,
            high=float(betaincinv(most + 1, rows - most, 1 - risk / 4)) if most < rows else 1.0,
        )

    def _truth(self, attribute: str) -> NDArray[np.bool_]:
        """What a column holds is private, so nothing in it is an error."""
        column, value = _find(self._columns, attribute)
        if value is None:
            return np.array([text.lower() in _TRUE for text in column.texts])[column.codes]
        wanted = field_text(value)
        return np.array([text == wanted for text in column.texts])[column.codes]


def require_truth_values(table: Source, attributes: Iterable[str]) -> None:
    """For the table's owner alone: the error names a row."""
    columns = read_table(table)
    for column, value in (_find(columns, attribute) for attribute in attributes):
        if value is None:
            column.refuse(
                np.array([not _is_truth_value(text) for text in column.texts]),
                "this is not true, false, yes, no, 1 or 0; "
                f"ask for one value with {column.name}=VALUE",
            )


def _is_truth_value(text: str) -> bool:
    return text.lower() in _TRUE + _FALSE or is_nothing(text)


def _find(columns: dict[str, Column], attribute: str) -> tuple[Column, str | None]:
    field, value = (attribute, None) if attribute in columns else field_and_value(attribute)
    place = find_places(list(columns), [field]).get(field)
    if place is None or place.inside:
        raise PanstreamError(f"there is no column {field!r}")
    return list(columns.values())[place.column], value


def rows_needed(*, queries: int, tolerance: float, epsilon: float, confidence: float = 0.95) -> int:
    """With so many rows, all the answers are within `tolerance` of the population's shares.

    Each answer may fail with risk r = (1 - confidence) / queries. Half of that goes to sampling,
    which by Hoeffding is within sqrt(ln(4 / r) / 2n), and half to the noise, within its reach / n.
    Their sum is a quadratic in 1 / sqrt(n). The questions must not depend on the answers.
    """
    check_share("tolerance", tolerance)
    check_share("confidence", confidence)
    nanos, risk = _each_nanos(epsilon, queries), (1 - confidence) / queries
    sampling, noise = math.sqrt(math.log(4 / risk) / 2), _noise_reach(nanos, risk)
    return math.ceil(
        ((sampling + math.sqrt(sampling**2 + 4 * noise * tolerance)) / (2 * tolerance)) ** 2
    )


def _each_nanos(epsilon: float, queries: int) -> int:
    check_whole("queries", queries, 1, _MOST_QUERIES)
    return epsilon_nanos(epsilon) // int(queries)


def _noise_reach(nanos: int, risk: float) -> float:
    """P(|noise| > t) <= 2 exp(-rate * t), which this makes half of the risk."""
    return math.log(4 / risk) * NANOS / nanos
