"""The errors that a plan's tables would have, for a given number of users."""

import math

import numpy as np

from panstream.core.plan import Group, Plan
from panstream.numerics.masked.noise import MaskedModel
from panstream.questions.catalogue import statistics, variances
from panstream.questions.funnels import step_of

# Relative RMS errors. That of `incidence` is of one count's users, relative to all users.
Errors = dict[str, float]


def rounded(errors: Errors) -> Errors:
    return {name: float(f"{error:.3g}") for name, error in errors.items()}


def errors(
    plan: Plan,
    group: Group,
    users: float,
    names: tuple[str, ...],
    shards: int = 1,
    *,
    final: bool,
) -> Errors:
    """The relative RMS errors of these statistics. The shards' errors are independent."""
    if not names:
        return {}
    known = statistics()
    if plan.masked:
        step = step_of(plan, group.labels) or 0
        model = MaskedModel(group.layout, users / shards, plan.crop, final=final, step=step)
        models = ((name, known[name].masked_variance) for name in names)
        found = {name: np.array([of(model)]) for name, of in models if of}
    else:
        price = plan.allowance.price(final=final)
        found = variances(group.layout, users / shards, names, plan.crop, price)
    return {
        name: float(f"{math.sqrt(variance[0] / shards) / known[name].scale(plan.crop):.3g}")
        for name, variance in found.items()
        if known[name].heading
    }
