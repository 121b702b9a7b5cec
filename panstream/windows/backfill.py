"""Decides which windows of a backfill are released, and charges the daemon's ledger for those."""

from panstream.clock import DAWN_MS, NEVER_MS
from panstream.config.calendar import span_from
from panstream.core.ledger import RefusedError
from panstream.core.plan import Measurement, Plan
from panstream.windows.engine import Engine
from panstream.windows.stream import Stream


def measure_history(
    history: Engine, daemon: Stream, now_ms: int
) -> tuple[list[Measurement], list[tuple[Plan, str]]]:
    """The measurements, and the windows that are left out, each with the reason."""
    ledger, measurements, left_out = daemon.engine.ledger, [], []
    firsts = {name: _first_ms(daemon, name) for name in history.queries}
    for window in history.take_all(now_ms):
        plan, reason = window.plan, None
        if plan.next_ms > firsts[plan.query]:
            reason = "they are the daemon's"
        elif plan.end_ms > now_ms:
            reason = "they have not ended"
        elif history.flags(window):
            reason = "the files cover only a part of them"
        else:
            try:
                ledger.reserve(plan)
                measurements += window.close(plan.end_ms, (), ledger)
            except RefusedError:
                reason = "the budget has no room for them"
        if reason:
            left_out.append((plan, reason))
        window.wipe()
    return measurements, left_out


def _first_ms(daemon: Stream, name: str) -> int:
    """Where the query's windows begin that the daemon has open, or may yet open."""
    starts = [item.plan.start_ms for item in daemon.engine.windows if item.plan.query == name]
    query = daemon.engine.queries[name]
    if daemon.watermark_ms > DAWN_MS and (
        span := span_from(query, daemon.watermark_ms - query.grace_ms)
    ):
        starts.append(span.start_ms)
    return min(starts, default=NEVER_MS)
