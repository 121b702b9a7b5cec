"""What the daemon is asked."""

from typing import Any

from benchmarks.workloads import COUNTRIES, FEATURES, KINDS, STEPS, USERS

QUERY = {"name": "daily", "window": "1d", "epsilon": 1, "expected_users": USERS}
_FILTERED = [QUERY | {"name": kind, "where": {"event": kind}} for kind in sorted(set(KINDS))[:5]]
# Every one has all the statistics and a million expected users. Half of them have a filter.
TEN_QUERIES = [
    *(QUERY | {"name": f"all-{days}", "window": f"{days}d"} for days in (1, 2, 3, 7, 14)),
    *_FILTERED,
]
TEN_FILTERED = [
    *_FILTERED,
    *(query | {"name": f"weekly-{query['name']}", "window": "1w"} for query in _FILTERED),
]


def _query(name: str, window: str, users: Any, *statistics: str, **rest: Any) -> dict[str, Any]:
    sized = {"name": name, "window": window, "grace": "1h", "expected_users": users}
    return sized | {"statistics": ["distinct_users", *statistics]} | rest


_COHORTS = {"cohort": {"field": "signed_up", "ages": [0, 1, 2, 3, 4]}}
_STEP_USERS = dict(zip(STEPS, (80_000, 60_000, 45_000, 30_000), strict=True))
# A product team's whole weekly report, on one budget.
REPORT: dict[str, Any] = {
    "events": {"user": "user_id", "time": "timestamp"},
    "budget": {"epsilon": 8, "period": "12mo"},
    "ratios": [
        {"name": "stickiness", "of": "daily", "to": "monthly"},
        {"name": "paying", "of": "revenue", "to": "monthly"},
    ],
}
REPORT_QUERIES = [
    _query("daily", "1d", 100_000),
    _query("weekly", "1w", 250_000, "growth"),
    _query("monthly", "1mo", 500_000),
    _query("countries", "1w", 40_000, group_by={"fields": {"country": list(COUNTRIES)}}),
    _query("features", "1mo", 50_000, group_by={"fields": {"feature": list(FEATURES)}}),
    _query(
        *("revenue", "1mo", 25_000, "amount"),
        where={"event": "purchase"},
        amount={"field": "amount", "cap": 100},
    ),
    _query(
        "cohorts", "1w", {"0": 20_000, "1": 8000, "2": 6000, "default": 5000}, group_by=_COHORTS
    ),
    _query(
        "onboarding",
        "1mo",
        _STEP_USERS,
        group_by={"steps": [{"name": s, "where": {"event": s}} for s in STEPS]},
    ),
]
