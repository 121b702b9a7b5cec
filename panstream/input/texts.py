"""Spells the values of a field as filters compare them."""

from collections.abc import Sequence
from typing import Any

from panstream.config.values import field_text
from panstream.input.native.spans import Spans
from panstream.input.scalars import without_union
from panstream.windows.batch import Texts


def field_texts(values: Sequence[Any]) -> Texts:
    if not isinstance(values, Spans):
        return Texts.of(map(field_text, map(without_union, values)))
    codes, distinct = values.coded()
    texts = Texts.of(map(field_text, distinct))
    return Texts(texts.codes.take(codes), texts.distinct)
