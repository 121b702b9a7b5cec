"""What a config says of an experiment's arms: whether there is one, and their intended sizes."""

import re

from panstream.config.groups import OTHER, Declared, first_step
from panstream.config.query import QueryConfig

# A baseline can also be a country or a platform. Without a `split`, these words tell them apart.
_FIELDS = re.compile(
    r"varia(nt|tion)|experiment|treatment|assignment|abtest|\b(ab|arm|bucket|exp|split|test)s?\b"
)
_BASELINES = re.compile(r"control|baseline|original|holdout|^((group|variant) )?a$|^old$")


def is_experiment(query: QueryConfig) -> bool:
    """Whether users are taken to be assigned at random to the groups that are compared."""
    if not (query.group_by and query.group_by.baseline):
        return False
    ((label, value),) = query.group_by.baseline.items()
    return bool(query.group_by.split or _says(_FIELDS, label) or _says(_BASELINES, value))


def declared_ratio(query: QueryConfig, labels: dict[str, str]) -> float | None:
    """This arm's share of the users over the baseline's, where `split` has them."""
    if not (query.group_by and (split := query.group_by.split)):
        return None
    ((label, value),) = query.group_by.baseline.items()
    return split[labels[label]] / split[value] if labels.get(label) in split else None


def intended_ratio(query: QueryConfig, labels: dict[str, str]) -> float | None:
    """How many times the baseline's users this arm should have. None where that is not known."""
    if not (query.group_by and is_experiment(query) and _counts_whole_arms(query)):
        return None
    ((label, value),) = query.group_by.baseline.items()
    if query.group_by.split or OTHER in (value, labels.get(label, OTHER)):
        return declared_ratio(query, labels)
    if not isinstance(given := query.expected_users, dict):
        return 1
    # Unequal guesses say that the split is not even, but are too rough to say what it is.
    first = labels | first_step(query.group_by.step_names)
    own, base = (
        given.get(Declared(item).name, given.get("default"))
        for item in (first, first | {label: value})
    )
    return 1 if own == base else None


def _counts_whole_arms(query: QueryConfig) -> bool:
    """Whether an arm's size is counted. Under a filter such as `event: paid`, its outcome is."""
    assert query.group_by
    if query.cohort or query.group_by.step_names:
        return not query.cohort
    paths = {path for path, _ in query.conditions} - query.group_by.baseline.keys()
    return all(_says(_FIELDS, path) for path in paths)


def _says(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()))
