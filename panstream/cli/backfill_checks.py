"""What `backfill` makes sure of before a query first spends, since no window is released twice."""

from collections.abc import Collection, Iterator

from panstream.clock import now_ms
from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.core.names import Unit
from panstream.errors import PanstreamError
from panstream.input.checking.builder import CheckingBuilder
from panstream.input.checking.check import Severity
from panstream.planning.budget.outlook import Outlook
from panstream.planning.forecast import forecast, only_noise
from panstream.planning.lists.depth import finds_nothing


def require_sound(config: Config, names: Collection[str], fields: CheckingBuilder) -> None:
    """Raise PanstreamError if one of these queries would spend on figures that mean nothing."""
    queries = [query for query in config.queries if query.name in names]
    outlook = Outlook(config, 1, now_ms()) if any(query.draws for query in queries) else None
    problems = [
        f"query {query.name!r}: {problem}."
        for query in queries
        for problem in (*_unreadable(query, fields), *_noise(query, outlook))
    ]
    # A fall-back may well be in no record. The field that it stands in for may not.
    if queries and fields.has_only_fall_backs:
        path = config.events.user[0]
        problems.append(
            f"events.user: no record has an id in the field {path!r}. Correct its name."
        )
    if problems:
        raise PanstreamError(
            "\n".join([*problems, "Nothing was spent. `--force` goes on all the same."])
        )


def _unreadable(query: QueryConfig, fields: CheckingBuilder) -> list[str]:
    found = fields.findings(query.name)
    return [item.text for item in found if item.severity is not Severity.DOUBTFUL]


def _noise(query: QueryConfig, outlook: Outlook | None) -> Iterator[str]:
    # An error needs an expected size to be set against. Events have none, nor need masked tables.
    if query.unit is Unit.EVENT or not query.has_guess:
        return
    if outlook and query.draws:
        expected = outlook.forecast(query)
    else:
        # Each remedy that `plan` prices would take a plan of its own.
        expected = forecast(query, allowed=lambda _: False)
    empty = expected.survey and finds_nothing(query, expected.survey)
    if warning := empty or only_noise(query, expected.groups):
        yield f"`panstream plan` says to {warning}"
