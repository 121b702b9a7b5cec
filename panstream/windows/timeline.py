"""One query's windows in order of time, and the one way to find the window of an instant.

Each window has a *stretch*, from its start to the next window's. The stretches of one query name
never overlap, even when its definition changes. Only a rolling window outlasts its own.

If only windows with a record were released, a release would show that somebody came. So every
window from the first record read to the last gets one. A *silence* is a run of such empty windows.
One that is very long is left out, because a single stray time could otherwise bring years of them.
"""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS
from panstream.config.calendar import (
    rolling_end_ms,
    slide_number,
    stretch_from,
    window_closes_ms,
    window_end_ms,
)
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.window import ArcsHeldError
from panstream.planning.budget import refusals
from panstream.windows.completeness.coverage import Coverage, Gap
from panstream.windows.lists.surveyor import AwaitsSurveyError
from panstream.windows.opening import LeftOutError, Opener
from panstream.windows.states import WINDOW_TRANSITIONS, WindowEvent, WindowState
from panstream.windows.window import OpenWindow

# A silence of up to this many windows is released, however long they are.
_FEW_WINDOWS = 12
# A longer one must stay within both of these.
_MOST_WINDOWS, _LONGEST_MS = 1000, 100 * UNIT_MS["d"]
# Strays can name any number of windows whose turn has not come. Only so many are remembered.
_MOST_UNOPENED = 1000


class Silence(NamedTuple):
    """A run of windows with no record: the stretch of the first, and when the run ends."""

    query: QueryConfig
    first: Span
    until_ms: int

    @classmethod
    def within(cls, query: QueryConfig, from_ms: int, until_ms: int) -> "Silence | None":
        stretch = stretch_from(query, from_ms) if from_ms < until_ms else None
        if stretch is None or stretch.start_ms >= until_ms:
            return None
        return cls(query, Span(max(stretch.start_ms, from_ms), stretch.end_ms), until_ms)

    @property
    def end_ms(self) -> int:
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


class WindowAt(NamedTuple):
    """A stretch, and the state of its window. One that lies after the instant asked for is new."""

    state: WindowState
    stretch: Span
    window: OpenWindow | None = None


class _Unopened(NamedTuple):
    state: WindowState
    closes_ms: int


class Timeline:
    """The windows of one query name. `query` is None once the config has dropped it."""

    def __init__(
        self, name: str, query: QueryConfig | None, opener: Opener, coverage: Coverage
    ) -> None:
        self.name, self.query = name, query
        self._opener, self._coverage = opener, coverage
        self.windows: list[OpenWindow] = []
        # The length of the longest rolling window that it has had, or 0.
        self.rolling_ms = 0
        # The windows that were asked for and did not open, by their start.
        self._unopened: dict[int, _Unopened] = {}
        # Up to here, windows have been closed or passed over.
        self._passed_ms = MIN_MS

    def find(self, instant_ms: int, watermark_ms: int) -> WindowAt | None:
        """The stretch that holds this instant or comes next, with its window opened if possible."""
        at = bisect.bisect_right(self.windows, instant_ms, key=lambda item: item.plan.next_ms)
        earlier_ms = self.windows[at - 1].plan.next_ms if at else MIN_MS
        later_ms = self.windows[at].plan.start_ms if at < len(self.windows) else NEVER_MS
        if later_ms <= instant_ms:
            window = self.windows[at]
            return WindowAt(WindowState.OPEN, Span(later_ms, window.plan.next_ms), window)
        return self._find_unopened(instant_ms, Span(earlier_ms, later_ms), watermark_ms)

    def insert(self, window: OpenWindow) -> None:
        """Adds a window, whether it is new or restored."""
        plan = window.plan
        at = bisect.bisect(self.windows, plan.start_ms, key=lambda item: item.plan.start_ms)
        self.windows.insert(at, window)
        self._opener.note_open(window)
        self._coverage.extend(plan.start_ms)
        if plan.next_ms < plan.end_ms:
            self.rolling_ms = max(self.rolling_ms, plan.end_ms - plan.start_ms)
        if self.rolling_ms:
            for earlier, later in itertools.pairwise(self.windows[max(at - 1, 0) :]):
                later.waits_until_ms = max(earlier.plan.end_ms, earlier.waits_until_ms)

    def take_through(self, last: OpenWindow) -> Iterator[OpenWindow]:
        """Removes a window, after all earlier ones, since the ledger moves forward only."""
        while self.windows and self.windows[0].plan.start_ms <= last.plan.start_ms:
            window = self.windows.pop(0)
            self._opener.note_closed(window.plan)
            self._passed_ms = window.plan.next_ms
            yield window

    def note_arcs_freed(self) -> None:
        for start_ms, item in self._unopened.items():
            if item.state is WindowState.BLOCKED:
                self._note(start_ms, item.closes_ms, WindowEvent.ARCS_FREED)

    def expire(self, watermark_ms: int) -> None:
        """Forgets the unopened windows whose grace has ended, and reports those that waited."""
        for start_ms, item in list(self._unopened.items()):
            if item.closes_ms <= watermark_ms:
                state = self._note(start_ms, item.closes_ms, WindowEvent.GRACE_ENDED)
                if state is WindowState.SKIPPED:
                    self._opener.notify(refusals.never_freed(self.name, start_ms), skipped=True)
                del self._unopened[start_ms]

    def silence(self) -> Silence | None:
        """The empty windows that come before all of its open ones."""
        from_ms = self._passed_ms
        if self._opener.in_order:
            from_ms = max(from_ms, self._opener.ledger.released_through_ms(self.name))
        if not self.query or (self.windows and self.windows[0].plan.start_ms <= from_ms):
            return None
        read = self._read_span(from_ms)
        until_ms = self.windows[0].plan.start_ms if self.windows else read.end_ms
        return Silence.within(self.query, max(from_ms, read.start_ms), until_ms)

    def open_empty(self, silence: Silence, watermark_ms: int) -> OpenWindow | None:
        """The silence's first window, with cells that are all noise, unless it is passed over."""
        start_ms, coverage = silence.first.start_ms, self._coverage
        self._passed_ms = silence.released_from_ms(coverage.gaps, watermark_ms)
        if self._passed_ms > start_ms:
            return None
        if coverage.lies_between_files_and_topic(Span(start_ms, silence.end_ms)):
            self._passed_ms = silence.first.end_ms
            return None
        with self._opener.without_events():
            found = self.find(start_ms, start_ms)
        assert found
        self._passed_ms, start_ms = found.stretch.end_ms, found.stretch.start_ms
        if found.window is None or found.window not in self.windows:
            return None
        if coverage.records.had_late(self.name, start_ms):
            coverage.note_partial(self.name, start_ms)
        found.window.empty = True
        return found.window

    def _read_span(self, passed_ms: int) -> Span:
        """The time whose windows are released even if empty. Deleted records count as read."""
        coverage = self._coverage
        # Where it is not known when reading began, it has gone on since the last release.
        known_ms = next((ms for ms in (coverage.earliest_ms, passed_ms) if ms > MIN_MS), NEVER_MS)
        first_ms = min([known_ms, *(gap.deleted_from_ms for gap in coverage.gaps)])
        return Span(first_ms, coverage.latest_ms + 1)

    def _taken_through_ms(self, stretch: Span) -> int:
        ledger = self._opener.ledger
        history = ledger.queries.get(self.name)
        if not self._opener.in_order and history and history.is_unused(*stretch):
            return MIN_MS
        return ledger.released_through_ms(self.name)

    def _find_unopened(self, instant_ms: int, room: Span, watermark_ms: int) -> WindowAt | None:
        """Does the work of `find` in `room`, the time between the open windows on either side."""
        query, opener = self.query, self._opener
        span = stretch_from(query, instant_ms) if query else None
        if query is None or span is None or instant_ms < span.start_ms:
            at_ms = min(room.end_ms, span.start_ms if span else NEVER_MS)
            return WindowAt(WindowState.NEW, Span(at_ms, at_ms + 1)) if at_ms < NEVER_MS else None
        end_ms, taken_ms = min(room.end_ms, span.end_ms), self._taken_through_ms(span)
        if instant_ms < taken_ms:
            return WindowAt(WindowState.CLOSED, Span(span.start_ms, min(end_ms, taken_ms)))
        stretch = Span(max(span.start_ms, taken_ms, room.start_ms), end_ms)
        if (closes_ms := window_closes_ms(query, stretch)) <= watermark_ms:
            return WindowAt(WindowState.CLOSED, stretch)
        return self._open(stretch, closes_ms, watermark_ms, lambda: opener.open(query, stretch))

    def _open(
        self,
        stretch: Span,
        closes_ms: int,
        watermark_ms: int,
        attempt: Callable[[], OpenWindow | None],
    ) -> WindowAt:
        start_ms, opener, before = stretch.start_ms, self._opener, self._state(stretch.start_ms)
        if before in (WindowState.BLOCKED, WindowState.SKIPPED):
            return WindowAt(before, stretch)
        if self.query and opener.is_early(self.query, stretch, watermark_ms):
            return self._turn_away(stretch, closes_ms)
        try:
            window = attempt()
        except AwaitsSurveyError:
            return WindowAt(WindowState.NEW, stretch)
        except (ArcsHeldError, refusals.HeldError) as error:
            is_held = isinstance(error, refusals.HeldError)
            if not is_held and (start_ms > watermark_ms or watermark_ms == MIN_MS):
                return self._turn_away(stretch, closes_ms)
            if is_held and before is not WindowState.RETRYING:
                opener.notify(error, skipped=False)
            return self._refuse(stretch, closes_ms, WindowEvent.FOUND_ARCS_HELD)
        except refusals.SkippedError as error:
            opener.notify(error, skipped=True)
            return self._refuse(stretch, closes_ms, WindowEvent.REFUSED)
        except LeftOutError:
            return self._refuse(stretch, closes_ms, WindowEvent.REFUSED)
        if window and window.is_started:
            self._note(start_ms, closes_ms, WindowEvent.OPENED)
            del self._unopened[start_ms]
            self.insert(window)
            window.skip_to(window.interim_at(watermark_ms))
            if self.query and not self._is_whole(self.query, window):
                self._coverage.note_partial(self.name, start_ms)
        return WindowAt(WindowState.OPEN, stretch, window)

    def _is_whole(self, query: QueryConfig, window: OpenWindow) -> bool:
        """Whether no window of another definition has taken any of its time, or its events."""
        plan = window.plan
        later = (item.plan for item in self.windows if item.plan.start_ms >= plan.start_ms)
        return all(
            stretch_from(query, item.start_ms) == (item.start_ms, item.next_ms)
            and rolling_end_ms(query, item.start_ms) == item.end_ms
            for item in itertools.takewhile(lambda item: item.start_ms < plan.end_ms, later)
        )

    def _turn_away(self, stretch: Span, closes_ms: int) -> WindowAt:
        if len(self._unopened) < _MOST_UNOPENED:
            self._note(stretch.start_ms, closes_ms, WindowEvent.CAME_EARLY)
        return WindowAt(WindowState.EARLY, stretch)

    def is_remembered(self, start_ms: int) -> bool:
        return start_ms in self._unopened

    def _refuse(self, stretch: Span, closes_ms: int, event: WindowEvent) -> WindowAt:
        self._coverage.note_gap(Gap("partial", stretch.end_ms, self.name, stretch.start_ms))
        return WindowAt(self._note(stretch.start_ms, closes_ms, event), stretch)

    def _state(self, start_ms: int) -> WindowState:
        return self._unopened[start_ms].state if start_ms in self._unopened else WindowState.NEW

    def _note(self, start_ms: int, closes_ms: int, event: WindowEvent) -> WindowState:
        state = WINDOW_TRANSITIONS[self._state(start_ms)][event]
        self._unopened[start_ms] = _Unopened(state, closes_ms)
        return state
