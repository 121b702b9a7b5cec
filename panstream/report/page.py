"""The numbers as one self-contained HTML page: the daemon's first view, and `panstream report`."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from panstream.clock import MIN_MS, to_text
from panstream.planning.budget.spent import Spent
from panstream.release import Release
from panstream.report import history
from panstream.report.cards import spending
from panstream.report.cards.cohorts import cohorts, is_cohorts
from panstream.report.cards.comparisons import comparison
from panstream.report.cards.default import default_cards
from panstream.report.cards.frequency import frequency
from panstream.report.cards.funnels import funnels, is_funnel
from panstream.report.cards.groups import PageRoom, rankings
from panstream.report.cards.growth import growth
from panstream.report.cards.notices import notices
from panstream.report.cards.parts import Fold, Part
from panstream.report.cards.periods import PagePeriod, Periods
from panstream.report.cards.trends import headlines
from panstream.report.health import Verdict
from panstream.report.history import QueryHistory
from panstream.report.html import render
from panstream.report.rows.row import as_csv, rows_of

_MOST_DRAWN = 40
_MOST_LISTED_QUERIES = 1000
_SLICES_AS_CARDS, _MOST_SLICES = 3, 24
# The queries share these out.
_MOST_CHARTED_GROUPS = 48
_MOST_LISTED_GROUPS = 3000
_MOST_CHARTED_ENTRIES = 400
_MOST_TABLE_ROWS = 4000
_MOST_ROWS_OF_ONE = 400
_MOST_CSV_BYTES = 3 << 20
_KINDS = ("growth", "ranking", "funnel", "comparison", "default", "frequency", "cohorts")


@dataclass(frozen=True)
class Live:
    """What a daemon knows beyond its releases."""

    verdict: Verdict
    # Or why the ledger cannot be read.
    spending: Spent | str
    # The time zone of each query and ratio of the config.
    zones: Mapping[str, str] = field(default_factory=dict)
    filters: Mapping[str, str] = field(default_factory=dict)
    # What the reader must know before trusting that the page is whole.
    warnings: Sequence[str] = ()
    # A heading and a sentence, for when there is no release.
    nothing: tuple[str, str] = ("No releases yet", "")
    # For each query of the config that has steps, whether they are a `funnel`.
    nested: Mapping[str, bool] = field(default_factory=dict)
    # The config's lists that have had no entry yet, each with its field.
    empty_lists: Mapping[str, str] = field(default_factory=dict)


def render_page(releases: Sequence[Release], live: Live | None = None) -> str:
    distinct = history.distinct(releases)
    queries = history.arrange(distinct, live.zones if live else {})
    drawn = queries[:_MOST_DRAWN]
    grouped = max(sum(bool(query.groups) for query in drawn), 1)
    entries = _MOST_CHARTED_ENTRIES // max(sum(query.is_list for query in drawn), 1)
    room = PageRoom(_MOST_CHARTED_GROUPS // grouped, _MOST_LISTED_GROUPS // grouped, entries)
    periods = Periods.spanning(drawn, min(_MOST_TABLE_ROWS // (len(drawn) or 1), _MOST_ROWS_OF_ONE))
    nested = live.nested if live else {}
    cards = [
        (query, card)
        for query in drawn
        for card in _cards(query, periods, room, nested.get(query.name))
        if card
    ]
    return render(
        "page.html",
        live=live,
        periods=periods.choices,
        downloads=[_route(live, p) for p in periods.choices] if live else _attached(distinct),
        headlines=[headline for query in drawn for headline in headlines(query, periods)],
        cards=sorted(cards, key=lambda pair: _KINDS.index(pair[1].kind)),
        notices=notices(drawn),
        totals=[] if live else list(spending.by_releases(queries)),
        caveats=[(query, text) for query in drawn if (text := " ".join(spending.caveats(query)))],
        queries=queries,
        undrawn=queries[_MOST_DRAWN:_MOST_LISTED_QUERIES],
        several_sources=len({query.source for query in queries}) > 1,
        release_count=len(distinct),
        resent_count=len(releases) - len(distinct),
    )


def _cards(
    query: QueryHistory, periods: Periods, room: PageRoom, nested: bool | None
) -> Iterator[Part | None]:
    if query.total:
        yield from (
            growth(query.total, periods),
            *default_cards(query.total),
            frequency(query.total),
        )
    if not query.groups:
        return
    yield comparison(query)
    # A list's field may be called `age` or `step` too.
    if not query.is_list and is_cohorts(query):
        yield from _folded(cohorts(query))
    elif not query.is_list and is_funnel(query):
        yield from _folded(funnels(query, periods, room.charted, nested))
    else:
        yield from rankings(query, periods, room)


def _folded(slices: list[Part]) -> list[Part]:
    """Show the first few slices as cards, and fold the others behind the last of those."""
    (*cards, last), rest = slices[:_SLICES_AS_CARDS], slices[_SLICES_AS_CARDS:]
    shown = [replace(part, notes=()) for part in rest[:_MOST_SLICES]]
    if left_out := len(rest[_MOST_SLICES:]):
        shown.append(Part(notes=[f"Another {left_out:,} are only in the CSV."]))
    more = [Fold(f"{len(rest):,} more", shown)] if rest else []
    return [*cards, replace(last, folds=[*more, *last.folds])]


def _route(live: Live, period: PagePeriod) -> str:
    since = {} if period.since_ms == MIN_MS else {"since": to_text(period.since_ms + 1)}
    return f"api/v1/releases.csv?{urlencode({**live.filters, **since})}".removesuffix("?")


def _attached(releases: Sequence[Release]) -> list[str]:
    """The rows as a download that the page carries itself, unless they are too many."""
    data = bytearray(as_csv([]))
    for release in releases:
        data += as_csv(rows_of([release]), header=False)
        if len(data) > _MOST_CSV_BYTES:
            return []
    return [f"data:text/csv;base64,{base64.b64encode(data).decode()}"]
