"""Each flag of a query in words, and where it applies."""

from collections.abc import Iterator
from typing import NamedTuple

from panstream.report import words
from panstream.report.history import QueryHistory

_MOST_FLAGS = 20


class Notice(NamedTuple):
    query: QueryHistory
    extent: str


def notices(queries: list[QueryHistory]) -> dict[words.Flag, list[Notice]]:
    found: dict[words.Flag, list[Notice]] = {}
    for query in queries:
        for name, extent in _extents(query):
            found.setdefault(words.flag(name), []).append(Notice(query, extent))
    return dict(sorted(found.items())[:_MOST_FLAGS])


def _extents(query: QueryHistory) -> Iterator[tuple[str, str]]:
    for name, flagged in query.flagged.items():
        spans = {span for _, span in flagged}
        extent = words.window(max(spans, key=lambda span: span.end_ms))
        if len(spans) > 1:
            extent = f"{len(spans):,} of {len(query.spent_by_window):,} windows, last in {extent}"
        groups = len({place for place, _ in flagged if query.series[place].group})
        if groups and query.is_list:
            extent = f"{groups:,} {'entry' if groups == 1 else 'entries'}; {extent}"
        elif groups:
            extent = f"{groups:,} of {words.counted(len(query.groups), 'group')}; {extent}"
        yield name, extent
