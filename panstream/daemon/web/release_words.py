"""What is wrong with the releases: they are overdue, or they miss records. Any process can tell."""

from collections.abc import Iterator

from panstream.clock import UNIT_MS
from panstream.config.calendar import stretch_from, window_end_ms
from panstream.config.model import DaemonConfig
from panstream.config.query import QueryConfig
from panstream.daemon.publish.notes import Marks, Notes, worst_marks
from panstream.daemon.status import Status
from panstream.daemon.web.keeper_words import is_waiting
from panstream.daemon.web.shared import Shared
from panstream.report import words
from panstream.report.days import instant_ms

# As in deploy/alerts.yml.
_OVERDUE_MS, _NEWLY_MARKED_SECONDS = 15 * UNIT_MS["m"], 86_400
_RECENT_MS = UNIT_MS["w"]
_MOST_NAMES = 5


def late_windows(status: Status, notes: Notes) -> Marks:
    """The windows, by query and start, whose figures are too low for want of late records."""
    return worst_marks(notes.late, status.ownership.late if status.ownership else {})


def due_ms(query: str, status: Status, notes: Notes) -> int | None:
    """When the query's next release is due, if a window of it is known to be open."""
    own = status.ownership.due_ms.get(query) if status.ownership else None
    if status.ownership and not status.sharded:
        return own
    return min((at for at in (own, notes.due_ms.get(query)) if at is not None), default=None)


def release_worries(config: DaemonConfig, status: Status, shared: Shared) -> Iterator[str]:
    now_ms, queries = status.clock.now_ms(), {query.name: query for query in config.queries}
    overdue = {
        name: now_ms - at_ms
        for name in queries
        if (at_ms := due_ms(name, status, shared.notes)) is not None
        if now_ms - at_ms > _OVERDUE_MS
    }
    if overdue:
        length, cause = words.duration(max(overdue.values())), _cause(status, [*overdue])
        yield f"The next release of {some([*overdue])} is up to {length} overdue: {cause}."
    late = {
        (name, start_ms): share
        for (name, start_ms), share in late_windows(status, shared.notes).items()
        if name in queries and _is_news(queries[name], start_ms, status, shared)
    }
    if late:
        names = some([*dict.fromkeys(query for query, _ in late)])
        yield (
            f"Up to {max(late.values()):.0%} of the records came too late for "
            f"{words.counted(len(late), 'window')} of {names}; a longer grace would count them."
        )
    last = {name: shared.last[name].release for name in queries if name in shared.last}
    if lost := [name for name, release in last.items() if "data_loss" in release.flags]:
        yield f"The last release of {some(lost)} is flagged data_loss, so it misses records."


def some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if names[_MOST_NAMES:] else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _cause(status: Status, overdue: list[str]) -> str:
    ownership, now = status.ownership, status.clock.now_seconds()
    if not ownership and status.standing_by and not status.problem:
        return "see the health of the process that reads"
    if not ownership or ownership.checkpoint_error:
        return "this process is not reading"
    if is_waiting(status.keeper, now):
        return "it is waiting for the keeper"
    own_seconds = ownership.overdue_seconds(now)
    if all(1000 * own_seconds.get(name, 0) <= _OVERDUE_MS for name in overdue):
        return "it waits for the merger, or for a shard that this worker does not read"
    if waiting := sum(ownership.lag.values()):
        return f"{words.counted(waiting, 'record')} must be read first"
    return "some partition has had no newer record; see kafka.idle_after"


def _is_news(query: QueryConfig, start_ms: int, status: Status, shared: Shared) -> bool:
    """Whether a late window is recent, or was marked lately. The numbers keep every mark."""
    marked_at = status.ownership.marked_at.get((query.name, start_ms)) if status.ownership else None
    if marked_at and status.clock.now_seconds() - marked_at < _NEWLY_MARKED_SECONDS:
        return True
    last, stretch = shared.last.get(query.name), stretch_from(query, start_ms)
    if not (last and last.release.as_of and stretch):
        return True
    return instant_ms(last.release.as_of) - window_end_ms(query, stretch) < _RECENT_MS
