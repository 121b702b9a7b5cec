"""A query's `group_by`. Groups are declared, so that their existence says nothing about anyone."""

import itertools
import math
from collections import Counter
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from panstream.config.filters import ConditionConfig, Values, Where, with_spellings
from panstream.config.section import FieldPath, Section
from panstream.config.values import field_text

MOST_GROUPS = 1000
OTHER, TOTAL, NAMED = "other", "total", "group"


class Declared(NamedTuple):
    """An event is in the group if it meets every `where` and no `unless`."""

    labels: dict[str, str]
    where: tuple[Where, ...] = ()
    unless: tuple[Where, ...] = ()

    @property
    def name(self) -> str:
        """Its key in a map of `expected_users`."""
        return "/".join(self.labels.values()) if self.labels else TOTAL


class GroupByConfig(Section):
    fields: dict[FieldPath, Values] = Field({})
    named: dict[Annotated[str, Field(min_length=1)], Where] = Field({})
    other: bool = False
    total: bool = False
    unit: Literal["user", "user_in_group"] = "user"

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        if not self.fields and not self.named:
            raise ValueError("declare the groups, under `fields` or `named`")
        if self.named and NAMED in self.fields:
            raise ValueError(f"named groups use the label {NAMED!r}, so no field can")
        dimensions = self.fields | ({NAMED: tuple(self.named)} if self.named else {})
        count = math.prod(len(values) + self.other for values in dimensions.values()) + self.total
        if count > MOST_GROUPS:
            raise ValueError(f"that makes {count:,} groups; the limit is {MOST_GROUPS:,}")
        for label, values in dimensions.items():
            listed = Counter(map(field_text, [*values, *[OTHER] * self.other]))
            ((value, times),) = listed.most_common(1)
            if times > 1:
                raise ValueError(f"{label} has two groups called {value!r}")
        return self

    @property
    def most_memberships(self) -> int:
        """The most groups that one event can be in. Only named groups can overlap."""
        return max(len(self.named), 1) + self.total

    def declared(self) -> list[Declared]:
        dimensions = [
            self._dimension(path, {value: {path: _equals([value], values)} for value in values})
            for path, values in self.fields.items()
        ]
        if self.named:
            dimensions.append(self._dimension(NAMED, self.named))
        groups = [
            Declared(
                {label: value for part in parts for label, value in part.labels.items()},
                tuple(where for part in parts for where in part.where),
                tuple(unless for part in parts for unless in part.unless),
            )
            for parts in itertools.product(*dimensions)
        ]
        return groups + [Declared({})] * self.total

    def _dimension(self, label: str, members: dict[str, Where]) -> list[Declared]:
        groups = [Declared({label: value}, (where,)) for value, where in members.items()]
        if not self.other:
            return groups
        listed = [{label: _equals(list(members))}] if label in self.fields else members.values()
        return [*groups, Declared({label: OTHER}, unless=tuple(listed))]


def _equals(values: list[str], listed: tuple[str, ...] = ()) -> ConditionConfig:
    """A spelling that has a group of its own, as 1 may beside true, is in that group alone."""
    taken = set(map(field_text, listed)) if {"true", "false"} & set(map(field_text, values)) else ()
    return ConditionConfig.model_construct(one_of=with_spellings(values, taken))
