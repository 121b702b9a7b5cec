"""The smallest lift over a baseline that a comparison would find four times in five."""

import math
from collections.abc import Callable, Mapping

from panstream.config.groups import first_step
from panstream.config.query import QueryConfig
from panstream.questions.shared.counts import key_of

Labels = dict[str, str]
# The relative error that noise gives a group's count, if it has so many users.
Noise = Callable[[Labels, float], float]

# A difference is found four times in five when it is this many standard errors large.
_DETECTED_ERRORS = 2.8
# A lift adds users, and so variance, which asks for a larger lift. This many rounds settle it.
_ROUNDS = 3
# Beyond this, a lift would only overfill the tables that were planned.
_MOST_FOLLOWED = 3


def arm_sizes(query: QueryConfig) -> dict[str, float]:
    """The users of each group, by `key_of`. A `split` shares out those of all the arms."""
    expected = zip(query.groups, query.users_by_group, strict=True)
    sizes = {key_of(group.labels): float(users) for group, users in expected}
    if not (query.group_by and (split := query.group_by.split)):
        return sizes
    (label,), shared = query.group_by.baseline, dict(sizes)
    for labels in (group.labels for group in query.groups if group.labels.get(label) in split):
        together = sum(sizes[key_of(labels | {label: arm})] for arm in split)
        shared[key_of(labels)] = together * split[labels[label]] / sum(split.values())
    return shared


def smallest_lift(
    query: QueryConfig, labels: Labels, sizes: Mapping[str, float], noise: Noise
) -> float | None:
    """As a share of the baseline's figure. None for a group that is not compared."""
    if not (labels and query.group_by) or (base := labels | query.group_by.baseline) == labels:
        return None
    first = first_step(query.group_by.step_names)
    if first and labels | first == labels:
        return None
    own_users, base_users = sizes[key_of(labels)], sizes[key_of(base)]
    rate = 0.0
    if first:
        own_users = base_users * sizes[key_of(labels | first)] / sizes[key_of(base | first)]
        # Equal guesses for the steps do not tell the rate. A low one leaves the most to chance.
        rate = base_users / sizes[key_of(base | first)]
        rate *= rate < 1

    def variance(arm: Labels, users: float, times: float) -> float:
        """Of the arm's figure, relative to what that would be with no lift."""
        relative = noise(arm, times * users) ** 2 + max(1 - times * rate, 0) / (times * users)
        if first:
            relative += noise(arm | first, sizes[key_of(arm | first)]) ** 2
        return times**2 * relative

    lift, of_base = 0.0, variance(base, base_users, 1)
    for _ in range(_ROUNDS):
        of_own = variance(labels, own_users, 1 + min(lift, _MOST_FOLLOWED))
        lift = _DETECTED_ERRORS * math.sqrt(of_base + of_own)
    return float(f"{lift:.3g}")
