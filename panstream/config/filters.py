"""A `where`: conditions on fields, all of which must hold."""

import math
import operator
import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)

from panstream.config.matching import is_plainly_version, version_of
from panstream.config.paths import EVERY, single_path
from panstream.config.section import FieldPath, OneOrMore, Section
from panstream.config.values import field_text, instant_ms
from panstream.core.plan import Condition, Filter

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATE_WITH_POINTS = re.compile(r"\d\d?\.\d\d?\.(19|20)\d\d|(19|20)\d\d\.\d\d\.\d\d")


def _bound(value: object) -> float | str | None:
    """A number, or the text of a date, a time or a version."""
    if value is None:
        return None
    if _DATE.match(text := str(value).strip()):
        instant_ms(text, ZoneInfo("UTC"))
        return text
    if _DATE_WITH_POINTS.fullmatch(text):
        raise ValueError(f"{text!r} may be a date or a version: write it as 2026-03-01 or v{text}")
    if is_plainly_version(text):
        return text
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(
        f"{value!r} is not a number, a date such as 2026-03-01, or a version such as 1.9.0"
    )


def _kind(bound: float | str) -> str:
    return "number" if isinstance(bound, float) else "time" if _DATE.match(bound) else "version"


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
    like: Values | None = None
    not_like: Values | None = None
    has: Values | None = None
    not_has: Values | None = None

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        """Leaves out the unset keys that are younger than the stored hashes of this repr."""
        younger = {"like", "not_like", "has", "not_has"}
        return [(key, item) for key, item in super().__repr_args__() if item or key not in younger]

    @field_validator("one_of", "none_of", "has", "not_has")
    @classmethod
    def _spelled_out(cls, values: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return values and with_spellings(values)

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        given = {name for name, value in self if value is not None}
        if not given:
            keys = (field.alias or name for name, field in type(self).model_fields.items())
            raise ValueError(f"give a value, a list, or some of {', '.join(keys)}")
        if self.exists is False and given - {"exists", "none_of", "not_like", "not_has"}:
            raise ValueError("a field that does not exist has no value to compare")
        if len(kinds := sorted(set(map(_kind, self._bounds.values())))) > 1:
            advice = "; write each version with two points, as in 1.9.0" * ("version" in kinds)
            raise ValueError(f"a range compares {kinds[0]}s or {kinds[1]}s, not both{advice}")
        bounds = {
            name: version_of(bound) if isinstance(bound, str) else bound
            for name, bound in self._bounds_in("UTC").items()
        }
        for low in given & {"gt", "gte"}:
            for high in given & {"lt", "lte"}:
                meets = operator.le if (low, high) == ("gte", "lte") else operator.lt
                if not meets(bounds[low], bounds[high]):  # type: ignore[arg-type]
                    raise ValueError(f"no {kinds[0]} meets both {low} and {high}")
        return self

    @property
    def _bounds(self) -> dict[str, Any]:
        bounds = {"gt": self.gt, "gte": self.gte, "lt": self.lt, "lte": self.lte}
        return {name: bound for name, bound in bounds.items() if bound is not None}

    @property
    def compares_times(self) -> bool:
        return "time" in map(_kind, self._bounds.values())

    def _bounds_in(self, timezone: str) -> dict[str, Any]:
        """Its bounds, with times in milliseconds. A date stands for its whole day."""

        def time_ms(name: str, text: str) -> int:
            ends_day = name in ("gt", "lte") and _DATE.fullmatch(text)
            return instant_ms(f"{text}T23:59:59.999" if ends_day else text, ZoneInfo(timezone))

        if not self.compares_times:
            return self._bounds
        return {name: float(time_ms(name, text)) for name, text in self._bounds.items()}

    def compiled(self, path: str, timezone: str) -> Filter:
        """What a plan keeps of it. `has` becomes a condition on every item of the list."""
        own = Condition(
            path,
            self.one_of,
            self.none_of,
            self.exists,
            zone=timezone if self.compares_times else None,
            like=self.like and tuple(sorted(self.like)),
            not_like=self.not_like and tuple(sorted(self.not_like)),
            **self._bounds_in(timezone),
        )
        on_items = Condition(f"{path}.{EVERY}", self.has, self.not_has)
        return tuple(item for item in (own, on_items) if item != Condition(item.path))


def _bare_values(value: object) -> object:
    return {"in": value} if isinstance(value, str | list | tuple) else value


def _times_are_single(where: dict[str, ConditionConfig]) -> dict[str, ConditionConfig]:
    for path, item in where.items():
        if item.compares_times:
            single_path(path)
    return where


Where = Annotated[
    dict[FieldPath, Annotated[ConditionConfig, BeforeValidator(_bare_values)]],
    AfterValidator(_times_are_single),
]


def filter_of(wheres: Iterable[Where], timezone: str) -> Filter:
    """The conditions of all these, as a plan keeps them."""
    pairs = (pair for where in wheres for pair in where.items())
    return tuple(own for path, item in pairs for own in item.compiled(path, timezone))
