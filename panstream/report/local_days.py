"""A release's times are UTC, but a day that runs from midnight in Paris should bear its date."""

from collections.abc import Iterable
from zoneinfo import ZoneInfo

from panstream.clock import MILLISECOND, UNIT_MS, to_datetime
from panstream.config.values import Span

_DAY_MS, _HOUR_MS = UNIT_MS["d"], UNIT_MS["h"]
# An hour of UTC is midnight on both sides of the date line. Hawaii and New Zealand get theirs.
_MOST_OFFSET_MS = 13 * _HOUR_MS + 45 * UNIT_MS["m"]


def midnights(spans: Iterable[Span], zone: str | None) -> tuple[str, dict[int, int]]:
    """The name of a zone in which these are whole days, and its offset at each start and end.

    Without a `zone` that fits, the windows themselves show the offset. If they are not whole days
    anywhere, there are no offsets.
    """
    spans = list(spans)
    edges = {instant_ms for span in spans for instant_ms in span}
    if zone:
        offsets = {instant_ms: offset_ms(zone, instant_ms) for instant_ms in edges}
        if all((instant_ms + offset) % _DAY_MS == 0 for instant_ms, offset in offsets.items()):
            return zone, offsets
    offsets = {at: _MOST_OFFSET_MS - (at + _MOST_OFFSET_MS) % _DAY_MS for at in edges}
    seen = sorted(set(offsets.values()))
    whole = all(end_ms - start_ms >= _DAY_MS - _HOUR_MS for start_ms, end_ms in spans)
    usual = all(offset % (15 * UNIT_MS["m"]) == 0 for offset in seen)
    if any(seen) and whole and usual and seen[-1] - seen[0] <= _HOUR_MS:
        return " or ".join(map(_name, seen)), offsets
    return "UTC", {}


def offset_ms(zone: str, instant_ms: int) -> int:
    offset = to_datetime(instant_ms).astimezone(ZoneInfo(zone)).utcoffset()
    return offset // MILLISECOND if offset else 0


def _name(offset: int) -> str:
    hours, minutes = divmod(abs(offset) // UNIT_MS["m"], 60)
    return f"UTC{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"
