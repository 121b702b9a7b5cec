"""Collects the ids and values that surveys count their votes from. They are raw, and never saved.

A window with too many records is thinned by their places, before any filter. So whether a record
is kept follows from the traffic's shape, and never from what another user's records hold.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.clock import MIN_MS, NEVER_MS
from panstream.config.calendar import stretch_from
from panstream.config.filters import filter_of
from panstream.config.groups import MOST_SURVEYED
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.placement import Words, hashed_slots
from panstream.core.samplers import Entropy
from panstream.core.survey import Survey
from panstream.core.table import wipe
from panstream.windows.batch import Batch, Coded, Rows, Texts, Tidied, Times
from panstream.windows.filters import Matcher
from panstream.windows.times import shared

# The records that the surveys of one run over files share, where there are very many.
_MOST_IN_ALL = 4_000_000
# Where the field's path leads into a list, so many of a record's items may get its user's vote.
_MOST_ITEMS = 10
_LOTS = 2**32
_ALL_TIME = Span(MIN_MS, NEVER_MS)


class _Ballots(NamedTuple):
    """A row for each value of each record. Records with a low lot outlast a thinning."""

    lots: Words
    times_ms: Times
    users: Words
    values: NDArray[Any]

    def only(self, kept: NDArray[np.bool_]) -> "_Ballots":
        return _Ballots(self.lots[kept], self.times_ms[kept], self.users[kept], self.values[kept])


class _Sample:
    """The ballots of an even sample of one stretch's records."""

    def __init__(self) -> None:
        self.parts: list[_Ballots] = []
        self.latest_ms = MIN_MS
        self._records, self.below, self._thinned_to = 0, _LOTS, _LOTS

    def draw_lots(self, records: int, most: int) -> Words:
        """The lots of so many more records. Only those under `below` count."""
        places = np.arange(self._records, self._records + records, dtype=np.uint64)
        self._records += records
        self.below = min(self.below, _LOTS * most // self._records)
        if 5 * self.below < 4 * self._thinned_to:
            self.parts = [part.only(part.lots < self.below) for part in self.parts]
            self._thinned_to = self.below
        return hashed_slots(places, 0, _LOTS)


class BallotBox:
    """The ballots of all of a config's lists, from the records of one span of time."""

    def __init__(self, queries: Iterable[QueryConfig], span: Span = _ALL_TIME) -> None:
        self.queries = {query.name: query for query in queries if query.top}
        self._span = span
        # How many usable events of that time it has been given, whatever any filter says.
        self.events = 0
        self._samples: dict[tuple[str, Span], _Sample] = defaultdict(_Sample)

    def add(self, batch: Batch) -> None:
        if not self.queries:
            return
        usable = np.flatnonzero((batch.reasons == 0) & _within(self._span, batch.times_ms))
        self.events += usable.size
        for query in self.queries.values():
            assert query.top
            where = filter_of([query.where], query.timezone)
            column = batch.fields[Tidied(query.top.field, query.top.form).column]
            for stretch, rows in _by_stretch(query, batch, usable):
                sample = self._samples[query.name, stretch]
                sample.latest_ms = max(sample.latest_ms, int(batch.times_ms[rows[-1]]))
                most = min(MOST_SURVEYED, _MOST_IN_ALL // len(self._samples))
                lots = sample.draw_lots(rows.size, most)
                (kept,) = np.nonzero(lots < sample.below)
                kept = kept[Matcher(batch, rows[kept]).passing(where)]
                owners, values = _values(column[rows[kept]])
                kept = kept[owners]
                times_ms, users = batch.times_ms[rows[kept]], batch.hashes[rows[kept]]
                sample.parts.append(_Ballots(lots[kept], times_ms, users, values))

    def times_ms(self, query: str) -> Times:
        """The time of one record in each of the query's stretches that has had any."""
        own = (item.latest_ms for (name, _), item in self._samples.items() if name == query)
        return np.array(sorted(own), np.int64)

    def count(self, survey: Survey, entropy: Entropy) -> dict[str, int]:
        """Runs a survey that has been charged for. Of what passes, it keeps a full list's worth."""
        span, top = Span(survey.start_ms, survey.end_ms), self.queries[survey.query].top
        assert top
        parts = [
            part.only((part.lots < sample.below) & _within(span, part.times_ms))
            for (name, stretch), sample in self._samples.items()
            if name == survey.query and shared(stretch, span).longest_ms
            for part in sample.parts
        ]
        users = np.concatenate([np.empty(0, np.uint64), *(part.users for part in parts)])
        values: Coded[Any] = Coded.of(value for part in parts for value in part.values)
        passed = survey.run(users, values.codes, list(map(str, values.distinct)), entropy)
        wipe(users, values.codes, *(part.users for part in parts))
        largest = heapq.nlargest(top.count + 1, passed, key=passed.__getitem__)
        return {value: passed[value] for value in sorted(largest)}

    def wipe(self) -> None:
        for sample in self._samples.values():
            wipe(*(column for part in sample.parts for column in part))
        self._samples.clear()


def _by_stretch(query: QueryConfig, batch: Batch, rows: Rows) -> Iterator[tuple[Span, Rows]]:
    rows = rows[np.argsort(batch.times_ms[rows], kind="stable")]
    times_ms, first = batch.times_ms[rows], 0
    while first < rows.size and (stretch := stretch_from(query, int(times_ms[first]))):
        if stretch.start_ms > times_ms[first]:  # the time before a fixed window
            stretch = Span(MIN_MS, stretch.start_ms)
        end = int(times_ms.searchsorted(stretch.end_ms))
        yield stretch, rows[first:end]
        first = end


def _within(span: Span, times_ms: Times) -> NDArray[np.bool_]:
    return (times_ms >= span.start_ms) & (times_ms < span.end_ms)


def _values(column: Texts) -> tuple[Rows, NDArray[Any]]:
    """Each value that the rows have, with the place of its row."""
    used, codes = np.unique(column.codes, return_inverse=True)
    entries = (column.distinct[code] for code in used.tolist())
    items = [[*filter(None, e if isinstance(e, tuple) else (e,))][:_MOST_ITEMS] for e in entries]
    counts = np.fromiter(map(len, items), np.intp, len(items))
    each = counts[codes]
    owners = np.repeat(np.arange(codes.size), each)
    firsts = (counts.cumsum() - counts)[codes] - (each.cumsum() - each)
    values = np.array([value for own in items for value in own], object)
    return owners, values[firsts[owners] + np.arange(owners.size)]
