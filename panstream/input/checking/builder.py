"""Builds batches from files, and meanwhile checks the fields that each query reads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panstream.config.events import EventsConfig
from panstream.config.filters import filter_of
from panstream.config.groups import STEP
from panstream.config.query import QueryConfig
from panstream.config.values import DecimalMark
from panstream.core.plan import Condition, Filter
from panstream.input.checking.check import Check, Finding, Severity, Usable
from panstream.input.checking.lists import ListCheck
from panstream.input.checking.numbers import AmountCheck, NumberCheck, RangeCheck
from panstream.input.checking.readings import TimeCheck
from panstream.input.checking.steps import StepCheck
from panstream.input.checking.texts import TextCheck
from panstream.input.columns import BatchBuilder
from panstream.questions.catalogue import fields_of
from panstream.windows.batch import Batch, Needs, Times
from panstream.windows.filters import compares_numbers, reads_text
from panstream.windows.needs import conditions_of, query_needs


class CheckingBuilder(BatchBuilder):
    def __init__(self, events: EventsConfig, needs: Needs, queries: Sequence[QueryConfig]) -> None:
        super().__init__(events, needs)
        self._checks = {query.name: list(_checks(query)) for query in queries}

    def build(
        self,
        columns: Mapping[str, Sequence[Any]],
        reasons: NDArray[np.uint8],
        record_times_ms: Times | None = None,
        mark: DecimalMark = ".",
    ) -> Batch:
        batch = super().build(columns, reasons, record_times_ms, mark)
        rows = Usable(columns, batch, None if self.events.decimal_mark else mark)
        for checks in self._checks.values():
            for check in checks:
                check.note(rows)
        return batch

    def findings(self, query: str) -> list[Finding]:
        found = (finding for check in self._checks[query] for finding in check.findings())
        return list(dict.fromkeys(found))

    def remarks(self, *severities: Severity) -> Iterator[str]:
        """The findings of these kinds, each said once for all the queries that have it."""
        queries: dict[Finding, list[str]] = defaultdict(list)
        for name in self._checks:
            for finding in self.findings(name):
                queries[finding] += [repr(name)] * (finding.severity in severities)
        for finding, names in queries.items():
            if names:
                yield f"{'queries' if names[1:] else 'query'} {', '.join(names)}: {finding.text}"


def _checks(query: QueryConfig) -> Iterator[Check]:
    where, by_path = filter_of([query.where], query.timezone), defaultdict(list)
    for condition in dict.fromkeys(conditions_of(query)):
        by_path[condition.path].append(condition)

    def beside(path: str) -> Filter:
        return tuple(item for item in where if item.path != path)

    for path, conditions in by_path.items():
        if any(map(reads_text, conditions)):
            yield TextCheck(path, conditions)
        if any(map(compares_numbers, conditions)):
            yield RangeCheck(path, beside(path))
    for field in sorted(query_needs(query).times):
        yield TimeCheck(field, beside(field.path))
    if amount := query.amount:
        # Views and early steps have no amount. GA4 puts one in either of two typed fields.
        has_steps = bool(query.group_by and query.group_by.step_names)
        is_expected = not has_steps and (bool(where) or amount.field[0].endswith("double_value"))
        yield AmountCheck(amount, where, subtracts=query.masked, is_expected=is_expected)
    for path in sorted(fields_of(query).numbers.difference(amount.field if amount else ())):
        yield NumberCheck((path,), where)
    yield from _step_checks(query, where)
    if query.top:
        yield ListCheck(query.top)


def _step_checks(query: QueryConfig, where: Filter) -> Iterator[StepCheck]:
    """A step's own filter is the last of its group's."""
    checks = {}
    for group in query.groups:
        if query.group_by and query.group_by.step_names and group.labels:
            own = filter_of(group.where[-1:], query.timezone)
            for item in filter(_needs_text, (*where, *filter_of(group.where[:-1], query.timezone))):
                step, is_of_groups = group.labels[STEP], item not in where
                checks[step, item.path] = StepCheck(step, own, item.path, is_of_groups=is_of_groups)
    return iter(checks.values())


def _needs_text(condition: Condition) -> bool:
    return bool(condition.one_of or condition.like or condition.exists)
