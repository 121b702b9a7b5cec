"""Writes each window's plan, with its part of the budget if the config has one."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from panstream.clock import MIN_MS
from panstream.config.budget import BudgetConfig, arc_sets, own_loss, promise_of
from panstream.config.calendar import slide_at, window_end_ms
from panstream.config.query import QueryConfig
from panstream.config.values import Period, Span
from panstream.core.budget.circle import WHOLE, length
from panstream.core.budget.spending import UNKNOWN, Spending
from panstream.core.budget.terms import Terms
from panstream.core.epsilon import NANOS, to_nanos
from panstream.core.names import Role
from panstream.core.plan import Allowance, Plan
from panstream.core.prices import Rho
from panstream.core.samplers import Entropy, uniform_below
from panstream.core.survey import Survey
from panstream.numerics.readings import Floats
from panstream.planning.budget import refusals
from panstream.planning.budget.allotting import Allotter, points_by_group
from panstream.planning.budget.arcs import Circle, cut
from panstream.planning.budget.periods import Periods
from panstream.planning.budget.shares import INTERIM_SHARE, Demand, users_of
from panstream.planning.budget.splitting import Splitter, recent_cost
from panstream.planning.inputs import Inputs
from panstream.planning.lists.pace import affordable_surveys, left_beside_arcs
from panstream.planning.lists.surveys import Surveys, of_windows, widest_span
from panstream.planning.masked.masker import Masker
from panstream.planning.planner import Grant, make_plan

# A window that would get less than this part of its arcs is skipped.
_LEAST_PART = 0.1
# The unrecorded past is taken as spent in this many steps.
_STEPS = 12
_PARTS_OF_A_PRICE = (1, 0.7, 0.5, 0.25)


class Allocator:
    """Plans the windows of all the tables that `tables_of` gives for a config."""

    def __init__(
        self, queries: Iterable[QueryConfig], budget: BudgetConfig | None, entropy: Entropy
    ) -> None:
        self._queries = {query.name: query for query in queries}
        self._drawing = [
            query for query in self._queries.values() if query.draws and not query.masked
        ]
        self.limit = budget.limit if budget else None
        own = [query for query in self._queries.values() if query.role is Role.MAIN]
        self.pure_nanos = math.ceil(own_loss(own, budget.period_ms) * NANOS) if budget else 0
        masked = [query for query in self._queries.values() if query.masked]
        self._surveys = Surveys([*masked, *self._drawing])
        self.masker = Masker(masked, self.pure_nanos, self._surveys) if masked else None
        self._entropy = entropy
        self._salt = uniform_below(2**64, entropy) if budget else 0
        self._chosen_for: object = None
        self._chosen: Terms | None = None
        self._allotter = Allotter(self._drawing)

    def terms(self, inputs: Inputs, start_ms: int = 0) -> tuple[Terms, dict[str, Floats]]:
        """The terms at this time, and the best share of the circle for each group then."""
        terms, users = self._terms(inputs, start_ms), {**inputs.users, **inputs.sized}
        return terms, self._allotter.shares(terms, users, inputs.shards, start_ms)

    def _terms(self, inputs: Inputs, start_ms: int) -> Terms:
        return of_windows(self.survey_terms(inputs, start_ms))

    def survey_terms(self, inputs: Inputs, start_ms: int) -> Terms:
        """Choose the terms, with what they set aside for surveys, and again as the past moves on.

        They go by the configured sizes of all queries, ended ones too: the proof needs a cap that
        no release has moved.
        """
        assert self.limit
        spending, period_ms = inputs.spending, self.limit.period_ms
        salt = self._salt if spending.salt is None else spending.salt
        subject = (salt, inputs.shards, start_ms * _STEPS // period_ms)
        if self._chosen is None or subject != self._chosen_for:
            splitter = Splitter(self.limit, self.pure_nanos, self._drawing, salt, self._surveys)
            self._chosen_for, self._chosen = subject, splitter.unsplit
            if self.masker:
                self._chosen = self.masker.terms(splitter.unsplit)
            if self._drawing:
                places = [item.terms for item in spending.charges if item.terms is not None]
                last = spending.terms[places[-1]] if places else None
                guesses = {q.name: users_of(q, q.users_by_group) for q in self._drawing}
                expected = Demand(self._drawing, guesses, period_ms, inputs.shards)
                self._chosen = splitter.choose(expected, recent_cost(spending, period_ms), last)
        return self._chosen

    def plan(
        self, query: QueryConfig, stretch: Span, inputs: Inputs, left: Allowance | None = None
    ) -> Plan:
        """Plan one window, within `left` if it has already spent some. Raises SkippedError."""
        window = Span(stretch.start_ms, window_end_ms(query, stretch))
        terms = self._terms(inputs, window.start_ms) if self.limit else None
        if not query.groups:
            raise refusals.SkippedError(query.name, window.start_ms, "it knows of no value yet")
        users = [inputs.users[query.name][slot] for slot in query.slots]
        if terms and self.masker and query.masked:
            whole = self.survey_terms(inputs, window.start_ms)
            grant = self.masker.grant(query, window, whole, inputs, left)
            return replace(make_plan(query, window, self._entropy, grant), terms=terms)
        allowance = self._grant(query, window, inputs, left) if query.draws else left
        plan = make_plan(query, window, self._entropy, allowance, users, inputs.shards)
        if terms and query.draws and plan.exposure_nanos * terms.laps > terms.exposure_nanos:
            assert isinstance(allowance, Grant)
            sole = Allowance.of(plan.state_nanos, Rho(plan.allowance.released_nanos))
            allowance = allowance._replace(allowance=sole)
            plan = make_plan(query, window, self._entropy, allowance, users, inputs.shards)
        return replace(plan, terms=terms)

    def survey(
        self, query: QueryConfig, span: Span, inputs: Inputs, window_start_ms: int
    ) -> Survey:
        """Plan the survey for one window of a list, without charging it. Raises SkippedError."""
        terms, spending = self.survey_terms(inputs, window_start_ms), inputs.spending
        if not (usual_nanos := self._surveys.prices(terms)[query.name]):
            reason = "the budget is too small for so many surveys; use longer windows"
            raise refusals.NoSurveyError(query.name, window_start_ms, reason)
        periods = Periods(query, span, window_start_ms, spending, terms, self.pure_nanos)
        to_come = np.maximum(self._surveys.to_come(periods, terms), usual_nanos)
        if self.masker:
            left = self.masker.left_for_surveys(periods, terms, inputs, window_start_ms, to_come)
        else:
            left = left_beside_arcs(periods, terms)
        for survey in affordable_surveys(query, span, terms, usual_nanos, periods, left, to_come):
            if spending.allows(spending.survey_charge(query.name, terms, survey.rho_nanos, span)):
                return survey
        raise refusals.no_survey(query.name, window_start_ms)

    def _grant(
        self, query: QueryConfig, window: Span, inputs: Inputs, left: Allowance | None
    ) -> Grant:
        terms, shares = self.terms(inputs, window.start_ms)
        circle, lengths = self._circle(inputs, window.start_ms)
        holds = [
            hold
            for hold in inputs.holds
            if hold.shards != inputs.shards
            or (hold.start_ms < window.end_ms + query.grace_ms and window.start_ms < hold.closes_ms)
        ]
        usual, interims = circle.usual_rho_nanos(query), query.interims(window.longest_ms)
        if usual < 10 * (interims + 1):
            reason = "the budget is too small for so many releases; use longer windows"
            raise refusals.SkippedError(query.name, window.start_ms, reason)
        # A share that has just been raised is no reason to give up the arcs that a query has.
        accustomed = min(lengths[query.name], circle.last_length(query) or lengths[query.name])
        least = max(_LEAST_PART * accustomed, 2 * len(query.groups))
        arcs, rho_nanos = circle.offer(query, window, holds)
        if length(arcs) < least:
            if holds and length(circle.offer(query, window, ()).arcs) >= least:
                raise refusals.held(query.name, window.start_ms, holds)
            charge = inputs.spending.charge_for(query.name, terms, WHOLE, usual, *window)
            raise refusals.spent(inputs.spending, charge)

        points = points_by_group(shares[query.name][list(query.slots)], length(arcs))
        if left:
            rho_nanos, interims = min(rho_nanos, left.final_nanos), 0
        each = max(int(rho_nanos * INTERIM_SHARE) // interims, 1) if interims else 0
        state_nanos = terms.state_nanos // terms.laps
        allowance = Allowance.of(state_nanos, Rho(rho_nanos - each * interims), each, interims)
        return Grant(allowance, cut(arcs, points), guards=query.name not in inputs.sized)

    def _circle(self, inputs: Inputs, start_ms: int) -> tuple[Circle, dict[str, int]]:
        terms, shares = self.terms(inputs, start_ms)
        lengths = self._allotter.lengths(
            inputs.spending, terms, shares, inputs.sized, inputs.shards
        )
        return Circle(terms, inputs.spending, self._queries, lengths), lengths

    def assume_past(self, inputs: Inputs, until_ms: int, known_until_ms: Mapping[str, int]) -> None:
        """Records the period before `until_ms` as if this config had used up the whole budget.

        `known_until_ms` says how far each query's windows had come, where that is known.
        """
        assert self.limit
        spending, period_ms = inputs.spending, self.limit.period_ms
        terms = self._terms(inputs, until_ms)
        circle, lengths = self._circle(inputs, until_ms)
        prices = self.masker.prices(terms, inputs, until_ms) if self.masker else {}
        whole = self.survey_terms(inputs, until_ms)
        survey_prices = self._surveys.prices(whole)
        for name, query in self._queries.items():
            known_ms = known_until_ms.get(name, MIN_MS)
            end_ms = until_ms + 1 if known_ms == MIN_MS else known_ms
            pure_nanos = to_nanos(promise_of(query).table_epsilon) * query.epsilons_per_window
            for window, step_ms, count in _runs(query, until_ms - period_ms, end_ms):
                if query.draws and name not in lengths and name not in prices:
                    continue
                if nanos := survey_prices.get(name):
                    charge = spending.survey_charge(name, whole, nanos, widest_span(window))
                    spending.add(replace(charge, step_ms=step_ms, count=count))
                if query.masked:
                    charge = spending.charge_for(name, terms, WHOLE, int(prices[name]), *window)
                elif query.draws:
                    offer = circle.offer(query, window, ())
                    charge = spending.charge_for(name, terms, *offer, *window)
                else:
                    charge = spending.charge_for(UNKNOWN, terms, (), pure_nanos, *window)
                if charge.arcs or not query.draws:
                    spending.add(replace(charge, step_ms=step_ms, count=count))
        spare_nanos = self.limit.epsilon_nanos // self.limit.breaches - self.pure_nanos
        if not (self._drawing or self.masker) and spare_nanos > _STEPS:
            first_ms, step_ms = until_ms - period_ms, max(period_ms // _STEPS, 1)
            nanos = spare_nanos // (_STEPS + 2)
            charge = spending.charge_for(UNKNOWN, terms, (), nanos, first_ms, first_ms + step_ms)
            spending.add(replace(charge, step_ms=step_ms, count=_STEPS))


def afforded(plan: Plan, spending: Spending) -> Plan:
    """The plan, with noisier readings if the ledger would refuse it.

    After an edit or a loss of state, the pace can misjudge what a window's arcs have left.
    """
    allowance = plan.allowance
    for part in _PARTS_OF_A_PRICE if plan.shares_circle else ():
        final, interim = (
            math.ceil(n * part) for n in (allowance.final_nanos, allowance.interim_nanos)
        )
        cheaper = replace(allowance, final_nanos=final, interim_nanos=interim)
        charge = spending.charge_for(
            plan.query, plan.terms, plan.arcs, cheaper.released_nanos, plan.start_ms, plan.end_ms
        )
        if spending.has(charge) or spending.allows(charge):
            return replace(plan, allowance=cheaper)
    return plan


def _runs(query: QueryConfig, from_ms: int, until_ms: int) -> Iterable[tuple[Span, int, int]]:
    """The windows that start in this time, as a first window, a step and a count."""
    period = query.slide or query.window
    if not isinstance(period, Period):
        if isinstance(period, Span) and period.start_ms < until_ms:
            yield period, 1, 1
        return
    sets, turn = arc_sets(query), 0
    while (stretch := slide_at(query, from_ms, turn)).start_ms < until_ms:
        window, step_ms = Span(stretch.start_ms, window_end_ms(query, stretch)), sets * period.count
        if period.unit != "ms":
            yield window, 1, 1
        elif turn < sets:
            yield window, step_ms, len(range(window.start_ms, until_ms, step_ms))
        else:
            return
        turn += 1
