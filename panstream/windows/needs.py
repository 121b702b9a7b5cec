"""Finds what must be decoded of each record, for a query or for the plan of an open window."""

from collections.abc import Collection, Iterator

from panstream.config.events import ID_EDITION
from panstream.config.query import QueryConfig
from panstream.core.plan import Condition, Plan
from panstream.questions.catalogue import fields_of
from panstream.windows.batch import Needs, Tidied, TimeField
from panstream.windows.filters import compares_numbers, reads_text


def query_needs(query: QueryConfig) -> Needs:
    asked = fields_of(query)
    return _of_filters([*conditions_of(query)]) | Needs(
        dense_numbers=query.ids_below is not None,
        coarse_hashes=query.draws and not query.masked,
        masked=query.masked,
        times=frozenset(TimeField(path, query.timezone) for path in asked.times),
        quantities=asked.numbers,
        optional=asked.numbers if len(asked.numbers) > 1 else frozenset(),
        zones=frozenset([query.timezone]),
        tidied=frozenset([Tidied(query.top.field, query.top.form)] if query.top else []),
    )


def plan_needs(plan: Plan) -> Needs:
    filters = [part for group in plan.groups for part in (group.where, *group.unless)]
    return _of_filters(set(plan.where).union(*filters)) | Needs(
        dense_numbers=plan.groups[0].layout.dense or plan.questions.ids_below is not None,
        coarse_hashes=plan.shares_circle,
        masked=plan.masked,
        legacy_ids=plan.id_edition != ID_EDITION,
        quantities=frozenset(plan.questions.weight_paths),
        optional=frozenset(plan.questions.weight_paths if plan.questions.later_paths else ()),
    )


def conditions_of(query: QueryConfig) -> Iterator[Condition]:
    for path, item in query.conditions:
        yield from item.compiled(path, query.timezone)


def _of_filters(conditions: Collection[Condition]) -> Needs:
    return Needs(
        fields=frozenset(item.path for item in conditions if reads_text(item)),
        quantities=frozenset(item.path for item in conditions if compares_numbers(item)),
        times=frozenset(TimeField(item.path, item.zone) for item in conditions if item.zone),
        tidied=frozenset(Tidied(item.path, item.form) for item in conditions if item.form),
    )
