"""Cohorts: the share of those who joined in one window that is active so many windows later."""

from typing import Any

from panstream.config.calendar import slide_at
from panstream.config.groups import AGE
from panstream.config.query import MUST_TUMBLE, QueryConfig
from panstream.config.section import KeyedError
from panstream.core.plan import Condition, Filter
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import Answers, Asked, Comparison, Fields, Question
from panstream.release import Estimate


class CohortQuestion(Question):
    figures = (
        Figure("retention", Form.SHARE, "The share of a cohort that is active", Place.OWN_CARD),
    )

    def check(self, query: QueryConfig) -> None:
        if query.cohort and not query.tumbles:
            raise KeyedError(("group_by", "cohort"), MUST_TUMBLE)

    def gives(self, query: QueryConfig, path: str) -> bool:
        return query.cohort is not None

    def fields(self, query: QueryConfig) -> Fields:
        return Fields(times=frozenset([query.cohort.field] if query.cohort else []))

    def settings(self, query: QueryConfig) -> dict[str, Any]:
        return {"cohorts": query.cohort is not None}

    def conditions(self, query: QueryConfig, labels: dict[str, str], start_ms: int) -> Filter:
        if not (query.cohort and labels):
            return ()
        first_ms, end_ms = slide_at(query, start_ms, -int(labels[AGE]))
        return (Condition(query.cohort.field, gte=first_ms, lt=end_ms, zone=query.timezone),)

    def compare(self, group: Comparison) -> Answers:
        labels, query = group.release.group, group.query
        if not (group.plan.questions.cohorts and labels and query and query.cohort):
            return {}
        if not (age := int(labels[AGE])):
            return {"retention": Estimate(value=1, low=1, high=1)}
        joined = slide_at(query, group.plan.start_ms, -age)
        for size in group.past.of(query.name, labels | {AGE: "0"}):
            is_own = (size.start_ms, size.end_ms) == joined and group.count.is_filtered_like(size)
            if is_own and group.rests_on(size):
                return {"retention": group.share_of(size)}
        return {}

    def keeps_ms(self, query: QueryConfig, labels: dict[str, str], config: Asked) -> int:
        """Keep a cohort's size until it has reached the highest age."""
        oldest = max(query.cohort.ages) if query.cohort and labels.get(AGE) == "0" else 0
        return query.length_ms * (1 + oldest) if oldest else 0
