"""Finds where a field that is read as a number or a time does not hold one, or may be misread."""

import re
from collections.abc import Iterator
from zoneinfo import ZoneInfo

import numpy as np

from panstream.clock import UNIT_MS, to_datetime
from panstream.config.matching import is_plainly_version
from panstream.config.values import NESTED, DecimalMark
from panstream.core.plan import Filter
from panstream.input import advice
from panstream.input.checking.check import Finding, Severity, Usable, absent
from panstream.input.numbers import EITHER_WAY, mark_shown
from panstream.windows.batch import Mask, TimeField

_BASE64 = re.compile(r"(?:[\w+/]{4})*(?:[\w+/]{4}|[\w+/]{3}=|[\w+/]{2}==)", re.ASCII)
_NAMES_A_VERSION = re.compile(r"version|(?:^|[._])v(?:er)?$", re.IGNORECASE)
_AS_VERSIONS = "A number puts 1.10 below 1.9, so write the bound as a version, such as 1.9.0"
# So many values of each batch are looked at for how they are written.
_MOST_LOOKED_AT = 200


class _ReadingCheck:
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
        if unread := self._texts(rows, passing & ~read):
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

    def _read(self, rows: Usable, passing: Mask) -> Mask:
        raise NotImplementedError

    def _note_unread(self, texts: list[str]) -> None:
        pass

    def _remedy(self) -> str:
        raise NotImplementedError


class NumberCheck(_ReadingCheck):
    """Checks an amount or a range. `drops_negatives` is for an amount that cannot subtract."""

    noun = "a number"

    def __init__(
        self,
        paths: tuple[str, ...],
        where: Filter,
        *,
        is_range: bool,
        drops_negatives: bool = False,
    ) -> None:
        super().__init__(paths, where)
        self._is_range, self._drops_negatives = is_range, drops_negatives
        self._is_nested = self._has_negatives = False
        self._has_versions = False
        self._is_base64 = True
        # The marks that settled some number, and those that other numbers plainly have.
        self._assumed: set[DecimalMark] = set()
        self._shown: set[DecimalMark | None] = set()
        self._is_adorned = False

    def findings(self) -> Iterator[Finding]:
        yield from (found := list(super().findings()))
        if not found and self._is_range and _NAMES_A_VERSION.search(self._paths[0]):
            yield Finding(f"the field {self._name} may hold versions. {_AS_VERSIONS}")
        if self._has_negatives:
            yield Finding(
                f"the field {self._name} has negative amounts, which count as 0 without a keeper. "
                "Give refunds a query of their own, with `scale: -1`"
            )
        shown = self._shown - {None}
        for mark in self._assumed:
            if shown - {mark} or (self._is_adorned and not shown):
                yield Finding(
                    f"in the field {self._name}, {advice.numbers(mark, 'events.decimal_mark')}"
                )

    def _read(self, rows: Usable, passing: Mask) -> Mask:
        amounts = rows.matcher.amounts(self._paths)
        self._has_negatives |= self._drops_negatives and bool((amounts[passing] < 0).any())
        read = ~np.isnan(amounts)
        if rows.mark:
            looked_at = passing & read
            looked_at[np.flatnonzero(looked_at)[_MOST_LOOKED_AT:]] = False
            for text in self._texts(rows, looked_at):
                self._shown.add(mark_shown(text))
                if match := EITHER_WAY.search(text):
                    self._assumed.add(rows.mark)
                    self._is_adorned |= text.lstrip("-") != match[0].replace(",", ".")
        return read

    def _note_unread(self, texts: list[str]) -> None:
        self._is_nested |= NESTED in texts
        self._has_versions |= self._is_range and any(map(is_plainly_version, texts))
        self._is_base64 &= all(map(_BASE64.fullmatch, texts))

    def _remedy(self) -> str:
        path = self._paths[0]
        if self._has_versions:
            return f"Its values are versions. {_AS_VERSIONS}"
        if self._is_nested:
            return (
                f"Name what is inside, as in {path}.NAME or {path}.*, since an object or a list "
                "can never match a range or be an amount"
            )
        if self._is_base64 and self._passing_unread:
            return (
                "If those are decimals in base64, as Debezium writes them, set the connector's "
                "decimal.handling.mode to string or double"
            )
        return "Other text is in no range" if self._is_range else "Other text counts as 0"


class TimeCheck(_ReadingCheck):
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
