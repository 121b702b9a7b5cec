"""A `where`: conditions on fields, all of which must hold."""

from collections.abc import Collection
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from panstream.config.section import FieldPath, OneOrMore, Section
from panstream.config.values import field_text

Values = Annotated[tuple[str, ...], Field(min_length=1), OneOrMore]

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
    gt: float | None = None
    gte: float | None = None
    lt: float | None = None
    lte: float | None = None

    @field_validator("one_of", "none_of")
    @classmethod
    def _spelled_out(cls, values: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return values and with_spellings(values)

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        given = self.model_dump(exclude_none=True).keys()
        if not given:
            raise ValueError("give a value, a list, or some of in, not, exists, gt, gte, lt, lte")
        if self.exists is False and given - {"exists", "none_of"}:
            raise ValueError("a field that does not exist has no value to compare")
        for low in given & {"gt", "gte"}:
            for high in given & {"lt", "lte"}:
                width = getattr(self, high) - getattr(self, low)
                if width < 0 or (width == 0 and (low, high) != ("gte", "lte")):
                    raise ValueError(f"no number meets both {low} and {high}")
        return self


def _bare_values(value: object) -> object:
    return {"in": value} if isinstance(value, str | list | tuple) else value


Where = dict[FieldPath, Annotated[ConditionConfig, BeforeValidator(_bare_values)]]
