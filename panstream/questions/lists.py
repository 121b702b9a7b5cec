"""Lists: groups whose values are found by a survey. Once found, they are counted like any other."""

from typing import Any

from panstream.config.groups import OTHER
from panstream.config.paths import forks, path_of, stem_of, steps_of
from panstream.config.query import QueryConfig
from panstream.config.section import KeyedError
from panstream.core.names import Role
from panstream.core.plan import Condition, Filter, Plan
from panstream.questions.question import Answers, Observation, Question


class ListQuestion(Question):
    def check(self, query: QueryConfig) -> None:
        if not query.top:
            return
        if not query.draws:
            reason = "surveys are paid from the `budget`, so leave out the query's `epsilon`"
            raise KeyedError(("group_by", "top"), reason)
        if Role.GROWTH in query.roles:
            reason = "growth follows a group from window to window, and the entries of `top` change"
            raise KeyedError(("statistics",), reason)
        items = _list_in(query.top.field)
        if items and query.amount and items in map(_list_in, query.amount.field):
            reason = (
                "an entry counts whole events, so each would get the amounts of all the items "
                "beside it. Send one event for each item, or name an amount of the whole event"
            )
            raise KeyedError(("amount", "field"), reason)

    def settings(self, query: QueryConfig) -> dict[str, Any]:
        return {"top": query.top.count} if query.top else {}

    def conditions(self, query: QueryConfig, labels: dict[str, str], start_ms: int) -> Filter:
        if not (query.group_by and (top := query.top) and labels):
            return ()
        if not (query.group_by.other and labels[top.field] == OTHER):
            return (Condition(top.field, one_of=(labels[top.field],), form=top.form),)
        listed = {group.labels[top.field] for group in query.groups if group.labels} - {OTHER}
        return (Condition(top.field, none_of=tuple(sorted(listed)), form=top.form),)

    def answer(self, seen: Observation) -> Answers:
        plan = seen.measurement.plan
        return {"top": plan.questions.top} if entry_of(plan) is not None else {}


def _list_in(path: str) -> str | None:
    """The path of the list that this one leads into, if any."""
    return path_of(stem_of(steps_of(path))) if forks(path) else None


def entry_of(plan: Plan) -> str | None:
    """The value that a plan's one group counts, if that is an entry of a list."""
    (group,) = plan.groups
    return next((item.one_of[0] for item in group.where if item.form and item.one_of), None)
