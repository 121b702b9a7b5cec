"""Finds where an amount, or a field that a range of numbers compares, may be misread."""

import re
from collections.abc import Iterator

import numpy as np

from panstream.config.matching import is_plainly_version
from panstream.config.paths import forks
from panstream.config.query import AmountConfig
from panstream.config.values import NESTED, DecimalMark
from panstream.core.plan import Filter
from panstream.input import advice
from panstream.input.checking.check import Finding, Usable
from panstream.input.checking.readings import ReadingCheck
from panstream.input.numbers import EITHER_WAY, mark_shown, number_of
from panstream.windows.batch import Mask

_BASE64 = re.compile(r"(?:[\w+/]{4})*(?:[\w+/]{4}|[\w+/]{3}=|[\w+/]{2}==)", re.ASCII)
_NAMES_A_VERSION = re.compile(r"(?<![a-z])[Vv](?:er|ersion)?(?![a-z])|(?<=[a-z])Version|VERSION")
_MINOR = re.compile(r"\d+\.(?:(?P<short>\d)|[1-9]0)")
_AS_VERSIONS = "A number puts 1.10 below 1.9, so write the bound as a version, such as 1.9.0"
# So many values of each batch are looked at for how they are written.
_MOST_LOOKED_AT = 200
# A few purchases may well be free.
_MOST_LACKING = 0.1


class NumberCheck(ReadingCheck):
    """Checks a field that is read as a number."""

    noun = "a number"
    # What becomes of a value that is none.
    otherwise = "counts as 0"

    def __init__(self, paths: tuple[str, ...], where: Filter) -> None:
        super().__init__(paths, where)
        self._is_nested = self._is_base64 = False
        # The marks that settled some number, and those that other numbers plainly have.
        self._assumed: set[DecimalMark] = set()
        self._shown: set[DecimalMark | None] = set()
        self._is_adorned = False

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        shown = self._shown - {None}
        for mark in self._assumed:
            if shown - {mark} or (self._is_adorned and not shown):
                doubt = advice.numbers(mark, "events.decimal_mark")
                yield Finding(f"in the field {self._name}, {doubt}")

    def _read(self, rows: Usable, passing: Mask) -> Mask:
        read = ~np.isnan(rows.matcher.amounts(self._paths))
        looked_at = passing & read
        looked_at[np.flatnonzero(looked_at)[_MOST_LOOKED_AT:]] = False
        for text in self._texts(rows, looked_at):
            self._note_spelling(text, rows.mark)
        return read

    def _note_spelling(self, text: str, assumed: DecimalMark | None) -> None:
        self._shown.add(mark_shown(text))
        if assumed and (match := EITHER_WAY.search(text)):
            self._assumed.add(assumed)
            self._is_adorned |= text.lstrip("-") != match[0].replace(",", ".")

    def _unread(self, rows: Usable, passing: Mask, read: Mask) -> list[str]:
        """One item of a list can be unreadable beside others that are read."""
        texts = super()._unread(rows, passing, read)
        for path in filter(forks, self._paths):
            values = rows.matcher.quantities(path)
            some = rows.texts(path, passing & read & values.rows_with(np.isnan(values.numbers)))
            texts += [text for text in some if number_of(text, ".") is None]
        return texts

    def _note_unread(self, texts: list[str]) -> None:
        self._is_nested |= NESTED in texts
        self._is_base64 |= all(map(_BASE64.fullmatch, texts)) and "=" in "".join(texts)

    def _remedy(self) -> str:
        path = self._paths[0]
        if self._is_nested:
            return (
                f"Name what is inside, as in {path}.NAME or {path}.*, since an object or a list "
                "can never match a range or be an amount"
            )
        if self._is_base64:
            return (
                "If those are decimals in base64, as Debezium writes them, set the connector's "
                "decimal.handling.mode to string or double"
            )
        return f"Other text {self.otherwise}"


class RangeCheck(NumberCheck):
    """Checks a field that a range of numbers compares, which may really hold versions."""

    otherwise = "is in no range"

    def __init__(self, path: str, where: Filter) -> None:
        super().__init__((path,), where)
        self._has_versions = False
        # Prices have one length of decimals, while versions go from 1.9 to 1.10.
        self._minors_short: set[bool] = set()

    def findings(self) -> Iterator[Finding]:
        yield from (found := list(super().findings()))
        if not found and (len(self._minors_short) > 1 or _NAMES_A_VERSION.search(self._paths[0])):
            yield Finding(f"the field {self._name} may hold versions. {_AS_VERSIONS}")

    def _note_spelling(self, text: str, assumed: DecimalMark | None) -> None:
        super()._note_spelling(text, assumed)
        if match := _MINOR.fullmatch(text):
            self._minors_short.add(bool(match["short"]))

    def _note_unread(self, texts: list[str]) -> None:
        super()._note_unread(texts)
        self._has_versions |= any(map(is_plainly_version, texts))

    def _remedy(self) -> str:
        return (
            f"Its values are versions. {_AS_VERSIONS}" if self._has_versions else super()._remedy()
        )


class AmountCheck(NumberCheck):
    """Checks an amount. With `is_expected`, nearly all of the query's records should have one."""

    def __init__(
        self, amount: AmountConfig, where: Filter, *, subtracts: bool, is_expected: bool
    ) -> None:
        super().__init__(amount.field, where)
        self._scale, self._subtracts, self._is_expected = amount.scale, subtracts, is_expected
        self._records = self._lacking = 0
        self._has_positives = self._has_negatives = False

    def findings(self) -> Iterator[Finding]:
        yield from (found := list(super().findings()))
        if not found and self._is_expected and self._lacking > _MOST_LACKING * self._records:
            yield Finding(
                f"many of the query's records have no amount in the field {self._name}, and add 0. "
                "If they have it in another, list both under `amount.field`"
            )
        if self._has_negatives and not self._has_positives:
            yield Finding(
                f"the amounts in the field {self._name} are all negative under `scale: "
                f"{self._scale:g}`, so every total is 0. Turn the sign of `scale`"
            )
        elif self._has_negatives and self._scale > 0 and not self._subtracts:
            yield Finding(
                f"the field {self._name} has negative amounts, which count as 0 without a keeper. "
                "Give refunds a query of their own, with `scale: -1`"
            )

    def _read(self, rows: Usable, passing: Mask) -> Mask:
        amounts = rows.matcher.amounts(self._paths, self._scale)[passing]
        self._records += amounts.size
        self._lacking += int(np.count_nonzero(np.isnan(amounts)))
        self._has_positives |= bool((amounts > 0).any())
        self._has_negatives |= bool((amounts < 0).any())
        return super()._read(rows, passing)
