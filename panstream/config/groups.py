"""A query's `group_by`. Groups are declared or found by a survey, so none gives anyone away."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    Field,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from panstream.config.filters import ConditionConfig, Values, Where, with_spellings
from panstream.config.section import FieldPath, KeyedError, OneOrMore, Section, SinglePath
from panstream.config.values import field_text
from panstream.core.names import MOST_FUNNEL_STEPS

MOST_GROUPS, MOST_ENTRIES = 1000, 100
# The most records that one survey of a list looks at.
MOST_SURVEYED = 100_000
OTHER, TOTAL = "other", "total"
# The labels of named groups, of a funnel's steps and of cohorts.
NAMED, STEP, AGE = "group", "step", "age"
Name = Annotated[str, Field(min_length=1)]


class Declared(NamedTuple):
    """One group. An event is in it if it meets every `where` and no `unless`."""

    labels: dict[str, str]
    where: tuple[Where, ...] = ()
    unless: tuple[Where, ...] = ()

    @property
    def name(self) -> str:
        """Its key in a map of `expected_users`."""
        return "/".join(self.labels.values()) if self.labels else TOTAL


class CohortConfig(Section):
    field: SinglePath
    ages: Annotated[
        tuple[Annotated[int, Field(ge=0, le=1000)], ...], Field(min_length=1), OneOrMore
    ]

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if 0 not in self.ages:
            raise KeyedError(("ages",), "list 0 too: a cohort's size is its count at age 0")
        return self


class TopConfig(Section):
    field: FieldPath
    count: Annotated[int, Field(ge=1, le=MOST_ENTRIES)] = 20
    tidied: Literal["path", "host", "lower"] | None = Field(None, alias="as")

    @property
    def form(self) -> str:
        return self.tidied or "text"


class StepConfig(Section):
    name: Name
    where: Where = Field({})


class _FromMap(tuple[StepConfig, ...]):
    """Steps that were written as a map. They equal the same steps written as a list."""

    __slots__ = ()


def _list_or_map(value: object, read_list: ValidatorFunctionWrapHandler) -> object:
    """Read steps in either form. A union would report a bad value once for each form."""
    if not isinstance(value, dict):
        return read_list(value)
    filters = TypeAdapter(dict[Name, Where]).validate_python(value)
    return _FromMap(StepConfig.model_construct(name=n, where=w) for n, w in filters.items())


Steps = Annotated[tuple[StepConfig, ...], WrapValidator(_list_or_map)]


class GroupByConfig(Section):
    fields: dict[FieldPath, Values] = Field({})
    named: dict[Name, Where] = Field({})
    # Sizes that earlier releases taught are filed under a hash of the repr, which lacked these.
    funnel: Annotated[tuple[StepConfig, ...], Field(min_length=2, max_length=MOST_FUNNEL_STEPS)] = (
        Field((), repr=False)
    )
    steps: Steps = Field((), repr=False)
    cohort: CohortConfig | None = Field(None, repr=False)
    top: TopConfig | None = Field(None, repr=False)
    baseline: Annotated[dict[str, str], Field(max_length=1)] = Field({}, repr=False)
    split: dict[str, Annotated[float, Field(ge=1e-6, le=1e12)]] = Field({}, repr=False)
    other: bool = False
    total: bool = False
    unit: Literal["user", "user_in_group"] = "user"

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        if self.top:
            for key in sorted(self.model_fields_set - {"top", "other", "total", "unit"}):
                if getattr(self, key):
                    reason = "it cannot be combined with `top`; narrow the list with `where`"
                    raise KeyedError((key,), reason)
            return self
        own = {
            NAMED: tuple(self.named),
            STEP: self.step_names,
            AGE: tuple(map(str, self.cohort.ages)) if self.cohort else (),
        }
        if self.steps and self.funnel:
            raise KeyedError(("funnel",), "give `steps` or `funnel`, not both")
        own = {label: values for label, values in own.items() if values}
        if not self.fields and not own:
            raise ValueError(
                "declare the groups, under `fields`, `named`, `steps`, `funnel` or `cohort`, or "
                "have them found with `top`"
            )
        for label in own.keys() & self.fields.keys():
            kind = {NAMED: "named groups", STEP: "steps", AGE: "cohorts"}[label]
            raise ValueError(f"{kind} use the label {label!r}, so no field can")
        dimensions = {
            label: (*values, *[OTHER] * (self.other and label not in own.keys() - {NAMED}))
            for label, values in (self.fields | own).items()
        }
        count = math.prod(map(len, dimensions.values())) + self.total
        if count > MOST_GROUPS:
            raise ValueError(f"that makes {count:,} groups; the limit is {MOST_GROUPS:,}")
        for label, values in dimensions.items():
            listed = Counter(map(field_text, values))
            ((value, times),) = listed.most_common(1)
            if times > 1:
                raise ValueError(f"{label} has two groups called {value!r}")
        for label, value in self.baseline.items():
            if value not in dimensions.get(label, ()) or (label == STEP and self.step_names):
                reason = f"no group under `fields` or `named` has {label}: {value}"
                raise KeyedError(("baseline",), reason)
        if self.split:
            self._check_split(dimensions)
        return self

    def _check_split(self, dimensions: dict[str, tuple[str, ...]]) -> None:
        if not self.baseline:
            raise KeyedError(("split",), "it needs a `baseline`, such as {variant: a}")
        ((label, baseline),) = self.baseline.items()
        for arm in self.split:
            if arm not in dimensions[label]:
                raise KeyedError(("split", arm), f"no group has {label}: {arm}")
        for arm in dimensions[label]:
            if arm not in self.split and (arm != OTHER or arm == baseline):
                raise KeyedError(("split",), f"give a share for {arm!r} too")

    @property
    def step_names(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.steps or self.funnel)

    @property
    def step_filters(self) -> dict[str, Where]:
        """The filter of each of `steps`, as the key of learned sizes spells them."""
        return {step.name: step.where for step in self.steps}

    @property
    def order_can_change(self) -> bool:
        """Whether the order of the steps is only that of a map's keys, which tools may sort."""
        return isinstance(self.steps, _FromMap) and len(self.steps) > 1

    @property
    def most_memberships(self) -> int:
        """The most groups that one event can be in. Only named groups can overlap."""
        return max(len(self.named), 1) + self.total

    def listed(self, values: Iterable[str]) -> list[Declared]:
        """The groups of a window whose list has these values."""
        assert self.top
        groups = [Declared({self.top.field: value}) for value in (*values, *[OTHER] * self.other)]
        return groups + [Declared({})] * self.total

    def declared(self) -> list[Declared]:
        """The groups. Until a window has its list, each rank stands in for an entry."""
        if self.top:
            return self.listed(f"#{rank}" for rank in range(1, self.top.count + 1))
        dimensions = [
            self._dimension(path, {value: {path: _equals([value], values)} for value in values})
            for path, values in self.fields.items()
        ]
        if self.named:
            dimensions.append(self._dimension(NAMED, self.named))
        if steps := self.steps or self.funnel:
            dimensions.append([Declared({STEP: step.name}, (step.where,)) for step in steps])
        if self.cohort:
            dimensions.append([Declared({AGE: str(age)}) for age in self.cohort.ages])
        groups = [
            Declared(
                {label: value for part in parts for label, value in part.labels.items()},
                tuple(where for part in parts for where in part.where),
                tuple(unless for part in parts for unless in part.unless),
            )
            for parts in itertools.product(*dimensions)
        ]
        # A funnel's first step gives a user their group, so the later ones need not match it.
        later = {step.name: step.where for step in self.funnel[1:]}
        for place, (labels, *_) in enumerate(groups if later else ()):
            if labels[STEP] in later:
                groups[place] = Declared(labels, (later[labels[STEP]],))
        return groups + [Declared({})] * self.total

    def _dimension(self, label: str, members: dict[str, Where]) -> list[Declared]:
        groups = [Declared({label: value}, (where,)) for value, where in members.items()]
        if not self.other:
            return groups
        listed = [{label: _equals(list(members))}] if label in self.fields else members.values()
        return [*groups, Declared({label: OTHER}, unless=tuple(listed))]


def first_step(steps: tuple[str, ...]) -> dict[str, str]:
    """The label that turns a group's labels into those of its first step, if there are steps."""
    return {STEP: steps[0]} if steps else {}


def _equals(values: list[str], listed: tuple[str, ...] = ()) -> ConditionConfig:
    """The condition that matches these values, in every spelling that has no group of its own."""
    taken = set(map(field_text, listed)) if {"true", "false"} & set(map(field_text, values)) else ()
    return ConditionConfig.model_construct(one_of=with_spellings(values, taken))
