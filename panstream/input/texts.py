"""Spells the values of a field as filters compare them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from panstream.input.native import compiled
from panstream.input.native.spans import Spans
from panstream.input.scalars import without_union
from panstream.windows.batch import Texts, field_text

# With more distinct values than this table can hold, some are spelled more than once.
_TABLE_SIZE = 1 << 15


def field_texts(values: Sequence[Any]) -> Texts:
    if not isinstance(values, Spans):
        return Texts.of(map(field_text, map(without_union, values)))
    table = np.empty(min(_TABLE_SIZE, 2 << len(values).bit_length()), np.int32)
    codes, distinct = np.empty(len(values), np.int32), np.empty_like(values.spans)
    count = compiled.kernel.code_values(values.data, values.spans, table, codes, distinct)
    texts = Texts.of(map(field_text, Spans(values.data, distinct[:count])))
    return Texts(texts.codes.take(codes), texts.distinct)
