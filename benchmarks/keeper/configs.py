"""The configs that are measured. Each is tried with a keeper and without."""

from typing import Any

from benchmarks.throughput.queries import REPORT_QUERIES
from panstream.config.model import Config

Query = dict[str, Any]
# Runs over made-up events contact no keeper.
KEEPER = {"url": "http://127.0.0.1:9465", "token": "unused"}


def counting(name: str, window: str, users: Any, *statistics: str, **rest: Any) -> Query:
    sized = {"name": name, "window": window, "grace": "1h", "expected_users": users}
    return sized | {"statistics": ["distinct_users", *statistics]} | rest


def funnel(name: str, window: str, users: dict[str, int]) -> Query:
    steps = [{"name": step, "where": {"event": step}} for step in users]
    return counting(name, window, users, group_by={"funnel": steps})


ACTIVE = [
    counting("daily", "1d", 100_000),
    counting("weekly", "1w", 250_000),
    counting("monthly", "1mo", 500_000),
]
MONDAY = REPORT_QUERIES
SMALL = [
    counting("weekly", "1w", 1000),
    counting("monthly", "1mo", 1500, "growth"),
    counting(
        *("plans", "1mo", {"free": 1000, "team": 400, "enterprise": 100}),
        group_by={"fields": {"plan": ["free", "team", "enterprise"]}},
    ),
    counting("features", "1mo", 500, group_by={"fields": {"feature": list("abcde")}}),
]
SHOP = [
    counting("daily", "1d", 1000),
    counting("weekly", "1w", 5000),
    counting("sales", "1w", 250, "amount", amount={"field": "amount", "cap": 300}),
    funnel("checkout", "1w", {"view": 4000, "cart": 700, "checkout": 260}),
]


def config_of(queries: list[Query], epsilon: float, *, keeper: bool) -> Config:
    keys = {"events": {"user": "id"}, "budget": {"epsilon": epsilon, "period": "12mo"}}
    if keeper:
        return Config.model_validate(keys | {"queries": queries, "keeper": KEEPER})
    return Config.model_validate(keys | {"queries": list(map(_with_steps, queries))})


def _with_steps(query: Query) -> Query:
    """Without a keeper, the nearest thing to a funnel counts each step on its own."""
    if not (steps := query.get("group_by", {}).get("funnel")):
        return query
    return query | {"group_by": {"steps": steps}}
