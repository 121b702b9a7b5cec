"""What must be decoded from each record, for a query or for a window that is open."""

from panstream.config.events import ID_EDITION
from panstream.config.filters import ConditionConfig
from panstream.config.query import QueryConfig
from panstream.core.plan import Condition, Plan
from panstream.questions.catalogue import fields_of
from panstream.windows.batch import Needs, TimeField


def query_needs(query: QueryConfig) -> Needs:
    fields = {
        path for path, item in query.conditions if reads_text(item) or not item.compares_times
    }
    times = {path for path, item in query.conditions if item.compares_times}
    asked = fields_of(query)
    return Needs(
        fields=asked.numbers | fields,
        dense_numbers=query.ids_below is not None,
        coarse_hashes=query.draws,
        times=frozenset(TimeField(path, query.timezone) for path in asked.times | times),
    )


def plan_needs(plan: Plan) -> Needs:
    conditions, questions = plan.conditions, plan.questions
    fields = {item.path for item in conditions if reads_text(item) or not item.zone}
    return Needs(
        fields=frozenset(fields | {*filter(None, [questions.weight_path])}),
        dense_numbers=plan.groups[0].layout.dense or questions.ids_below is not None,
        coarse_hashes=plan.draws,
        former_ids=plan.id_edition != ID_EDITION,
        times=frozenset(TimeField(item.path, item.zone) for item in conditions if item.zone),
    )


def reads_text(condition: Condition | ConditionConfig) -> bool:
    """Whether it looks at a value's text, beside any range."""
    return (condition.one_of, condition.none_of, condition.exists) != (None, None, None)
