"""The facts of the health view."""

from collections.abc import Iterator

from panstream.config.calendar import oldest_open
from panstream.config.model import DaemonConfig
from panstream.config.query import QueryConfig
from panstream.daemon.status import Ownership, Sharded, Status
from panstream.daemon.web.keeper_words import keeper_facts
from panstream.daemon.web.release_words import due_ms
from panstream.daemon.web.shared import Shared
from panstream.daemon.web.verdict import sink_trouble, verdict
from panstream.report import words
from panstream.report.days import local_window
from panstream.report.health import Health, Line

_UP_TO_DATE_MS = 60_000


def health(config: DaemonConfig, status: Status, shared: Shared) -> Health:
    now = status.clock.now_ms()
    queries = [
        Line(query.name, [*_last(query, shared, now), _next(query, status, shared, now)])
        for query in config.queries
    ]
    sinks = [Line(name, [_sink(name, status)]) for name in status.sink_failures]
    keeper = keeper_facts(config.keeper, status.keeper, now / 1000) if config.keeper else {}
    judged, facts = verdict(config, status, shared), dict(_facts(status, now))
    return Health(judged, facts, queries, sinks, shared.spending, now, keeper)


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
        return "another worker" if sharded.merger_elsewhere else "none that this worker knows of"
    silences = [(seconds, shard) for shard, seconds in sharded.silence_seconds.items()]
    if not silences:
        return "this worker"
    seconds, shard = max(silences)
    return f"this worker; shard {shard} is the quietest, at {seconds:,.0f} s"


def _last(query: QueryConfig, shared: Shared, now: int) -> tuple[str, str]:
    """When the last release was made, and which window it covered."""
    if not (last := shared.last.get(query.name)):
        return "not known" if shared.read_error else "none yet", ""
    release, made_ms = last
    local = local_window(release.window, release.as_of, query.timezone)
    covered = words.window(local.span)
    if not release.final:
        covered += f", as of {words.instant(local.as_of_ms)}"
    if local.zone != "UTC":
        covered += f" ({local.zone})"
    return "time not recorded" if made_ms is None else _when(made_ms, now), covered


def _next(query: QueryConfig, status: Status, shared: Shared, now: int) -> str:
    """When the next release is due. Where no window is known to be open, the calendar tells."""
    if (at_ms := due_ms(query.name, status, shared.notes)) is not None:
        return _when(at_ms, now, past="overdue")
    if not (span := oldest_open(query, now)):
        return "none: its window is over"
    at_ms = span.end_ms + query.grace_ms
    if step_ms := query.publish_every_ms:
        steps = max((now - span.start_ms) // step_ms, 0) + 1
        if (interim_ms := span.start_ms + steps * step_ms) < span.end_ms:
            at_ms = interim_ms
    return _when(at_ms, now) + (", if a record comes" if status.ownership else ", by the calendar")


def _when(instant_ms: int, now: int, past: str = "ago") -> str:
    length = words.duration(abs(instant_ms - now))
    distance = f"in {length}" if instant_ms > now else f"{length} {past}"
    return f"{words.instant(instant_ms - instant_ms % 1000)} ({distance})"


def _sink(name: str, status: Status) -> str:
    if not status.publishing:
        return f"not in use: {_why_not_publishing(status)}"
    waiting = words.counted(backlog := status.publishing.backlog.get(name, 0), "release")
    if trouble := sink_trouble(status, name):
        return f"{trouble}; {waiting} waiting"
    return f"{waiting} waiting" if backlog else "nothing waiting"


def _why_not_publishing(status: Status) -> str:
    if sharded := status.sharded:
        elsewhere = sharded.merger_elsewhere
        return "another worker is the merger" if elsewhere else "this worker is not merging"
    if status.standing_by and not status.problem:
        return "this process stands by"
    return "this process is not reading"
