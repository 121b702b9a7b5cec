"""Plans and charges a config's surveys and windows in order, as the daemon would."""

import heapq
import itertools
from collections import defaultdict

from benchmarks.keeper.configs import config_of, counting
from panstream.config.calendar import slide_at, window_end_ms
from panstream.config.values import Span
from panstream.planning.budget.allocator import Allocator
from panstream.planning.budget.refusals import NoSurveyError
from panstream.planning.inputs import Inputs
from panstream.planning.lists.surveys import widest_span
from tests.support.core import DAY, MARCH, seeded

WEEKLY, MONTHLY = counting("weekly", "1w", 150_000), counting("monthly", "1mo", 500_000)


def top(name, window="1w", users=150_000, count=3, **rest):
    return counting(name, window, users, group_by={"top": {"field": "f", "count": count}}, **rest)


def declared(name, sizes, window="1w", **group_by):
    users = {f"v{place}": size for place, size in enumerate(sizes)}
    return counting(name, window, users, group_by={"fields": {"f": [*users]}} | group_by)


class Planner:
    def __init__(self, queries, ledger, *, keeper, epsilon=8, shards=1):
        self.config, self.ledger = config_of(queries, epsilon, keeper=keeper), ledger
        self.queries = {query.name: query for query in self.config.queries}
        self.allocator = Allocator(self.config.queries, self.config.budget, seeded(0))
        users = {name: query.users_by_group for name, query in self.queries.items()}
        self.inputs = Inputs(ledger.spending, users, shards=shards)

    def window(self, query, day=0):
        stretch = slide_at(query, MARCH + day * DAY)
        return Span(stretch.start_ms, window_end_ms(query, stretch))

    def plan(self, query, day=0):
        return self.allocator.plan(query, slide_at(query, MARCH + day * DAY), self.inputs)

    def survey(self, query, day=0):
        window = self.window(query, day)
        return self.allocator.survey(query, widest_span(window), self.inputs, window.start_ms)

    def live(self, first_day, end_day):
        """By query, its plans and its surveys' sigmas. A survey that must wait has None.

        A window that is skipped, or anything that the ledger refuses, raises.
        """
        plans, sigmas = defaultdict(list), defaultdict(list)
        for day, name in heapq.merge(*(self._days(q, first_day, end_day) for q in self.queries)):
            query = self.queries[name]
            if query.top:
                try:
                    survey = self.survey(query, day)
                    survey.charge(self.ledger, self.config.budget.limit)
                    sigmas[name].append(survey.deviation)
                except NoSurveyError:
                    sigmas[name].append(None)
                if not any(sigmas[name]):
                    continue
            plans[name].append(self.plan(query, day))
            self.ledger.reserve(plans[name][-1])
        return plans, sigmas

    def _days(self, name, first_day, end_day):
        """A day in each window that starts in this time."""
        for turn in itertools.count():
            start_ms = slide_at(self.queries[name], MARCH + first_day * DAY, turn).start_ms
            if (day := -((MARCH - start_ms) // DAY)) >= end_day:
                return
            if day >= first_day:
                yield day, name
