"""Releases of a query with `unit: event`, with chosen numbers."""

from panstream.clock import to_text
from tests.report.samples import estimate, release
from tests.support.core import DAY, HOUR, MARCH

PRIVACY = {"epsilon": 0.75, "state": 0.5, "released": 0.25, "intrusions": 0, "unit": "event"}


def event_release(step, noisy_count, rates=(0.5, 0.25), **fields):
    """Steps are hours."""
    start_ms = MARCH + step * HOUR
    events = {
        "step": {"start": to_text(start_ms), "end": to_text(start_ms + HOUR)},
        "count": estimate(max(noisy_count, 0)),
        "total": estimate(100),
        "noisy_count": noisy_count,
        "noise_rates": list(rates),
    }
    fields = {"query": "clicks", "privacy": PRIVACY, "events": events} | fields
    return release(0, None, hour=step + 1, length_ms=400 * DAY, **fields)
