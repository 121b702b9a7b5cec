"""What a learner may ask, and how a question is written down."""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol

from panstream.errors import ConfigError, PanstreamError
from panstream.release import Estimate

# Each attribute that is named must be true, or must be false. An attribute is a column or field
# that holds yes or no, or else `name=value`.
Conditions = Mapping[str, bool]


class Oracle(Protocol):
    def share(self, where: Conditions, *, confidence: float = 0.95) -> Estimate:
        """The share of the population that meets all the conditions."""
        ...


class UnansweredError(PanstreamError):
    """The budget is spent, or the answer was never published."""


def written(where: Conditions) -> str:
    return " & ".join(f"{'' if holds else '!'}{name}" for name, holds in where.items())


def parsed(text: str) -> dict[str, bool]:
    parts = [part.strip() for part in text.split("&")]
    return {part.removeprefix("!").strip(): not part.startswith("!") for part in parts}


def check_writable(attributes: Sequence[str]) -> None:
    for name in attributes:
        if re.search(r"&|^!", name):
            raise ConfigError(f"{name!r} cannot be part of a group's name: it has a & or a first !")


def field_and_value(attribute: str) -> tuple[str, str | None]:
    field, equals, value = attribute.partition("=")
    return field.strip(), value.strip() if equals else None
