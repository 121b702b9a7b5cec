"""Finds the windows in which no record fell, so that they are released like any other.

If only windows with a record were released, a release would show that somebody came. So every
window from the first record read to the last gets one. A *silence* is a run of such empty windows.
One that is very long is left out, because a single stray time could otherwise bring years of them.
"""

from collections.abc import Iterable
from typing import NamedTuple

from panstream.clock import NEVER_MS, UNIT_MS
from panstream.config.calendar import slide_number, stretch_from, window_end_ms
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.windows.completeness.gaps import Gap

# A silence of up to this many windows is released, however long they are.
_FEW_WINDOWS = 12
# A longer one must stay within both of these.
_MOST_WINDOWS, _LONGEST_MS = 1000, 100 * UNIT_MS["d"]


class Silence(NamedTuple):
    """The stretch of its first window, and the time until which it lasts."""

    query: QueryConfig
    first: Span
    until_ms: int

    @classmethod
    def within(cls, query: QueryConfig, from_ms: int, until_ms: int) -> "Silence | None":
        """None if no window of the query lies in this time."""
        stretch = stretch_from(query, from_ms) if from_ms < until_ms else None
        if stretch is None or stretch.start_ms >= until_ms:
            return None
        return cls(query, Span(max(stretch.start_ms, from_ms), stretch.end_ms), until_ms)

    @property
    def end_ms(self) -> int:
        """Of its first window."""
        return window_end_ms(self.query, self.first)

    @property
    def closes_ms(self) -> int:
        return self.end_ms + self.query.grace_ms

    def released_from_ms(self, gaps: Iterable[Gap], watermark_ms: int) -> int:
        """Where the first window that may be released begins. The others are passed over."""
        query, start_ms, deleted_ms = self.query, self.first.start_ms, NEVER_MS
        for gap in gaps:
            if (gap.flag, gap.query) == ("partial", query.name) and gap.covers(start_ms):
                # The query was not counting then, so these windows are not known to be empty.
                last = stretch_from(query, gap.until_ms - 1)
                return last.end_ms if last else self.first.end_ms
            if start_ms < gap.until_ms:
                # Records that retention deleted are no strays, and their windows show the loss.
                earliest_ms = gap.until_ms - _MOST_WINDOWS * self.first.longest_ms
                deleted_ms = min(deleted_ms, max(gap.deleted_from_ms, earliest_ms))
        if self._is_short() or deleted_ms < self.first.end_ms:
            return start_ms
        # What the watermark has not reached may yet be cut short by a record.
        return max(min(self.until_ms, watermark_ms, deleted_ms), self.first.end_ms)

    def _is_short(self) -> bool:
        query, start_ms = self.query, self.first.start_ms
        windows = slide_number(query, self.until_ms) - slide_number(query, start_ms)
        is_brief = self.until_ms - start_ms <= _LONGEST_MS
        return windows <= (_MOST_WINDOWS if is_brief else _FEW_WINDOWS)
