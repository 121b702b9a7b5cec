"""The order of a funnel's steps, whatever the order of their releases in a file."""

from collections.abc import Sequence

from panstream.release import Release

# A conversion is rounded to four digits.
_SAME_SHARE = 2e-4


def step_order(releases: Sequence[Release]) -> list[int]:
    """The places of one funnel's releases, from its first step to its last."""
    places = list(range(len(releases)))
    if any(release.step for release in releases):
        return sorted(places, key=lambda at: step.number if (step := releases[at].step) else 0)
    return _by_conversions(releases) or places


def _by_conversions(releases: Sequence[Release]) -> list[int]:
    """Releases before 0.5.0 do not give their place, but each names its share of the step before.

    It is empty where that does not settle the order.
    """
    users = {at: r.distinct_users.value for at, r in enumerate(releases) if r.distinct_users}
    shares = {at: r.conversion.from_previous.value for at, r in enumerate(releases) if r.conversion}
    order = [at for at in users if at not in shares]
    if len(order) != 1 or len(users) < len(releases):
        return []
    while shares:
        before = users[order[-1]]
        would_be = {at: min(users[at] / before, 1) if before else 0 for at in shares}
        fitting = [at for at in shares if abs(shares[at] - would_be[at]) < _SAME_SHARE]
        if not fitting:
            return []
        order.append(fitting[0])
        del shares[fitting[0]]
    return order
