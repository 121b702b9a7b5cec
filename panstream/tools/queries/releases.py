"""Answers from published releases of named groups. It is post-processing, and free."""

from collections.abc import Iterable, Sequence
from typing import Any

from scipy.special import ndtri

from panstream.config.groups import NAMED
from panstream.errors import ConfigError, PanstreamError
from panstream.release import Estimate, Release
from panstream.tools.published import instant_ms, one_query
from panstream.tools.queries.oracle import (
    Conditions,
    UnansweredError,
    check_writable,
    field_and_value,
    parsed,
    written,
)
from panstream.tools.settings import check_share

_TRUE = ["true", "1", "yes"]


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
                where = parsed(item.group[NAMED]) if item.group else {}
                self._groups[frozenset(where.items())] = item
        if frozenset() not in self._groups:
            raise PanstreamError("the newest window has no total; set `group_by.total: true`")

    def share(self, where: Conditions, *, confidence: float = 0.95) -> Estimate:
        """The releases' own intervals are stretched to the confidence, as if they were normal."""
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
            low=max(users.value - stretch * _margin_below(users), 0.0),
            high=users.value + stretch * (users.high - users.value),
        )


def group_by(questions: Sequence[Conditions]) -> dict[str, Any]:
    """The `group_by` of a query whose releases answer these."""
    return {"named": {written(where): _filter(where) for where in questions}, "total": True}


def _margin_below(users: Estimate) -> float:
    """An interval that was cut off at 0 says nothing of how far down it went."""
    return users.value - users.low if users.low else float("inf")


def _filter(where: Conditions) -> dict[str, Any]:
    check_writable(list(where))
    conditions: dict[str, dict[str, list[str]]] = {}
    for attribute, holds in where.items():
        field, value = field_and_value(attribute)
        condition = conditions.setdefault(field, {})
        if holds and "in" in condition:
            raise ConfigError(f"the label and a feature are both values of {field!r}")
        condition.setdefault("in" if holds else "not", []).extend(
            _TRUE if value is None else [value]
        )
    return conditions
