"""Finds where a field that is read as a number or a time does not hold one."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

from panstream.clock import UNIT_MS, to_datetime
from panstream.core.plan import Filter
from panstream.input.checking.check import Finding, Severity, Usable, absent
from panstream.windows.batch import Mask, TimeField


class ReadingCheck:
    """Checks that the records which pass a filter have a readable value at one of some paths."""

    noun: str

    def __init__(self, paths: tuple[str, ...], where: Filter) -> None:
        self._paths, self._where = paths, where
        self._name = " or ".join(map(repr, paths))
        self._is_present = self._is_read = False
        # The same, and whether some value is unreadable, among the records that pass the filter.
        self._any_pass = self._passing_read = self._passing_unread = False

    def note(self, rows: Usable) -> None:
        passing = rows.matcher.passing(self._where)
        read = self._read(rows, passing)
        self._is_read |= bool(read.any())
        self._any_pass |= bool(passing.any())
        self._passing_read |= bool((read & passing).any())
        self._is_present = self._is_present or self._is_read or bool(self._texts(rows, ~read))
        if unread := self._unread(rows, passing, read):
            self._passing_unread = True
            self._note_unread(unread)

    def findings(self) -> Iterator[Finding]:
        name, noun = self._name, self.noun
        if not self._is_present:
            yield absent(*self._paths)
        elif not self._is_read:
            text = f"the field {name} is there, but never holds {noun}. {self._remedy()}"
            yield Finding(text, Severity.UNREADABLE)
        elif self._any_pass and not self._passing_read:
            yield Finding(f"no record that passes `where` has {noun} in the field {name}")
        elif self._passing_unread:
            yield Finding(f"the field {name} has some values that are not {noun}. {self._remedy()}")

    def _texts(self, rows: Usable, among: Mask) -> list[str]:
        return [text for path in self._paths for text in rows.texts(path, among)]

    def _unread(self, rows: Usable, passing: Mask, read: Mask) -> list[str]:
        return self._texts(rows, passing & ~read)

    def _read(self, rows: Usable, passing: Mask) -> Mask:
        raise NotImplementedError

    def _note_unread(self, texts: list[str]) -> None:
        pass

    def _remedy(self) -> str:
        raise NotImplementedError


class TimeCheck(ReadingCheck):
    """Checks a cohort's field, or one that a range of times compares."""

    noun = "a readable time"

    def __init__(self, field: TimeField, where: Filter) -> None:
        super().__init__((field.path,), where)
        self._field = field
        self._all_utc_midnights = True
        self._latest_ms = 0

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        moment = to_datetime(self._latest_ms)
        is_moved = moment.astimezone(ZoneInfo(self._field.zone)).date() != moment.date()
        if self._is_read and self._all_utc_midnights and is_moved:
            yield Finding(
                f"every time in the field {self._name} is a midnight in UTC, which is the day "
                f"before in {self._field.zone}. If they stand for dates, write them as 2026-03-01"
            )

    def _read(self, rows: Usable, passing: Mask) -> Mask:
        times_ms = rows.times_ms(self._field)
        read = times_ms >= 0
        self._all_utc_midnights &= not (times_ms[read] % UNIT_MS["d"]).any()
        self._latest_ms = int(times_ms.max(initial=self._latest_ms))
        return read

    def _remedy(self) -> str:
        return "Write its times in ISO 8601, or as `events.time_format` says"
