"""Names that the config shares with the core. The command line loads them without numpy."""

from enum import StrEnum

# Before and after every event. Both leave room in an int64 for sums with durations.
MIN_MS = -(2**62)
NEVER_MS = 2**62
# After this many pads, a masked window takes only those of its readings and of intrusions.
MOST_TIMED_PADS = 100_000
# One reading tells apart every subset of a funnel's steps.
MOST_FUNNEL_STEPS = 10


class Unit(StrEnum):
    """What a query's epsilon protects."""

    USER = "user"
    EVENT = "event"


class Role(StrEnum):
    """What a query keeps a table for. A table beside the main one is named for its statistic."""

    # The table of one window.
    MAIN = "main"
    # The table that spans two windows in a row, and counts the users who were lost between them.
    GROWTH = "growth"
    # No table, but the name under which the ledger files the surveys of a query's list.
    SURVEY = "survey"


# No query's own name has a control character.
_ENDINGS = {Role.GROWTH: "\x1flost", Role.SURVEY: "\x1fsurvey"}


def table_name(query: str, role: Role) -> str:
    """The name under which plans, ledgers and checkpoints file a query's tables of one role."""
    return query + _ENDINGS.get(role, "")


def role_of(name: str) -> Role:
    return next((role for role, ending in _ENDINGS.items() if name.endswith(ending)), Role.MAIN)


def query_of(name: str) -> str:
    """The query that has tables of this name, as users know it."""
    return name.removesuffix(table_name("", role_of(name)))
