"""Amounts: the total, the mean and the quantiles of what each user spent, up to a cap."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from panstream.config.groups import STEP
from panstream.config.query import QueryConfig
from panstream.config.section import KeyedError
from panstream.core.cells.amounts import Amounts
from panstream.core.cells.sketch import Indices
from panstream.core.epsilon import HEAVY, light_weight
from panstream.core.keeper.readings import CappedSum, Histogram
from panstream.core.plan import Plan
from panstream.core.samplers import Entropy
from panstream.numerics.amounts.quantiles import quantiles
from panstream.numerics.amounts.totals import Totals
from panstream.numerics.intervals import Normal
from panstream.numerics.masked.capped import amount_digits
from panstream.numerics.masked.noise import MaskedModel, capped_sum
from panstream.numerics.readings import Floats
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import (
    Answers,
    Comparison,
    Fields,
    Observation,
    Question,
    Room,
    Sizing,
    Statistic,
    Wanted,
    Weigher,
)
from panstream.questions.shared.capped import (
    AT_CAP_WEIGHT,
    as_figure,
    best_bins,
    total_variance,
    totals_of,
)
from panstream.questions.shared.counts import key_of
from panstream.questions.users import DENSITY
from panstream.release import Amount, Release

NAMES = {"amount", "amount_quantiles"}
AMOUNT_CAP = ("amount.cap",)
# These flags say nothing against a release's other figures.
AMOUNT_FLAGS = frozenset({"capped", "no_amounts"})
# An amount is counted in this many units of the cap. The cell's weights still fit in one draw.
UNITS = 1024
_QUANTILE_BINS = 16
# Users who share a masked cell share its cap, so those tables are kept nearly empty.
_CELLS_PER_USER = 32
# Plans assume that the mean user's amount is this share of the cap.
_TYPICAL = 0.4
# With a keeper, one event counts for at most this many caps, so that a refund can undo it.
_MOST_CAPS = 2**15


def _counters(room: Room) -> list[Amounts]:
    light = light_weight(room.allowance.state_nanos)
    sketch = Amounts(light, HEAVY, UNITS, 1, size=room.size, stride=room.stride)
    fewest = _QUANTILE_BINS if room.required.asks("amount_quantiles") else 1
    return [replace(sketch, bins=best_bins(room, sketch, NAMES, fewest))]


def _masked_variance(model: MaskedModel) -> float:
    reading = capped_sum(model.readings, of_events=False)
    assert reading
    noise = model.noise_of(reading) / (_TYPICAL * UNITS) ** 2
    return noise + (0.06 * model.load) ** 2 + model.collisions


_CELLS = Sizing(
    Amounts,
    _counters,
    shares=lambda _: (0.5, 1, 1.5, 2, 3),
    values=lambda _: 2 * UNITS,
    factors=(1.6, 4),
)
_TOTAL = Statistic(
    "amount",
    (DENSITY, _CELLS),
    lambda model: total_variance(model, model.layout.of(Amounts)[0], _TYPICAL),
    12,
    "their amounts, up to {query.amount.cap:g} each",
    "amount",
    rests_on=("distinct_users",),
    survives_intrusion=False,
    masked_variance=_masked_variance,
)


class AmountQuestion(Question):
    statistics = (
        _TOTAL,
        _TOTAL._replace(name="amount_quantiles", weight=6, heading="", made_of="amount"),
    )
    figures = (
        Figure(
            "amount.total",
            Form.QUANTITY,
            "The sum of the users' capped amounts",
            Place.HEADLINE,
            label="amount total (up to {release.amount.cap:,.15g} a user)",
            title="Total (up to {release.amount.cap:,.15g} a user)",
            adds_up=True,
            caps=AMOUNT_CAP,
        ),
        Figure(
            "amount.mean",
            Form.QUANTITY,
            "The mean capped amount of the users seen",
            Place.BESIDE_TREND,
            label="amount mean (up to {release.amount.cap:,.15g})",
            title="For each user (up to {release.amount.cap:,.15g})",
            caps=AMOUNT_CAP,
        ),
        Figure(
            "amount.quantiles",
            Form.QUANTITY,
            "A quantile of the users' capped amounts",
            label="{item.q:.0%} of users had at most",
            title="{item.q:.0%} of users had at most (counting up to {release.amount.cap:,.15g})",
            is_single=False,
            caps=AMOUNT_CAP,
        ),
        Figure(
            "amount.at_cap",
            Form.COUNT,
            "Users whose amount reached the cap",
            label="users at the cap of {release.amount.cap:,.15g}",
            caps=AMOUNT_CAP,
        ),
    )
    title = "Amount for each user"
    note = (
        "The total leaves out what users had beyond the cap. "
        "Without a keeper, users just under the cap can count as at it."
    )

    def check(self, query: QueryConfig) -> None:
        if NAMES & {*query.statistics, *query.interim_statistics} and not query.amount:
            raise KeyedError(("amount",), "name the amounts, as in {field: price, cap: 100}")
        if query.amount and not NAMES & {*query.statistics}:
            raise KeyedError(("statistics",), "list amount or amount_quantiles, or drop `amount`")

    def gives(self, query: QueryConfig, path: str) -> bool:
        return query.amount is not None if path == "amount.at_cap" else super().gives(query, path)

    def fields(self, query: QueryConfig) -> Fields:
        return Fields(
            numbers=frozenset(query.amount.field if self.settings(query) and query.amount else ())
        )

    def settings(self, query: QueryConfig) -> dict[str, Any]:
        if not (query.amount and NAMES & {*query.statistics}):
            return {}
        first, *later = query.amount.field
        paths = {"weight_path": first, "later_paths": tuple(later)}
        return paths | {"cap": query.amount.cap, "scale": query.amount.scale}

    def weigher(self, plan: Plan) -> Weigher | None:
        cap, caps = plan.questions.cap, (-_MOST_CAPS, _MOST_CAPS) if plan.masked else (0, 1)
        return partial(_in_units, cap, caps) if cap and NAMES & {*plan.statistics} else None

    def readings(
        self, query: QueryConfig, names: Collection[str], users: Sequence[float]
    ) -> Iterator[Wanted]:
        for place, count in enumerate(users):
            wanted = partial(Wanted, tables=((place, 1),), cells_per_user=_CELLS_PER_USER, bits=32)
            if "amount" in names:
                yield wanted(partial(CappedSum, cap=UNITS), variance=0.5 / (_TYPICAL * count) ** 2)
            if "amount_quantiles" in names:
                # Each bin adds noise to the running totals, so few users get few bins.
                bins = 16 if count < 2_000 else 32 if count < 20_000 else 64
                edges = (1, *range(UNITS // bins // 2, UNITS, UNITS // bins), UNITS)
                yield wanted(partial(Histogram, edges=edges, signed=True), variance=6 / count**2)
            elif "amount" in names:
                ends = partial(Histogram, edges=(1, UNITS), signed=True)
                yield wanted(ends, variance=AT_CAP_WEIGHT / count**2)

    def answer(self, seen: Observation) -> Answers:
        if not NAMES & {*seen.wanted}:
            return {}
        users, cap = Normal.of(seen.users), seen.measurement.plan.questions.cap
        if not (cap and (totals := totals_of(seen.measurement, users, Amounts))):
            return {}
        raised = {"capped": totals.is_capped, "no_amounts": totals.is_empty(users)}
        flags = [name for name, holds in raised.items() if holds]
        figure = as_figure(totals, cap, flags)
        return {"amount": _amount(totals, seen, cap), "amount.total": figure, "flags": flags}

    def compare(self, group: Comparison) -> Answers:
        """A step such as a view, or a list's entry, may well have no amounts if another has."""
        release = group.release
        steps = (key_of(release.group | {STEP: name}) for name in group.plan.questions.steps)
        others = group.releases if group.plan.questions.top else steps
        if "no_amounts" in release.flags and any(
            _has_amounts(group.releases[key]) for key in others if key in group.releases
        ):
            group.release = replace(release, flags=[x for x in release.flags if x != "no_amounts"])
        return {}


def _has_amounts(release: Release) -> bool:
    if not release.amount or "no_amounts" in release.flags:
        return False
    shown = [release.amount.total, *(release.amount.quantiles or ())]
    return any(item and item.low > 0 for item in shown)


def _in_units(cap: float, caps: tuple[int, int], amounts: Floats, entropy: Entropy) -> Indices:
    """Each amount in units of the cap, rounded at random, and held between so many caps."""
    np.nan_to_num(amounts, copy=False)
    np.clip(amounts, caps[0] * cap, caps[1] * cap, out=amounts)
    amounts *= UNITS / cap
    amounts += np.frombuffer(entropy(4 * amounts.size), "<u4") / 2**32
    units = np.floor(amounts, out=amounts).astype(np.intp)
    amounts.fill(0)
    return units


def _amount(totals: Totals, seen: Observation, cap: float) -> Amount:
    users, wanted, digits = seen.users, seen.wanted, amount_digits(cap)
    amount = Amount(cap=cap, at_cap=totals.users_at_cap(users))
    if "amount" in wanted:
        total = totals.estimate(users, cap, max(digits - 2, 0))
        amount = replace(amount, total=total, mean=totals.mean(users, cap, digits))
    if "amount_quantiles" in wanted and totals.above:
        amount = replace(amount, quantiles=quantiles(totals.above, cap, digits))
    return amount
