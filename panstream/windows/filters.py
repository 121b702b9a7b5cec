"""Finds which rows of a batch pass a filter. How many do is never kept."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from panstream.config.matching import pattern_test, version_of
from panstream.config.values import NESTED, field_text, is_nothing
from panstream.core.plan import Condition, Filter
from panstream.windows.batch import Batch, Coded, Mask, Rows, Tidied, TimeField, Value

_Bounds = list[tuple[Callable[[Any, Any], Any], Any]]


def reads_text(condition: Condition) -> bool:
    tests = condition.one_of, condition.none_of, condition.like, condition.not_like
    is_text = any(tests) or condition.exists is not None or compares_versions(condition)
    return is_text and not condition.form


def compares_numbers(condition: Condition) -> bool:
    return bool(_bounds(condition)) and not (condition.zone or compares_versions(condition))


def compares_versions(condition: Condition) -> bool:
    return any(isinstance(bound, str) for _, bound in _bounds(condition))


def _bounds(condition: Condition) -> _Bounds:
    tests = operator.gt, operator.ge, operator.lt, operator.le
    bounds = condition.gt, condition.gte, condition.lt, condition.lte
    return [(test, bound) for test, bound in zip(tests, bounds, strict=True) if bound is not None]


class Values(Generic[Value]):
    """The distinct single values of a column, and the rows that have each, alone or as an item."""

    def __init__(self, column: Coded[Value]) -> None:
        if column.codes.size < len(column.distinct):
            used, codes = np.unique(column.codes, return_inverse=True)
            column = Coded(codes, [column.distinct[code] for code in used.tolist()])
        self._codes, self._entries = column.codes, len(column.distinct)
        self.distinct: Sequence[Any] = column.distinct
        # For each item of each entry, that entry and the item's place among the distinct values.
        self._items: tuple[Rows, Rows] | None = None
        if tuple in set(map(type, column.distinct)):
            entries = [entry if type(entry) is tuple else (entry,) for entry in column.distinct]
            items: Coded[Any] = Coded.of(item for entry in entries for item in entry)
            self._items = np.repeat(np.arange(len(entries)), list(map(len, entries))), items.codes
            self.distinct = items.distinct

    @functools.cached_property
    def numbers(self) -> NDArray[np.float64]:
        return np.array(self.distinct, float)

    @functools.cached_property
    def _places(self) -> dict[Any, int]:
        return {value: place for place, value in enumerate(self.distinct)}

    def among(self, texts: Iterable[str]) -> Mask:
        """Which of the distinct values equal one of these, in any spelling."""
        return self.exactly(map(field_text, texts))

    def exactly(self, texts: Iterable[str | None]) -> Mask:
        found, places = np.zeros(len(self.distinct), bool), self._places
        found[[places[text] for text in texts if text in places]] = True
        return found

    def meeting(self, test: Callable[[str], bool]) -> Mask:
        """Which of the distinct values are texts that pass the test."""
        passed = (text not in (None, NESTED) and test(text) for text in self.distinct)
        return np.fromiter(passed, bool, len(self.distinct))

    def rows_with(self, chosen: Mask) -> Mask:
        """Which rows have any of the chosen values."""
        return self.totals(chosen).astype(bool, copy=False)

    def totals(self, weights: NDArray[Any]) -> NDArray[Any]:
        """For each row, the sum of the weights of its values."""
        if self._items:
            entries, places = self._items
            weights = np.bincount(entries, weights.take(places), self._entries)
        return weights.take(self._codes)


class Matcher:
    """Tests each condition once on each distinct value, however many rows and groups share it.

    Where a path leads to several items, one must pass each test, and none may fail a negative one.
    """

    def __init__(self, batch: Batch, rows: Rows) -> None:
        self._batch, self._rows = batch, rows
        self._texts: dict[str, Values[str]] = {}
        self._quantities: dict[str, Values[float]] = {}
        self._masks: dict[Condition, Mask] = {}

    def passing(self, where: Filter, unless: Iterable[Filter] = ()) -> Mask:
        mask = np.ones(self._rows.size, bool)
        for condition in where:
            if condition not in self._masks:
                self._masks[condition] = self._holds(condition)
            mask &= self._masks[condition]
        for other in unless:
            mask &= ~self.passing(other)
        return mask

    def amounts(self, paths: Sequence[str], scale: float = 1) -> NDArray[np.float64]:
        """For each row, the sum of the numbers at the first of these paths that has any, or NaN."""
        amounts = np.full(self._rows.size, math.nan)
        for values in map(self.quantities, reversed(paths)):
            sums = values.totals(np.nan_to_num(values.numbers))
            np.copyto(amounts, sums, where=values.rows_with(~np.isnan(values.numbers)))
            sums.fill(0)
        with np.errstate(over="ignore"):
            amounts *= scale
        return amounts

    def texts(self, path: str) -> Values[str]:
        if path not in self._texts:
            self._texts[path] = Values(self._batch.fields[path][self._rows])
        return self._texts[path]

    def quantities(self, path: str) -> Values[float]:
        if path not in self._quantities:
            self._quantities[path] = Values(self._batch.quantities[path][self._rows])
        return self._quantities[path]

    def _holds(self, condition: Condition) -> Mask:
        if condition.form:
            listed = self.texts(Tidied(condition.path, condition.form).column)
            mask = listed.rows_with(listed.exactly(condition.one_of or condition.none_of or ()))
            return mask if condition.one_of else ~mask
        if reads_text(condition):
            mask = _text_holds(condition, self.texts(condition.path))
        else:
            mask = np.ones(self._rows.size, bool)
        if condition.zone:
            times = self._batch.times[TimeField(condition.path, condition.zone)].take(self._rows)
            mask &= (times >= 0) & _within(times, _bounds(condition))
            times.fill(0)
        elif compares_numbers(condition):
            values = self.quantities(condition.path)
            mask &= values.rows_with(_within(values.numbers, _bounds(condition)))
        return mask


def _within(numbers: NDArray[Any], bounds: _Bounds) -> Mask:
    mask: Mask = np.logical_and.reduce([test(numbers, bound) for test, bound in bounds])
    return mask


def _text_holds(condition: Condition, values: Values[str]) -> Mask:
    wanted, unwanted = [], []
    if condition.one_of:
        wanted.append(values.among(condition.one_of))
    if condition.none_of:
        unwanted.append(values.among(condition.none_of))
    if condition.like:
        wanted.append(values.meeting(pattern_test(condition.like)))
    if condition.not_like:
        unwanted.append(values.meeting(pattern_test(condition.not_like)))
    if compares_versions(condition):
        wanted.append(values.meeting(_version_test(condition)))
    if condition.exists is not None:
        # A value that the condition itself lists, such as the country NA, is no null marker.
        present = ~np.fromiter(map(is_nothing, values.distinct), bool, len(values.distinct))
        present |= values.among(filter(str.strip, condition.one_of or ()))
        (wanted if condition.exists else unwanted).append(present)
    masks = [*map(values.rows_with, wanted), *(~values.rows_with(item) for item in unwanted)]
    return functools.reduce(operator.and_, masks)


def _version_test(condition: Condition) -> Callable[[str], bool]:
    bounds = [(test, version_of(bound)) for test, bound in _bounds(condition)]

    def is_within(text: str) -> bool:
        version = version_of(text)
        return version is not None and all(test(version, bound) for test, bound in bounds)

    return is_within
