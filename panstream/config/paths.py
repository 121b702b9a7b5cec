"""Paths to the fields of a record, such as `context.app`, `items.*.price` or `a[schema=x].id`."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

# The step into every item of a list.
EVERY = "*"
MOST_FORKS = 4

_SELECTOR = r"\[[^\[\]=]+=[^\[\]]*\]"
# A selector's value may hold dots. Other brackets belong to a name, as in `user[id]`.
_STEP = re.compile(rf"{_SELECTOR}|(?:(?!{_SELECTOR})[^.])+")
_IS_SELECTOR = re.compile(_SELECTOR).fullmatch


class Selector(NamedTuple):
    """The step into the items of a list that have this value at these steps."""

    steps: list[str]
    value: str


def steps_of(path: str) -> list[str]:
    return _STEP.findall(path)


def path_of(steps: Sequence[str]) -> str:
    return "".join(step if _IS_SELECTOR(step) else f".{step}" for step in steps).removeprefix(".")


def selector_of(step: str) -> Selector | None:
    if not _IS_SELECTOR(step):
        return None
    path, _, value = step[1:-1].partition("=")
    return Selector(path.strip().split("."), value.strip(" '"))


def is_fork(step: str) -> bool:
    """Whether this step can lead to several values."""
    return step == EVERY or bool(_IS_SELECTOR(step))


def stem_of(steps: Sequence[str]) -> Sequence[str]:
    """The steps before the first fork."""
    return list(itertools.takewhile(lambda step: not is_fork(step), steps))


def forks(path: str) -> bool:
    """Whether one record can have several values at this path."""
    return any(map(is_fork, steps_of(path)))


def field_path(value: str) -> str:
    steps = steps_of(value)
    if not steps or path_of(steps) != value or re.search(r'["\\\x00-\x1f]', value):
        raise ValueError(f"{value!r} is not a field name or a dotted path, such as context.user_id")
    if sum(map(is_fork, steps)) > MOST_FORKS:
        raise ValueError(f"{value!r} leads into more than {MOST_FORKS} lists")
    return value


def single_path(value: str) -> str:
    """A path for what a record has only one of. Under a selector, the first item is taken."""
    if EVERY in steps_of(value)[1:]:
        raise ValueError(
            f"{value!r} gives every item of a list, and one value is needed here. Pick an item, as "
            "in items.0.id or items[kind=user].id"
        )
    return value
