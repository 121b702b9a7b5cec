"""What `backfill` makes sure of before a query first spends, since no window is released twice."""

import math
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto

import numpy as np

from panstream.clock import now_ms
from panstream.config.model import Config
from panstream.config.query import QueryConfig
from panstream.config.values import field_text, is_nothing
from panstream.core.names import Unit
from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder
from panstream.planning.budget.outlook import Outlook
from panstream.planning.forecast import forecast, only_noise
from panstream.questions.catalogue import fields_of
from panstream.windows.batch import Batch
from panstream.windows.filters import number_of, query_needs

_AS_TIME = "Write its times in ISO 8601, or as `events.time_format` says"


class _Kind(Enum):
    VALUE = auto()
    NUMBER = auto()
    TIME = auto()


class FieldSurvey:
    """Which of the queries' fields some usable record had, in the form that they are read in.

    It keeps no value and no count.
    """

    def __init__(self, queries: Sequence[QueryConfig], builder: BatchBuilder) -> None:
        self._builder = builder
        self._unseen = {wanted for query in queries for wanted in _wanted(query)}
        # A value that a filter lists, such as the country NA, is no null marker.
        self._listed = {
            (path, field_text(value))
            for query in queries
            for path, item in query.conditions
            for value in (*(item.one_of or ()), *(item.none_of or ()))
            if value.strip()
        }
        # The fields that are read as text. Of any other, a batch cannot tell absent from bad.
        self._texts = {path for path, kind in self._unseen if kind is _Kind.VALUE}

    def note(self, batch: Batch) -> None:
        """Note the fields of a batch that was built for all the queries, before it is wiped."""
        self._unseen -= {wanted for wanted in self._unseen if self._has(batch, *wanted)}

    def id_problems(self) -> Iterator[str]:
        # A fall-back may well be in no record. The field that it stands in for may not.
        if self._builder.has_only_fall_backs:
            path = self._builder.events.user[0]
            yield f"events.user: no record has an id in the field {path!r}. Correct its name."

    def problems(self, query: QueryConfig) -> Iterator[str]:
        unseen = self._unseen & _wanted(query)
        for path in sorted({path for path, _ in unseen}):
            if (path, _Kind.VALUE) in self._unseen:
                yield f"no record has a value in the field {path!r}. Correct its name"
            elif (path, _Kind.NUMBER) in unseen:
                yield f"the field {path!r} is there, but never holds a number. Name one that does"
            elif path in self._texts:
                yield f"the field {path!r} is there, but never holds a readable time. {_AS_TIME}"
            else:
                yield (
                    f"no record has a readable time in the field {path!r}. "
                    f"Check its name. {_AS_TIME}"
                )

    def _has(self, batch: Batch, path: str, kind: _Kind) -> bool:
        usable = batch.reasons == 0
        if kind is _Kind.TIME:
            columns = (times for field, times in batch.times.items() if field.path == path)
            return any((usable & (times_ms >= 0)).any() for times_ms in columns)
        column = batch.fields[path]
        # `distinct` also has the values of rejected rows, and of other slices.
        texts = map(column.distinct.__getitem__, np.flatnonzero(np.bincount(column.codes[usable])))
        if kind is _Kind.NUMBER:
            return not all(math.isnan(number_of(text)) for text in texts)
        return any(not is_nothing(text) or (path, text) in self._listed for text in texts)


def require_sound(config: Config, names: Collection[str], fields: FieldSurvey) -> None:
    """Raise PanstreamError if one of these queries would spend on figures that mean nothing."""
    queries = [query for query in config.queries if query.name in names]
    outlook = Outlook(config, 1, now_ms()) if any(query.draws for query in queries) else None
    problems = [
        f"query {query.name!r}: {problem}."
        for query in queries
        for problem in (*fields.problems(query), *_noise(query, outlook))
    ]
    problems += fields.id_problems() if queries else ()
    if problems:
        raise PanstreamError(
            "\n".join([*problems, "Nothing was spent. `--force` goes on all the same."])
        )


def _wanted(query: QueryConfig) -> set[tuple[str, _Kind]]:
    needs = query_needs(query)
    numbers = {path for path, item in query.conditions if item.compares_numbers}
    numbers |= fields_of(query).numbers
    return {
        *((path, _Kind.VALUE) for path in needs.fields),
        *((path, _Kind.NUMBER) for path in numbers),
        *((field.path, _Kind.TIME) for field in needs.times),
    }


def _noise(query: QueryConfig, outlook: Outlook | None) -> Iterator[str]:
    # An error needs an expected size to be set against. Events have none, nor need masked tables.
    if query.unit is Unit.EVENT or not query.has_guess:
        return
    if outlook and query.draws:
        expected = outlook.forecast(query)
    else:
        # Each remedy that `plan` prices would take a plan of its own.
        expected = forecast(query, allowed=lambda _: False)
    if warning := only_noise(query, expected.groups):
        yield f"`panstream plan` says to {warning}"
