"""The facts of the health view."""

from collections.abc import Iterator

from panstream.config.calendar import oldest_open
from panstream.config.model import DaemonConfig
from panstream.config.query import QueryConfig
from panstream.daemon.status import Ownership, Sharded, Status
from panstream.daemon.web.keeper_words import keeper_facts
from panstream.daemon.web.verdict import sink_trouble, verdict
from panstream.planning.budget.spent import Spent
from panstream.report import words
from panstream.report.health import Health, Line

_UP_TO_DATE_MS = 60_000


def health(
    config: DaemonConfig, status: Status, released_ms: dict[str, int], spending: Spent | str
) -> Health:
    """Gathers the facts. `released_ms` has the `as_of` of each query's newest release."""
    now = status.clock.now_ms()
    queries = [
        Line(query.name, [_when(released_ms.get(query.name), now), _next(query, status, now)])
        for query in config.queries
    ]
    sinks = [Line(name, [_sink(name, status)]) for name in status.sink_failures]
    keeper = keeper_facts(config.keeper, status.keeper, now / 1000) if config.keeper else {}
    facts = dict(_facts(status, now))
    return Health(verdict(status), facts, queries, sinks, spending, now, keeper)


def _facts(status: Status, now: int) -> Iterator[tuple[str, str]]:
    rejected = status.tally.rejected.most_common()
    if ownership := status.ownership:
        yield "Time behind", _behind(ownership, now)
    yield "Records read", f"{status.tally.records:,}"
    yield "Rejected", ", ".join(f"{count:,} {why.label}" for why, count in rejected) or "none"
    if ownership:
        saved_at = ownership.checkpointed_at
        ago = saved_at and f"{words.duration(now - 1000 * saved_at)} ago"
        yield "Last checkpoint", ago or "none yet"
    if status.sharded:
        yield "Shards", ", ".join(map(str, status.sharded.held)) or "none"
        yield "Merger", _merger(status.sharded)
    yield "Config loaded", words.moment(status.loaded_at)


def _behind(ownership: Ownership, now: int) -> str:
    waiting, reached_ms = sum(ownership.lag.values()), ownership.watermark_ms
    records = f"{words.counted(waiting, 'record')} waiting"
    if reached_ms is None:
        return f"not known yet, with {records}" if waiting else "nothing to read"
    if now - reached_ms < _UP_TO_DATE_MS:
        return "up to date"
    return f"{words.duration(now - reached_ms)}, with {records}"


def _merger(sharded: Sharded) -> str:
    if not sharded.merger:
        return "another worker"
    silences = [(seconds, shard) for shard, seconds in sharded.silence_seconds.items()]
    seconds, shard = max(silences, default=(0, 0))
    return f"this worker; shard {shard} is the quietest, at {seconds:,.0f} s"


def _next(query: QueryConfig, status: Status, now: int) -> str:
    """When the next release is due. Before a record has opened a window, the calendar tells."""
    if due_ms := status.ownership and status.ownership.due_ms.get(query.name):
        return _when(due_ms, now, past="overdue")
    if not (span := oldest_open(query, now)):
        return "none: its window is over"
    due_ms = span.end_ms + query.grace_ms
    if step_ms := query.publish_every_ms:
        steps = max((now - span.start_ms) // step_ms, 0) + 1
        if (interim_ms := span.start_ms + steps * step_ms) < span.end_ms:
            due_ms = interim_ms
    return _when(due_ms, now) + (", if a record comes" if status.ownership else "")


def _when(instant_ms: int | None, now: int, past: str = "ago") -> str:
    if instant_ms is None:
        return "none yet"
    length = words.duration(abs(instant_ms - now))
    distance = f"in {length}" if instant_ms > now else f"{length} {past}"
    return f"{words.instant(instant_ms - instant_ms % 1000)} ({distance})"


def _sink(name: str, status: Status) -> str:
    if not status.publishing:
        return "not in use: this process is not the one that publishes"
    waiting = words.counted(backlog := status.publishing.backlog.get(name, 0), "release")
    if trouble := sink_trouble(status, name):
        return f"{trouble}; {waiting} waiting"
    return f"{waiting} waiting" if backlog else "nothing waiting"
