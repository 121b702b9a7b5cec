"""The clock, and conversions of instants, which are whole milliseconds since 1970 UTC."""

import time
from datetime import UTC, datetime, timedelta

from panstream.core.names import MIN_MS as MIN_MS
from panstream.core.names import NEVER_MS as NEVER_MS

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Clock:
    """Tells the daemon the time. Its sleeps go by the event loop, so a test passes in both."""

    def now_ms(self) -> int:
        return now_ms()

    def now_seconds(self) -> float:
        return self.now_ms() / 1000

    def monotonic(self) -> float:
        return time.monotonic()


SYSTEM_CLOCK = Clock()


def to_ms(moment: datetime) -> int:
    return (moment - EPOCH) // MILLISECOND


def to_datetime(instant_ms: int) -> datetime:
    return EPOCH + instant_ms * MILLISECOND


def to_text(instant_ms: int) -> str:
    precision = "milliseconds" if instant_ms % 1000 else "seconds"
    return to_datetime(instant_ms).isoformat(timespec=precision).replace("+00:00", "Z")
