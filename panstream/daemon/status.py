"""What the daemon tells operators: traffic shape, health and published releases, nothing else."""

import logging
import math
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from panstream.clock import SYSTEM_CLOCK, Clock
from panstream.daemon.publish.latest import Latest
from panstream.planning.budget.spent import Spent
from panstream.windows.batch import Tally
from panstream.windows.completeness.records import WindowRecords, marked
from panstream.windows.partitions import Partition

log = logging.getLogger("panstream.daemon")

_REPEAT_SECONDS = 30
# The latest records are those since the oldest of so many marks, each so far from the last.
_MARKS, _MARK_SECONDS, _MARK_RECORDS = 4, 15, 25


@dataclass
class Ownership:
    """What only the owner of the state knows. It goes when the partitions do."""

    latest: Latest
    watermark_ms: int | None = None
    lag: dict[Partition, int] = field(default_factory=dict)
    # By query: the watermark at which its next release is due, or None without an open window.
    due_ms: dict[str, int | None] = field(default_factory=dict)
    # By query: the end of its last open window.
    open_until_ms: dict[str, int] = field(default_factory=dict)
    checkpointed_at: float | None = None
    unsent: int = 0
    backlog: dict[str, int] = field(default_factory=dict)
    spent: Spent | None = None
    # What `spent` was worked out from, so that it need not be again.
    spent_as_of: object = None
    # One for each shard that this process reads.
    records: list[WindowRecords] = field(default_factory=list)
    # When each window was marked as late, unless that was before this process had the state.
    marked_at: dict[tuple[str, int], float] = field(default_factory=dict)
    # Why the last checkpoint, and the last attempt to trim the source, failed if they did.
    checkpoint_error: str | None = None
    trim_error: str | None = None
    # Why it reads only some of the shards that it was assigned.
    withheld: str | None = None

    @property
    def late(self) -> dict[tuple[str, int], float]:
        """The share of late records by query and window start, where it is above 1%."""
        return marked(self.records)

    def overdue_seconds(self, now: float) -> dict[str, float]:
        return {
            query: 0 if due_ms is None else max(now - due_ms / 1000, 0)
            for query, due_ms in self.due_ms.items()
        }


@dataclass
class Sharded:
    """What a sharded worker knows: the shards that it reads, and whether it also merges."""

    held: tuple[int, ...] = ()
    # The releases, and for how long each shard has said nothing. Only the merger has these.
    merger: Ownership | None = None
    silence_seconds: dict[int, float] = field(default_factory=dict)
    # Whether another process had the merger's lock at the last try.
    merger_elsewhere: bool = False


@dataclass
class Sending:
    """A release that a sink has been handed and has not yet taken."""

    since: float
    error: str | None = None


@dataclass
class Refusal:
    reasons: list[str]
    at: float


@dataclass
class KeeperStatus:
    """How the owner's dealings with the keeper go."""

    # Whether the last contact was answered. None in a process that makes none.
    reached: bool | None = None
    reached_at: float | None = None
    error: str | None = None
    # From the last answer: its version, whether it shares this machine, and for how many open
    # windows it has no key.
    version: str | None = None
    same_machine: bool = False
    unknown: int = 0
    # Since when reading has waited for it.
    waiting_since: float | None = None
    failures: int = 0
    refusals: int = 0
    last_refusal: Refusal | None = None


@dataclass
class Status:
    clock: Clock = SYSTEM_CLOCK
    # Why the daemon is not ready, by role: it reads, consults a keeper, and may also merge.
    problems: dict[str, str | None] = field(default_factory=lambda: {"reader": "starting"})
    tally: Tally = field(default_factory=Tally)
    checkpoint_failures: int = 0
    skipped_windows: int = 0
    last_skip: Refusal | None = None
    trim_failures: int = 0
    survey_failures: int = 0
    # By query, until one of its surveys succeeds.
    failed_surveys: dict[str, Refusal] = field(default_factory=dict)
    # Has an entry for each configured sink.
    sink_failures: Counter[str] = field(default_factory=Counter)
    sending: dict[str, Sending] = field(default_factory=dict)
    # Of the last reload.
    refusal: Refusal | None = None
    loaded_at: float = field(init=False)
    ownership: Ownership | None = None
    # Kafka has given this process no partition. Otherwise one without `ownership` is in trouble.
    standing_by: bool = False
    sharded: Sharded | None = None
    has_keeper: bool = False
    keeper: KeeperStatus = field(default_factory=KeeperStatus)
    _marks: deque[Tally] = field(default_factory=lambda: deque([Tally()], _MARKS))
    _warned_at: float = -math.inf

    def __post_init__(self) -> None:
        self.loaded_at, self._marked_at = self.clock.now_seconds(), self.clock.monotonic()

    @property
    def publishing(self) -> Ownership | None:
        """The releases and sinks, in the one process that publishes, and None in any other."""
        return self.sharded.merger if self.sharded else self.ownership

    @property
    def problem(self) -> str | None:
        """Why the daemon is not ready, or None when it is."""
        return next(filter(None, self.problems.values()), None)

    def mark_tally(self) -> None:
        """Moves the start of the latest records. A quiet topic's last trouble stays in view."""
        waited = self.clock.monotonic() - self._marked_at >= _MARK_SECONDS
        if waited and self.tally.records - self._marks[-1].records >= _MARK_RECORDS:
            self._marks.append(Tally(self.tally.records, self.tally.rejected.copy()))
            self._marked_at = self.clock.monotonic()

    def forget_recent(self) -> None:
        """Leaves no latest records, as a standby must: no better ones would replace them."""
        self._marks = deque([Tally(self.tally.records, self.tally.rejected.copy())], _MARKS)

    def recent_tally(self) -> Tally:
        then, now = self._marks[0], self.tally
        return Tally(now.records - then.records, now.rejected - then.rejected)

    def set_problem(self, problem: str | None, role: str = "reader") -> None:
        """Records why a role is not ready, and logs that, but not on every retry."""
        stale = self.clock.monotonic() - self._warned_at > _REPEAT_SECONDS
        if problem and (problem != self.problems.get(role) or stale):
            log.warning("%s; retrying", problem)
            self._warned_at = self.clock.monotonic()
        self.problems = self.problems | {role: problem}

    def name_sinks(self, names: Iterable[str]) -> None:
        self.sink_failures = Counter({name: self.sink_failures[name] for name in names})
