"""Answers statistical queries: from a table at a cost, or from published releases for free.

A table's rows are people, drawn independently from the population. Neighbours are tables of the
same size that differ in one row. That moves a count by at most 1, so two-sided geometric noise of
rate epsilon / queries costs just that, and all the answers together cost epsilon, however each
question was chosen. The size and the column names are public.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri

from panstream.config.groups import NAMED
from panstream.config.values import field_text, is_nothing
from panstream.core.epsilon import NANOS
from panstream.core.prices import add_noise
from panstream.core.samplers import SYSTEM_ENTROPY
from panstream.errors import ConfigError, PanstreamError
from panstream.input.files.headers import find_places
from panstream.release import Estimate, Release
from panstream.tools.checks import check_share, check_whole, epsilon_nanos, instant_ms, one_query
from panstream.tools.queries.rules import Conditions, UnansweredError, field_and_value, written
from panstream.tools.tables import Column, Source, Table, read_table

_MOST_QUERIES = 10**6
_TRUE, _FALSE = ["true", "t", "yes", "y", "1"], ["false", "f", "no", "n", "0"]

_TRUE_IN_FILTERS = ["true", "1", "yes"]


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
        """Answer with an interval that covers noise and sampling. A repeated question is free."""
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
        # What a column holds is private, so nothing in it is an error.
        column, value = _find(self._columns, attribute)
        if value is None:
            return np.array([text.lower() in _TRUE for text in column.texts])[column.codes]
        wanted = field_text(value)
        return np.array([text == wanted for text in column.texts])[column.codes]


def require_truth_values(columns: Table, attributes: Iterable[str]) -> None:
    """Refuse a column that is not yes or no. The error names a row, so only the owner may ask."""
    for column, value in (_find(columns, attribute) for attribute in attributes):
        if value is None:
            known = [text.lower() in _TRUE + _FALSE or is_nothing(text) for text in column.texts]
            hint = f"ask for one value with {column.name}=VALUE"
            column.refuse(~np.array(known), f"this is not true, false, yes, no, 1 or 0; {hint}")


def _find(columns: Table, attribute: str) -> tuple[Column, str | None]:
    field, value = (attribute, None) if attribute in columns else field_and_value(attribute)
    place = find_places(list(columns), [field]).get(field)
    if place is None or place.inside:
        raise PanstreamError(f"there is no column {field!r}")
    return list(columns.values())[place.column], value


def rows_needed(*, queries: int, tolerance: float, epsilon: float, confidence: float = 0.95) -> int:
    """The rows with which all the answers are within `tolerance` of the population's shares.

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
    """The t at which P(|noise| > t) <= 2 exp(-rate * t) is half of the risk."""
    return math.log(4 / risk) * NANOS / nanos


class ReleaseOracle:
    """Shares of the users in the newest closed window. A group's name is its question."""

    def __init__(self, releases: Iterable[Release], *, query: str | None = None) -> None:
        finals = [item for item in releases if item.final and item.group.keys() <= {NAMED}]
        named = one_query([item for item in finals if item.group], query, "of named groups")
        newest = max(named, key=lambda item: instant_ms(item.window.end))
        self.window = newest.window
        self._groups: dict[frozenset[tuple[str, bool]], Release] = {}
        for item in finals:
            if (item.source, item.query, item.window) == (newest.source, newest.query, self.window):
                where = _parsed(item.group[NAMED]) if item.group else {}
                self._groups[frozenset(where.items())] = item
        if frozenset() not in self._groups:
            raise PanstreamError("the newest window has no total; set `group_by.total: true`")

    def share(self, where: Conditions, *, confidence: float = 0.95) -> Estimate:
        # The releases' own intervals are stretched to the confidence, as if they were normal.
        check_share("confidence", confidence)
        part, whole = (self._users(item, (1 - confidence) / 2) for item in (where, {}))
        if whole.low <= 0:
            raise UnansweredError("the total has too few users to tell from none")
        return Estimate(
            value=min(part.value / whole.value, 1.0),
            low=min(part.low / whole.high, 1.0),
            high=min(part.high / whole.low, 1.0),
        )

    def features(self, label: str) -> list[str]:
        """The attributes that were published together with this one."""
        pairs = [dict(key) for key in self._groups if len(key) == 2 and (label, True) in key]
        return list(dict.fromkeys(name for pair in pairs for name in pair if name != label))

    def _users(self, where: Conditions, risk: float) -> Estimate:
        name = written(where) or "total"
        if not (release := self._groups.get(frozenset(where.items()))):
            raise UnansweredError(f"no group {name!r} was published for the newest window")
        if not (users := release.distinct_users) or not 0 < release.confidence < 1:
            raise UnansweredError(f"the group {name!r} is withheld, or has no distinct users")
        stretch = float(ndtri(risk / 2) / ndtri((1 - release.confidence) / 2))
        return Estimate(
            value=users.value,
            # An interval that was cut off at 0 says nothing of how far down it went.
            low=max(users.value - stretch * (users.value - users.low), 0.0) if users.low else 0.0,
            high=users.value + stretch * (users.high - users.value),
        )


def group_by(questions: Sequence[Conditions]) -> dict[str, Any]:
    """The `group_by` of a query whose releases answer these."""
    return {"named": {written(where): _filter(where) for where in questions}, "total": True}


def _filter(where: Conditions) -> dict[str, Any]:
    for name in where:
        if "&" in name or name.startswith("!"):
            raise ConfigError(f"{name!r} cannot be part of a group's name: it has a & or a first !")
    conditions: dict[str, dict[str, list[str]]] = {}
    for attribute, holds in where.items():
        field, value = field_and_value(attribute)
        condition = conditions.setdefault(field, {})
        if holds and "in" in condition:
            raise ConfigError(f"the label and a feature are both values of {field!r}")
        condition.setdefault("in" if holds else "not", []).extend(
            _TRUE_IN_FILTERS if value is None else [value]
        )
    return conditions


def _parsed(name: str) -> dict[str, bool]:
    parts = [part.strip() for part in name.split("&")]
    return {part.removeprefix("!").strip(): not part.startswith("!") for part in parts}
