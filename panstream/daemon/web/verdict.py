"""Whether the daemon is doing its job, in a word or two and with the reasons."""

from collections.abc import Iterator

from panstream.daemon.status import Status
from panstream.daemon.web.keeper_words import is_waiting, keeper_worries, waiting_in_words
from panstream.input.advice import ADVICE
from panstream.report import words
from panstream.report.health import Verdict
from panstream.report.words import moment
from panstream.windows.batch import Reason

# As in deploy/alerts.yml.
_WORRYING_REJECTED, _OVERDUE_SECONDS = 0.05, 900
_FAILING_REJECTED = 0.5
_STUCK_SECONDS = 20
_SKIP_WARNING_SECONDS = 86_400
_MOST_NAMES = 5


def verdict(status: Status) -> Verdict:
    failures, worries = [*_failures(status)], [*_worries(status)]
    if failures:
        return Verdict("Not ready" if status.problem else "Failing", "failing", failures + worries)
    if worries:
        return Verdict("Needs attention", "warning", worries)
    return Verdict("Reading" if status.ownership else "Standing by", "good")


def late_windows(status: Status) -> dict[tuple[str, int], float]:
    """The windows, by query and start, whose figures are too low for want of late records."""
    return status.ownership.late if status.ownership else {}


def sink_trouble(status: Status, name: str) -> str | None:
    if (sending := status.sending.get(name)) is None:
        return None
    seconds = status.clock.now_seconds() - sending.since
    if not sending.error and seconds < _STUCK_SECONDS:
        return None
    return f"has taken nothing for {words.duration(1000 * seconds)}: {sending.error or 'no answer'}"


def _failures(status: Status) -> Iterator[str]:
    if problem := next((v for role, v in status.problems.items() if v and role != "keeper"), None):
        yield f"It is not reading: {problem}."
    if problem := status.problems.get("keeper"):
        yield waiting_in_words(status.keeper, problem, status.clock.now_seconds())
    if not (status.problem or status.ownership or status.standing_by):
        yield "It is not reading: it has given up its partitions, and is asking Kafka for them."
    if rejected := _rejected(status, _FAILING_REJECTED):
        yield rejected
    for name in status.sending:
        if trouble := sink_trouble(status, name):
            yield f"The sink {name} {trouble}."


def _worries(status: Status) -> Iterator[str]:
    if not _rejected(status, _FAILING_REJECTED) and (text := _rejected(status, _WORRYING_REJECTED)):
        yield text
    if refusal := status.refusal:
        reasons = "; ".join(refusal.reasons[:_MOST_NAMES])
        yield f"A reload was refused at {moment(refusal.at)}, so the old config stays: {reasons}."
    now = status.clock.now_seconds()
    if (skip := status.last_skip) and now - skip.at < _SKIP_WARNING_SECONDS:
        skipped = words.counted(status.skipped_windows, "window")
        yield f"The budget has refused {skipped}, the last at {moment(skip.at)}: {skip.reasons[0]}."
    yield from keeper_worries(status.keeper, now)
    if not (ownership := status.ownership):
        return
    overdue = {
        name: s for name, s in ownership.overdue_seconds(now).items() if s > _OVERDUE_SECONDS
    }
    if overdue:
        waiting = sum(ownership.lag.values())
        cause = "some partition has had no newer record; see kafka.idle_after"
        cause = f"{words.counted(waiting, 'record')} must be read first" if waiting else cause
        cause = "it is waiting for the keeper" if is_waiting(status.keeper, now) else cause
        length = words.duration(1000 * max(overdue.values()))
        yield f"The next release of {_some([*overdue])} is up to {length} overdue: {cause}."
    if late := late_windows(status):
        names = _some([*dict.fromkeys(query for query, _ in late)])
        yield (
            f"Up to {max(late.values()):.0%} of the records came too late for "
            f"{words.counted(len(late), 'window')} of {names}; a longer grace would count them."
        )


def _rejected(status: Status, least_share: float) -> str | None:
    """Explains a large share of rejections. Tombstones, normal in a compacted topic, are none."""
    tally = status.recent_tally()
    counts = [pair for pair in tally.rejected.most_common() if pair[0] != Reason.TOMBSTONE]
    rejected = sum(count for _, count in counts)
    if rejected <= least_share * tally.records:
        return None
    reason = counts[0][0]
    return (
        f"{words.percent(rejected / tally.records)} of the latest records were rejected, "
        f"most of them as {reason.label}: {ADVICE[reason]}."
    )


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if names[_MOST_NAMES:] else ""
    return ", ".join(names[:_MOST_NAMES]) + more
