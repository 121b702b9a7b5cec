"""What one more query, or one more list, would cost the queries that a config has."""

from collections.abc import Mapping

import msgspec

from panstream.config.query import QueryConfig
from panstream.config.values import Period
from panstream.errors import ConfigError
from panstream.planning.budget.outlook import Outlook
from panstream.planning.predicted import Errors

ENTRIES = 20
_MOST_USERS = 10**12
# No query of a config can have this name.
_NAME = "\x1fnext"


class NextQuestion(msgspec.Struct, frozen=True, kw_only=True):
    """One more count of users, of weight 1, that has the windows and the size of a query."""

    like: str
    expected_users: int
    # By what share each query's leading error would grow. None if the budget has no room.
    query: dict[str, float] | None
    # The same, if the count were split into a list of `ENTRIES` entries.
    list: dict[str, float] | None


def next_question(outlook: Outlook, now: Mapping[str, Errors]) -> NextQuestion:
    """`now` has the typical errors of the queries that draw on the budget."""
    repeating = [query for query in outlook.drawing if isinstance(query.window, Period)]
    by_length = sorted(repeating or outlook.drawing, key=lambda query: query.length_ms)
    like = by_length[(len(by_length) - 1) // 2]
    alike = (query for query in by_length if query.length_ms == like.length_ms)
    like = max(alike, key=_users)
    written = {"name": "next", "window": "all", "statistics": ["distinct_users"]}
    kept = {key: getattr(like, key) for key in ("window", "slide", "timezone", "grace_ms")}

    def growth(**more: object) -> dict[str, float] | None:
        added = QueryConfig.model_validate(written | {"expected_users": _users(like)} | more)
        added = added.model_copy(update=kept | {"name": _NAME}).with_keeper(has_one=outlook.masked)
        try:
            then = outlook.with_query(added).typical_errors(outlook.drawing)
        except ConfigError:
            return None
        return {name: _growth(now[name], then[name]) for name in then if then[name]}

    return NextQuestion(
        like=like.name,
        expected_users=_users(like),
        query=growth(),
        list=growth(group_by={"top": {"field": "value", "count": ENTRIES}}),
    )


def _users(query: QueryConfig) -> int:
    given = query.expected_users
    return given if isinstance(given, int) else min(max(query.users_by_group), _MOST_USERS)


def _growth(now: Errors, then: Errors) -> float:
    name = "distinct_users" if "distinct_users" in now else next(iter(now))
    return round(then[name] / now[name] - 1, 2) + 0.0 if now[name] else 0.0
