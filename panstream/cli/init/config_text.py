"""The config that `init` writes. It holds names of fields and noisy sizes, and no value."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import yaml

from panstream.cli.init.keeper_steps import TOKEN_FILE
from panstream.cli.init.offers import Offers
from panstream.cli.init.sizes import SAMPLE_EPSILON, Size
from panstream.config.events import EventsConfig
from panstream.config.kafka import KafkaConfig
from panstream.config.keeper import KeeperConfig

EPSILON = 4
# With fewer users, the noise at that epsilon would be over about a fifth of the count.
FEWEST_USERS = {"1d": 3000, "1w": 2000, "1mo": 1000, "growth": 20_000}
_FEWEST_WITH_A_KEEPER = {"1d": 200, "1w": 200, "1mo": 0, "growth": 1000}
_VIEWS_CAP = {"1w": 30, "1mo": 50}
_NAMES = {"1d": "daily", "1w": "weekly", "1mo": "monthly"}


class Findings(NamedTuple):
    kafka: KafkaConfig | None
    events: EventsConfig
    producer: str | None
    offers: Offers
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
    yield f"  bootstrap_servers: {_list(kafka.bootstrap_servers)}"
    yield f"  topics: {_list(kafka.topics)}"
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
        yield "  # Keep to one id. With two, whoever has both counts twice and loses privacy twice."
    else:
        yield "  # This is one id, since a deleted row has it only under `before`."
    yield f"  user: {_paths(events.user)}"
    if not events.time:
        yield "  # With no `time`, Kafka dates the events. `backfill` and `replay` need one."
    for key in ("time", "time_format", "batch", "dialect"):
        if value := getattr(events, key):
            yield f"  {key}: {_flow(value)}"
    if "timezone" in events.model_fields_set:
        yield "  timezone: UTC  # The times name no zone. If they are local, name theirs here."


def _queries(found: Findings) -> Iterator[str]:
    queries = found.queries
    yield "# Days begin at midnight UTC. For your own, give each query a `timezone`."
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
    if grouping := found.offers.grouping:
        yield "    # To split it, list the values that matter:"
        yield f"    # group_by: {{fields: {{{_flow(grouping)}: [A, B]}}, total: true}}"
    yield from _offers(found)
    if "1d" in queries:
        yield ""
        yield "ratios:"
        yield "  - {name: stickiness, of: daily, to: monthly}"


def _offers(found: Findings) -> Iterator[str]:
    """Queries in comments. Each is valid as it stands, and together with the others."""

    def query(name: str, statistics: str, *keys: str, window: str = "1mo") -> Iterator[str]:
        users = [] if found.keeper else [f"expected_users: {found.sizes[window].users}"]
        yield f"  # - name: {_flow(name)}"
        for line in (f"window: {window}", *users, f"statistics: [{statistics}]", *keys):
            yield f"  #   {line}"

    if found.offers.amounts:
        yield ""
        yield "  # To add up an amount, uncomment its query. Set `cap` to the most that a user may"
        yield "  # count for in a month, and for cents add `scale: 0.01`. If events other than"
        yield "  # purchases have the field, add a `where`. No price is multiplied by a quantity."
    for name, paths, scale in found.offers.amounts:
        amount = f"field: {_paths(paths)}, cap: 100" + f", scale: {scale}" * bool(scale)
        yield from query(name, "distinct_users, amount", f"amount: {{{amount}}}")
    # Without a keeper, a week's entries would mostly be lost in the noise.
    window = "1w" if found.keeper and "1w" in found.queries else "1mo"
    if found.offers.lists:
        yield ""
        yield "  # To list a field's top values, uncomment its query. A private survey finds those"
        yield "  # that many users have, and they are published as they are."
    for name, path, form in found.offers.lists:
        top = f"field: {_flow(path)}, count: 10" + f", as: {form}" * bool(form)
        yield from query(name, "distinct_users", f"group_by: {{top: {{{top}}}}}", window=window)
    for path in (item.path for item in found.offers.lists if item.form == "path"):
        yield ""
        yield "  # To count page views, uncomment this. Each user counts up to `event_cap`."
        yield "  # If events other than views have the field, narrow the `where`."
        keys = f"event_cap: {_VIEWS_CAP[window]}", f"where: {{{_flow(path)}: {{exists: true}}}}"
        yield from query("views", "distinct_users, event_total", *keys, window=window)
    if event_name := found.offers.event_name:
        yield ""
        yield "  # To count each event's users, uncomment this. Replace A and B with names."
        groups = f"group_by: {{fields: {{{_flow(event_name)}: [A, B]}}}}"
        yield from query("by-event", "distinct_users", groups)
        yield ""
        if found.keeper:
            yield "  # This counts the users who did A, and those of them who also did B."
        else:
            yield "  # This counts each step on its own. A true `funnel` needs a keeper."
        steps = (
            f"    - {{name: {name}, where: {{{_flow(event_name)}: {event}}}}}"
            for name, event in [("started", "A"), ("finished", "B")]
        )
        kind = "funnel" if found.keeper else "steps"
        yield from query("conversion", "distinct_users", "group_by:", f"  {kind}:", *steps)


def _paths(paths: Sequence[str]) -> str:
    return _flow(paths[0]) if len(paths) == 1 else _list(paths)


def _list(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(_flow, texts))}]"


def _flow(text: str) -> str:
    """A text as YAML on one line, quoted where needed, so that it is safe in a comment too."""
    line = yaml.safe_dump(
        [text],
        default_flow_style=True,
        # Other scripts have line breaks of their own, and quotation marks that a config refuses.
        default_style=None if text.isascii() and text.isprintable() else '"',
        allow_unicode=text.isprintable(),
        width=sys.maxsize,
    )
    return line.strip()[1:-1]
