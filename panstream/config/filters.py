"""A `where`: conditions on fields, all of which must hold."""

import math
import re
from collections.abc import Collection
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from panstream.config.section import FieldPath, OneOrMore, Section
from panstream.config.values import field_text, instant_ms

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def _bound(value: object) -> float | str | None:
    """A number, or the text of a date or time."""
    if value is None:
        return None
    if _DATE.match(text := str(value).strip()):
        instant_ms(text, ZoneInfo("UTC"))
        return text
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{value!r} is neither a number nor a date, such as 2026-03-01")


Values = Annotated[tuple[str, ...], Field(min_length=1), OneOrMore]
Bound = Annotated[float | str | None, PlainValidator(_bound)]

# How databases and spreadsheets write a boolean. A plan lists them, and so keeps its meaning.
_SPELLINGS = {
    "true": ("t", "T", "1", "y", "Y", "yes", "Yes", "YES"),
    "false": ("f", "F", "0", "n", "N", "no", "No", "NO"),
}


def with_spellings(values: Collection[str], taken: Collection[str | None] = ()) -> tuple[str, ...]:
    """These values, and the other spellings of any boolean among them that are not `taken`."""
    others = [text for value in values for text in _SPELLINGS.get(field_text(value) or "", ())]
    return tuple(dict.fromkeys([*values, *(text for text in others if text not in taken)]))


class ConditionConfig(Section):
    one_of: Values | None = Field(None, alias="in")
    none_of: Values | None = Field(None, alias="not")
    exists: bool | None = None
    gt: Bound = None
    gte: Bound = None
    lt: Bound = None
    lte: Bound = None

    @field_validator("one_of", "none_of")
    @classmethod
    def _spelled_out(cls, values: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return values and with_spellings(values)

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        given = {name for name, value in self if value is not None}
        if not given:
            raise ValueError("give a value, a list, or some of in, not, exists, gt, gte, lt, lte")
        if self.exists is False and given - {"exists", "none_of"}:
            raise ValueError("a field that does not exist has no value to compare")
        if len(set(map(type, self._bounds.values()))) > 1:
            raise ValueError("a range compares numbers or times, not both")
        bounds = self.numeric_bounds("UTC")
        for low in given & {"gt", "gte"}:
            for high in given & {"lt", "lte"}:
                width = bounds[high] - bounds[low]
                if width < 0 or (width == 0 and (low, high) != ("gte", "lte")):
                    kind = "time" if self.compares_times else "number"
                    raise ValueError(f"no {kind} meets both {low} and {high}")
        return self

    @property
    def _bounds(self) -> dict[str, Any]:
        bounds = {"gt": self.gt, "gte": self.gte, "lt": self.lt, "lte": self.lte}
        return {name: bound for name, bound in bounds.items() if bound is not None}

    @property
    def compares_times(self) -> bool:
        return any(isinstance(bound, str) for bound in self._bounds.values())

    @property
    def compares_numbers(self) -> bool:
        return bool(self._bounds) and not self.compares_times

    def numeric_bounds(self, timezone: str) -> dict[str, float]:
        """Its bounds as numbers. Times are in milliseconds, and a date stands for its whole day."""

        def time_ms(name: str, text: str) -> int:
            ends_day = name in ("gt", "lte") and _DATE.fullmatch(text)
            return instant_ms(f"{text}T23:59:59.999" if ends_day else text, ZoneInfo(timezone))

        if not self.compares_times:
            return self._bounds
        return {name: float(time_ms(name, text)) for name, text in self._bounds.items()}


def _bare_values(value: object) -> object:
    return {"in": value} if isinstance(value, str | list | tuple) else value


Where = dict[FieldPath, Annotated[ConditionConfig, BeforeValidator(_bare_values)]]
