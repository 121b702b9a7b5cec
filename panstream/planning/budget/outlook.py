"""What a config with a budget will cost and how wrong it will be, before any event is read."""

import heapq
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from panstream.clock import UNIT_MS
from panstream.config.budget import BudgetConfig, own_loss, windows_open
from panstream.config.calendar import stretch_from, window_end_ms
from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.circle import WHOLE
from panstream.core.budget.spending import Cost, Spending
from panstream.core.budget.terms import Terms
from panstream.core.epsilon import NANOS
from panstream.core.ledger import Ledger
from panstream.core.plan import Plan
from panstream.core.survey import Survey
from panstream.errors import ConfigError
from panstream.planning.budget.allocator import Allocator, afforded
from panstream.planning.budget.listing import stretches, survey_line, table_line
from panstream.planning.budget.refusals import SkippedError, loss
from panstream.planning.budget.shares import Demand, users_of
from panstream.planning.budget.splitting import split_of
from panstream.planning.forecast import PERIOD_DAYS, Forecast, forecast_of, unguessed_in_words
from panstream.planning.inputs import Inputs
from panstream.planning.lists.depth import SurveyForecast, finds_nothing
from panstream.planning.lists.surveys import widest_span
from panstream.planning.predicted import Errors
from panstream.questions.catalogue import statistics, tables_of

THREE_YEARS_MS = 1096 * UNIT_MS["d"]
# A change is worth naming if it leaves no more than this part of the error.
_WORTH_NAMING = 0.9


class Outlook:
    """The plans that a daemon would make from `now_ms` on, if its guesses of the sizes hold."""

    def __init__(self, config: Config, shards: int, now_ms: int) -> None:
        assert config.budget
        self._config, self._budget = config, config.budget
        self._shards, self.now_ms = shards, now_ms
        self.drawing = [query for query in config.queries if query.draws]
        self.masked = any(query.masked for query in self.drawing)
        self._queries = tables_of(config.queries)
        self._allocator = Allocator(self._queries, config.budget, bytes)
        self.terms = self._allocator.survey_terms(self._inputs(Spending()), 0)

    def counterpart(self) -> "Outlook | None":
        """The same with a keeper if this has none, and without if it has. None if none can be."""
        known = statistics()
        asked = {name for q in self.drawing for name in (*q.statistics, *q.interim_statistics)}
        if not all(known[known[name].made_of or name].masked_variance for name in asked):
            return None
        queries = [query.with_keeper(has_one=not self.masked) for query in self._config.queries]
        return self._with(queries, self._budget, self._shards)

    def loss_over(self, length_ms: int) -> float:
        """What one id can lose in so long a time, with `breaches` copies of the state in all."""
        periods = math.ceil(length_ms / self.terms.limit.period_ms)
        pure_nanos = math.ceil(own_loss(self._config.queries, length_ms) * NANOS)
        terms = self.terms
        rho_nanos = periods * (terms.rho_nanos + terms.survey_nanos)
        surveyed = Fraction(bool(terms.survey_nanos))
        cost = Cost(terms.state_nanos, terms.exposure_nanos, pure_nanos, rho_nanos, (), surveyed)
        return round(loss(cost, terms.limit), 3)

    def delta_over(self, length_ms: int) -> float:
        """The delta that goes with that loss. Surveys have half the budget's in every period."""
        limit = self.terms.limit
        periods = math.ceil(length_ms / limit.period_ms)
        return limit.delta * (1 + periods) / 2 if self.terms.survey_nanos else limit.delta

    def with_query(self, query: QueryConfig) -> "Outlook":
        return self._with([*self._config.queries, query], self._budget, self._shards)

    def typical_errors(self, queries: Sequence[QueryConfig]) -> dict[str, Errors]:
        return {q.name: self.describe(q, self._first_plan(q)).typical_error for q in queries}

    def forecast(self, query: QueryConfig) -> Forecast:
        result = self.describe(query, plan := self._first_plan(query))
        if query.top:
            survey = SurveyForecast.of(query, self._survey(query, self._first(query), Ledger()))
            warnings = [*result.warnings, *filter(None, [finds_nothing(query, survey)])]
            result = replace(result, survey=survey, warnings=warnings)
        if not query.masked:
            return result
        others = tables_of([query])[:-1]
        size = sum(self._first_plan(table).size_bytes * windows_open(table) for table in others)
        size += plan.size_bytes * windows_open(query)
        return replace(result, open_bytes=size * self._shards)

    def describe(self, query: QueryConfig, plan: Plan) -> Forecast:
        losses = {name: self.loss_over(days * UNIT_MS["d"]) for name, days in PERIOD_DAYS.items()}
        summary = (
            f"It draws on the budget of {self._budget.epsilon:g} in any {self._budget.period}, "
            "which covers all queries together. Its releases are priced in rho."
        )
        if query.masked and query.is_funnel:
            summary += " Each step counts the users who did all the steps up to it."
        if text := unguessed_in_words(query):
            summary += f" {text[0].upper()}{text[1:]}"
        return forecast_of(query, plan, self._shards, self._budget.epsilon, losses, summary)

    def has_room(self, stretch: Span, spending: Spending) -> bool:
        """Whether, after this spending, a window at this time could be charged anything at all."""
        terms = self._allocator.terms(self._inputs(spending), stretch.start_ms)[0]
        return spending.allows(spending.charge_for("", terms, WHOLE, 1, *stretch))

    def affordable(self, query: QueryConfig, stretch: Span, spending: Spending) -> Plan | None:
        """The plan that a window would get after this spending. None if it would be skipped."""
        try:
            plan = afforded(self._allocator.plan(query, stretch, self._inputs(spending)), spending)
        except SkippedError:
            return None
        nanos, window = plan.allowance.released_nanos, (plan.start_ms, plan.end_ms)
        charge = spending.charge_for(plan.query, plan.terms, plan.arcs, nanos, *window)
        return plan if spending.allows(charge) else None

    def advice(self) -> list[tuple[str, float]]:
        """Changes, each with the part of the typical error that it leaves. The best comes first."""
        queries, budget = self._config.queries, self._budget

        def changed(**update: Any) -> list[QueryConfig]:
            return [query.model_copy(update=update) if query.draws else query for query in queries]

        alone = ("distinct_users",)
        larger = budget.model_copy(update={"epsilon": 2 * budget.epsilon})
        options = {
            "set `grace: 0s`, if events are never late": (
                changed(grace_ms=0, provisional_after_ms=None),
                budget,
                self._shards,
            ),
            "leave out publish_every and provisional_after": (
                changed(publish_every_ms=None, provisional_after_ms=None),
                budget,
                self._shards,
            ),
            "ask for distinct_users alone": (changed(statistics=alone), budget, self._shards),
            "use `scale: single`": (queries, budget, 1),
            f"agree on a budget of {larger.epsilon:g}": (queries, larger, self._shards),
        }
        error = self._masked_error if self.masked else _noisy_error
        before = error(queries, budget, self._shards)
        found = [(text, error(*option) / before) for text, option in options.items() if before]
        return sorted(
            (item for item in found if item[1] <= _WORTH_NAMING), key=lambda item: item[1]
        )

    def tables(self) -> Iterator[dict[str, Any]]:
        """The tables and surveys of the windows that touch the next two periods, in order."""
        ledger = Ledger()
        until_ms = self.now_ms + 2 * self.terms.limit.period_ms
        windows = [stretches(query, self.now_ms, until_ms) for query in self._queries]
        for stretch, query in heapq.merge(*windows, key=lambda item: item[0].start_ms):
            if query.top:
                survey = self._survey(query, stretch, ledger)
                survey.charge(ledger, self.terms.limit)
                yield survey_line(survey)
            plan = self._plan(query, stretch, ledger)
            ledger.reserve(plan)
            for place in range(len(plan.groups)):
                yield table_line(query, plan, place, self.now_ms)

    def _with(self, queries: Sequence[QueryConfig], budget: BudgetConfig, shards: int) -> "Outlook":
        config = self._config.model_copy(update={"queries": tuple(queries), "budget": budget})
        return Outlook(config, shards, self.now_ms)

    def _masked_error(
        self, queries: Sequence[QueryConfig], budget: BudgetConfig, shards: int
    ) -> float:
        """The RMS error of the users. It takes real plans, since collisions add to the noise."""
        changed = self._with(queries, budget, shards)
        counting = {query.name for query in self.drawing if "distinct_users" in query.statistics}
        asked = [query for query in changed.drawing if query.name in counting]
        squares = [item["distinct_users"] ** 2 for item in changed.typical_errors(asked).values()]
        return math.sqrt(fmean(squares, [query.weight for query in asked])) if asked else 0

    def _first(self, query: QueryConfig) -> Span:
        stretch = stretch_from(query, self.now_ms) or query.fixed_span
        assert stretch
        return stretch

    def _first_plan(self, query: QueryConfig) -> Plan:
        return self._plan(query, self._first(query), Ledger())

    def _survey(self, query: QueryConfig, stretch: Span, ledger: Ledger) -> Survey:
        window = Span(stretch.start_ms, window_end_ms(query, stretch))
        span = window if query.window == "all" else widest_span(window)
        try:
            return self._allocator.survey(query, span, self._inputs(ledger.spending), window[0])
        except SkippedError as error:
            raise ConfigError(str(error)) from None

    def _inputs(self, spending: Spending) -> Inputs:
        users = {query.name: users_of(query, query.users_by_group) for query in self._queries}
        return Inputs(spending, users, shards=self._shards)

    def _plan(self, query: QueryConfig, stretch: Span, ledger: Ledger) -> Plan:
        try:
            return self._allocator.plan(query, stretch, self._inputs(ledger.spending))
        except SkippedError as error:
            raise ConfigError(str(error)) from None


def budget_line(terms: Terms) -> dict[str, Any]:
    limit = terms.limit
    surveys = {"rho": terms.survey_nanos / NANOS, "delta": limit.delta / 2}
    return {
        "epsilon": limit.epsilon_nanos / NANOS,
        "delta": limit.delta,
        "breaches": limit.breaches,
        "state": terms.state_nanos / NANOS,
        "rho": (terms.rho_nanos + terms.survey_nanos) / NANOS,
        "period": limit.period,
        **({"laps": terms.laps} if terms.state_nanos else {"keeper": True}),
        **({"surveys": surveys} if terms.survey_nanos else {}),
    }


def _noisy_error(queries: Sequence[QueryConfig], budget: BudgetConfig, shards: int) -> float:
    """The root of the weighted mean of the relative variances."""
    queries = tables_of(queries)
    users = {query.name: users_of(query, query.users_by_group) for query in queries}
    allocator, inputs = Allocator(queries, budget, bytes), Inputs(Spending(), users, shards=shards)
    terms, _ = allocator.terms(inputs)
    drawing = [query for query in queries if query.draws]
    total = Demand(drawing, users, budget.period_ms, shards).errors([split_of(terms)])[0]
    return math.sqrt(max(total, 1e-30) / sum(query.weight for query in drawing))
