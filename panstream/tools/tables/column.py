"""A column as its distinct texts and a code for each row. An error never quotes a cell."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from panstream.config.values import DecimalMark, field_text, is_nothing
from panstream.errors import PanstreamError
from panstream.input.native.spans import Spans
from panstream.input.numbers import plain_number
from panstream.input.scalars import Float32, plain_values, without_union
from panstream.input.texts import field_texts

Codes = NDArray[np.int64]

# Three zeros after a mark may be thousands.
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(?:[.,](?:0{0,2}|0{4,}))?")
_UNIT = re.compile(r"(?<=\d) ?([^\W\d]+|%)$")


@dataclass(frozen=True)
class Column:
    name: str
    # An absent value is "".
    texts: list[str]
    codes: Codes
    # It settles numbers such as 1,250.
    decimal_mark: DecimalMark = "."

    def __len__(self) -> int:
        return self.codes.size

    def numbers(self) -> NDArray[np.float64]:
        """One for each of `texts`: NaN where it is missing, and infinite where it is no number."""
        if len(set(map(_unit, self.texts)) - {None}) > 1:
            return np.full(len(self.texts), math.inf)
        return np.array([_number(text, self.decimal_mark) for text in self.texts], float)

    def whole_numbers(self) -> NDArray[np.float64]:
        """Like `numbers`, but only plain digits count, so that nothing is guessed."""
        return np.array(list(map(_whole_number, self.texts)), float)

    def scale(self) -> NDArray[np.float64] | None:
        """Its `numbers`, unless it holds categories."""
        filled = (text for text in self.texts if not _is_missing(text))
        if not all(any(map(str.isdigit, text)) for text in itertools.islice(filled, 100)):
            return None
        numbers = self.numbers()
        return None if np.isinf(numbers).any() or np.isnan(numbers).all() else numbers

    def refuse(self, bad_texts: NDArray[np.bool_], problem: str) -> None:
        """Names the first row that holds one of these."""
        if bad_texts.any():
            row = int(np.argmax(bad_texts[self.codes])) + 1
            where = f"column {self.name!r}, " if self.name else ""
            raise PanstreamError(f"{where}row {row:,}: {problem}")


class ColumnBuilder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._known: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._parts: list[Codes] = []

    def add(self, values: Iterable[object]) -> None:
        kind, codes = getattr(values, "dtype", None), None
        if isinstance(values, Spans):
            texts = field_texts(values)
            values, codes = texts.distinct, texts.codes
        elif isinstance(kind, np.dtype) and kind.kind in "biuf":
            values, codes = np.unique(np.asarray(values), return_inverse=True)
        cells = (value if type(value) is str else _text(value) for value in values)
        known = np.fromiter(map(self._known.__getitem__, cells), np.int64)
        self._parts.append(known if codes is None else known[codes])

    def finish(self) -> Column:
        """Spellings of one value, such as 1 and 1.0, become one."""
        texts, merged = coded(field_text(text) or "" for text in self._known)
        return Column(self._name, texts, merged[np.concatenate(self._parts)])


def coded(cells: Iterable[str]) -> tuple[list[str], Codes]:
    known: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(known.__getitem__, cells), np.int64)
    return list(known), codes


def _text(value: object) -> str:
    if type(value) in (int, bool):
        return str(value)
    if isinstance(value, np.float32):
        value = Float32(value.item())
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        value = value.item()
    (value,) = plain_values([without_union(value)])
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    if value is None or type(value).__name__ == "NAType":  # pandas' missing value
        return ""
    if isinstance(value, int | float):
        return "" if math.isnan(value) else field_text(value) or ""
    return str(value)


def _unit(text: str) -> str | None:
    match = _UNIT.search(text)
    return match[1] if match else None


def _is_missing(text: str) -> bool:
    return is_nothing(text) or text in ("-", "?")


def _whole_number(text: str) -> float:
    if _is_missing(text):
        return math.nan
    match = _WHOLE.fullmatch(text)
    return float(match[1]) if match else math.inf


def _number(text: str, mark: DecimalMark) -> float:
    """3M is 3. The caller sees to it that all have the same unit."""
    if _is_missing(text):
        return math.nan
    try:
        return float(plain_number(_UNIT.sub("", text), mark))
    except ValueError:
        return math.inf
