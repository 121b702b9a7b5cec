"""Finds what filters need decoded, and which rows pass them. How many do is never kept."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from panstream.config.events import ID_EDITION
from panstream.config.filters import ConditionConfig
from panstream.config.query import QueryConfig
from panstream.config.values import field_text, is_nothing
from panstream.core.plan import Condition, Filter, Plan
from panstream.questions.catalogue import fields_of
from panstream.windows.batch import Batch, Mask, Needs, Rows, Texts, TimeField

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


def query_needs(query: QueryConfig) -> Needs:
    fields = {
        path for path, item in query.conditions if reads_text(item) or not item.compares_times
    }
    times = {path for path, item in query.conditions if item.compares_times}
    asked = fields_of(query)
    return Needs(
        fields=asked.numbers | fields,
        dense_numbers=query.ids_below is not None,
        coarse_hashes=query.draws and not query.masked,
        masked=query.masked,
        times=frozenset(TimeField(path, query.timezone) for path in asked.times | times),
    )


def plan_needs(plan: Plan) -> Needs:
    filters = [part for group in plan.groups for part in (group.where, *group.unless)]
    conditions, questions = set(plan.where).union(*filters), plan.questions
    fields = {item.path for item in conditions if reads_text(item) or not item.zone}
    return Needs(
        fields=frozenset(fields | {*questions.weight_paths}),
        dense_numbers=plan.groups[0].layout.dense or questions.ids_below is not None,
        coarse_hashes=plan.shares_circle,
        masked=plan.masked,
        legacy_ids=plan.id_edition != ID_EDITION,
        times=frozenset(TimeField(item.path, item.zone) for item in conditions if item.zone),
    )


def reads_text(condition: Condition | ConditionConfig) -> bool:
    return (condition.one_of, condition.none_of, condition.exists) != (None, None, None)


class Matcher:
    """Tests each condition once on each distinct value, however many rows and groups share it."""

    def __init__(self, batch: Batch, rows: Rows) -> None:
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
        """The number in this field of each row, or NaN."""
        codes, column = self._coded(path)
        return np.fromiter(map(number_of, codes), float, len(codes)).take(column)

    def amounts(self, paths: Sequence[str], scale: float) -> NDArray[np.float64]:
        """For each row, the number in the first of these fields that has one, or NaN."""
        amounts = self.numbers(paths[0])
        for path in paths[1:]:
            np.copyto(amounts, others := self.numbers(path), where=np.isnan(amounts))
            others.fill(0)
        with np.errstate(over="ignore"):
            amounts *= scale
        return amounts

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
    """Reads a number, also as spreadsheets write 1,250.5 and 12,5. All else is NaN, in no range."""
    if text and "," in text:
        text = text.replace(",", "" if _THOUSANDS.fullmatch(text) else ".")
    try:
        number = float(text or "")
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
