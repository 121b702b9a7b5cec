"""The config that `init` writes. It holds names of fields and noisy sizes, and no value."""

import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import yaml

from panstream.cli.init.keeper_steps import TOKEN_FILE
from panstream.cli.init.sizes import SAMPLE_EPSILON, Size
from panstream.config.events import EventsConfig
from panstream.config.kafka import KafkaConfig
from panstream.config.keeper import KeeperConfig

EPSILON = 4
# With fewer users, the noise at that epsilon would be over about a fifth of the count.
FEWEST_USERS = {"1d": 3000, "1w": 2000, "1mo": 1000, "growth": 20_000}
_FEWEST_WITH_A_KEEPER = {"1d": 200, "1w": 200, "1mo": 0, "growth": 1000}
_NAMES = {"1d": "daily", "1w": "weekly", "1mo": "monthly"}


class Findings(NamedTuple):
    kafka: KafkaConfig | None
    events: EventsConfig
    producer: str | None
    grouping: str | None
    sizes: Mapping[str, Size]
    keeper: KeeperConfig | None = None

    @property
    def fewest_users(self) -> Mapping[str, int]:
        return _FEWEST_WITH_A_KEEPER if self.keeper else FEWEST_USERS

    @property
    def queries(self) -> dict[str, str]:
        """The name of each window that has enough users. The month is always there."""
        enough = [key for key, size in self.sizes.items() if size.users >= self.fewest_users[key]]
        return {window: name for window, name in _NAMES.items() if window in {*enough, "1mo"}}


def config_text(found: Findings) -> str:
    kafka, events, queries = map("\n".join, [_kafka(found.kafka), _events(found), _queries(found)])
    return f"""\
# Written by `panstream init`. Its sizes and choice of queries come from noisy counts,
# at epsilon {float(SAMPLE_EPSILON)} outside the budget below. The choice of fields is not private.
# `panstream plan` predicts each query's error.

{kafka}

{events}

# The most that one person can lose in any year, over all the queries together.
# A lower epsilon is more private, and gives noisier numbers.
budget: {{epsilon: {EPSILON}, period: 12mo}}
{_keeper(found.keeper)}
{queries}

# The ledger of what has been spent is here. Keep the folder, and never back it up.
state: {{dir: state}}

sinks:
  - {{type: file, path: releases.jsonl}}
  - {{type: sql, url: "sqlite:///numbers.db"}}
"""


def _kafka(kafka: KafkaConfig | None) -> Iterator[str]:
    if not kafka:
        yield "# To read live events with `panstream run`, fill this in:"
        yield "# kafka: {bootstrap_servers: localhost:9092, topics: [events], group_id: panstream}"
        return
    yield "kafka:"
    yield f"  bootstrap_servers: {_flow(list(kafka.bootstrap_servers))}"
    yield f"  topics: {_flow(list(kafka.topics))}"
    yield f"  group_id: {_flow(kafka.group_id)}"


def _keeper(keeper: KeeperConfig | None) -> str:
    if not keeper:
        return ""
    return f"""
# The keeper makes the numbers far more exact. Nobody must be able to copy both it and the daemon.
keeper:
  url: {_flow(keeper.url)}
  token_file: {TOKEN_FILE}
"""


def _events(found: Findings) -> Iterator[str]:
    events = found.events
    yield "events:" + (f"  # as {found.producer} writes them" if found.producer else "")
    if len(events.user) == 1:
        yield f"  user: {_flow(events.user[0])}"
    else:
        yield "  # The first that an event has is used. Someone who has two ids counts twice."
        yield f"  user: {_flow(list(events.user))}"
    if not events.time:
        yield "  # With no `time`, Kafka dates the events. `backfill` and `replay` need one."
    for key in ("time", "time_format", "batch", "dialect"):
        if value := getattr(events, key):
            yield f"  {key}: {_flow(value)}"
    if events.time:
        yield "  timezone: UTC  # of any time that names no zone"


def _queries(found: Findings) -> Iterator[str]:
    queries = found.queries
    yield "queries:"
    for window, name in _NAMES.items():
        if window not in queries:
            yield f"  # A {name} query would have too few users to show through the noise."
            continue
        users, guessed = found.sizes[window]
        growth = ", growth" if window == "1w" and users >= found.fewest_users["growth"] else ""
        yield f"  - name: {name}"
        yield f"    window: {window}"
        is_first = window == next(iter(queries))
        yield "    grace: 1h" + "  # how long to wait for late events" * is_first
        yield f"    expected_users: {users}" + "  # a guess, as the sample is shorter" * guessed
        yield f"    statistics: [distinct_users{growth}]"
    if found.grouping:
        yield "    # To split it, list the values that matter:"
        yield f"    # group_by: {{fields: {{{_flow(found.grouping)}: [A, B]}}, total: true}}"
    if "1d" in queries:
        yield ""
        yield "ratios:"
        yield "  - {name: stickiness, of: daily, to: monthly}"


def _flow(value: object) -> str:
    """A value as YAML on one line, quoted where needed."""
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=sys.maxsize)
    return text.strip()[1:-1]
