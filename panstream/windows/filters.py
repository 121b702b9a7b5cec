"""Which rows of a batch pass a filter. How many do is never counted or kept."""

import math
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from panstream.config.values import field_text, is_nothing
from panstream.core.plan import Condition, Filter
from panstream.windows.batch import Batch, Texts, TimeField
from panstream.windows.needs import reads_text

Mask = NDArray[np.bool_]

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


class Matcher:
    """Tests each condition once on each distinct value, however many rows and groups share it."""

    def __init__(self, batch: Batch, rows: NDArray[np.intp]) -> None:
        self._batch, self._rows = batch, rows
        self._columns: dict[str, tuple[dict[str | None, int], NDArray[np.intp]]] = {}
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

    def numbers(self, path: str) -> NDArray[np.float64]:
        """NaN where a row has no number in this field."""
        codes, column = self._coded(path)
        return np.fromiter(map(number_of, codes), float, len(codes)).take(column)

    def _holds(self, condition: Condition) -> Mask:
        if reads_text(condition):
            codes, column = self._coded(condition.path)
            mask = _listed(condition, codes).take(column)
        else:
            mask = np.ones(self._rows.size, bool)
        tests = (np.greater, np.greater_equal, np.less, np.less_equal)
        bounds = (condition.gt, condition.gte, condition.lt, condition.lte)
        if bounds == (None,) * 4:
            return mask
        values: NDArray[np.float64 | np.int64]
        if condition.zone:
            values = self._batch.times[TimeField(condition.path, condition.zone)].take(self._rows)
            mask &= values >= 0
        else:
            values = self.numbers(condition.path)
        for test, bound in zip(tests, bounds, strict=True):
            if bound is not None:
                mask &= test(values, bound)
        values.fill(0)
        return mask

    def _coded(self, path: str) -> tuple[dict[str | None, int], NDArray[np.intp]]:
        if path not in self._columns:
            texts = self._batch.fields[path][self._rows]
            if self._rows.size < len(texts.distinct):
                texts = Texts.of(texts)
            codes = {text: code for code, text in enumerate(texts.distinct)}
            self._columns[path] = codes, texts.codes
        return self._columns[path]


def _listed(condition: Condition, codes: dict[str | None, int]) -> Mask:
    listed = None if condition.one_of is None else list(map(field_text, condition.one_of))
    holds = np.ones(len(codes), bool) if listed is None else _among(listed, codes)
    if condition.none_of is not None:
        holds &= ~_among(map(field_text, condition.none_of), codes)
    if condition.exists is not None:
        # A value that the condition itself lists, such as the country NA, is no null marker.
        absent = np.fromiter(map(is_nothing, codes), bool, len(codes))
        absent &= ~_among(filter(None, listed or ()), codes)
        holds &= absent != condition.exists
    return holds


def _among(texts: Iterable[str | None], codes: dict[str | None, int]) -> Mask:
    found = np.zeros(len(codes), bool)
    found[[codes[text] for text in texts if text in codes]] = True
    return found


def number_of(text: str | None) -> float:
    """NaN, which is in no range, for anything else. Spreadsheets write 1,250.5 and 12,5."""
    if text and "," in text:
        text = text.replace(",", "" if _THOUSANDS.fullmatch(text) else ".")
    try:
        number = float(text or "")
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
