"""Ratios: one figure over another, for each of the longer windows."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from panstream.config.calendar import stretch_from, window_end_ms
from panstream.config.groups import OTHER
from panstream.config.query import QueryConfig
from panstream.config.ratios import USERS, Labels, RatioConfig, Side
from panstream.config.section import KeyedError
from panstream.config.values import Period
from panstream.core.plan import Measurement
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import Asked, Question
from panstream.questions.shared.counts import Count, Counts, key_of
from panstream.questions.shared.quotients import Division, Term
from panstream.release import (
    CONFIDENCE,
    SCHEMA,
    Divides,
    Operand,
    Privacy,
    Release,
    Window,
    instant,
)

# A checkpoint keeps the shorter windows' counts until the longer one closes.
_MOST_AVERAGED = 1000
_WORDS = {USERS: "users", "event_total.total": "events", "events.total": "events"}
# The figures under these can be negative, which a ratio never is.
_DIFFERENCES = ("change", "versus_baseline")
# Where both sides have a cap, that of the top is the one in the ratio's own unit.
_CAPS = ("divides.of.cap", "divides.to.cap")


class RatioQuestion(Question):
    figures = (Figure("ratio", Form.SHARE, "One figure over another", Place.HEADLINE, caps=_CAPS),)

    def __init__(self, questions: Sequence[Question]) -> None:
        self._questions = questions

    def check_together(self, config: Asked) -> None:
        queries = {query.name: query for query in config.queries}
        for index, entry in enumerate(config.ratios):
            if entry.name in queries or not entry.name.isprintable():
                reason = f"{entry.name!r} names a query, or holds a control character"
                raise KeyedError(("ratios", index, "name"), reason)
            for key, side in zip(("of", "to"), entry.sides(queries), strict=True):
                if fault := self._fault_of(side, queries):
                    raise KeyedError(("ratios", index, key), fault)
            if fault := _mismatch(entry, queries):
                raise KeyedError(("ratios", index, "to"), fault)
            if entry.name in [other.name for other in config.ratios[:index]]:
                raise KeyedError(("ratios", index, "name"), f"{entry.name!r} names two ratios")

    def keeps_ms(self, query: QueryConfig, labels: Labels, config: Asked) -> int:
        names = {side.query for sides in _sides_with(query, config) for side in sides}
        partners = (other for other in config.queries if other.name in names)
        return max((2 * other.length_ms + other.grace_ms for other in partners), default=0)

    def keeps_figures(self, query: QueryConfig, config: Asked) -> list[Figure]:
        named = {side for sides in _sides_with(query, config) for side in sides}
        return [
            f
            for path, f in self._of(query).items()
            if path != USERS and (query.name, path) in named
        ]

    def conclude(self, final: Measurement, config: Asked, past: Counts) -> list[Release]:
        queries = {query.name: query for query in config.queries}
        return [
            release
            for entry in config.ratios
            if any(side.query == final.plan.query for side in entry.sides(queries))
            for release in self._due(entry, queries, past, final.id)
        ]

    def _of(self, query: QueryConfig) -> dict[str, Figure]:
        """The query's figures that have one value for a window, by their paths."""
        return {
            figure.path: figure
            for question in self._questions
            for figure in question.figures
            if figure.is_single and question.gives(query, figure.path)
        }

    def _fault_of(self, side: Side, queries: Mapping[str, QueryConfig]) -> str | None:
        if side.query not in queries:
            return f"no query is called {side.query!r}; write QUERY, or QUERY.amount.total"
        if side.figure in (own := self._of(queries[side.query])):
            return None
        choices = f"; a ratio can take its {', '.join(own)}" if own else ""
        if (head := side.figure.partition(".")[0]) in _DIFFERENCES:
            return f"{head} can be negative, and has a ratio of its own in `relative`{choices}"
        if any(
            f.path == side.figure and not f.is_single for q in self._questions for f in q.figures
        ):
            return f"{side.figure} is not one value for a window{choices}"
        return f"{side.query!r} does not release {side.figure or 'that'}{choices}"

    def _due(
        self, entry: RatioConfig, queries: Mapping[str, QueryConfig], past: Counts, cause: str
    ) -> Iterator[Release]:
        """The releases whose counts are all there. `cause` is the id of the one that came last."""
        sides = entry.sides(queries)
        of, to = (queries[side.query] for side in sides)
        figures = [self._of(queries[side.query])[side.figure] for side in sides]
        upright = of.length_ms <= to.length_ms
        short, long = (0, 1) if upright else (1, 0)
        rated = past.starts(sides[long].query).intersection(past.rated.get(entry.name, ()))
        done = set(rated)
        listed = {query.name: past.groups(query.name) for query in (of, to) if query.top}
        for pair in entry.pairs(queries, listed):
            known = _terms(sides[short], pair[short], past)
            for whole in _terms(sides[long], pair[long], past):
                start_ms, end_ms = whole.users.start_ms, whole.users.end_ms
                if start_ms in rated or not (parts := _parts((of, to)[short], whole.users, known)):
                    continue
                done.add(start_ms)
                same_table = of is to and pair[0] == pair[1]
                division = Division(parts, whole, figures[short].adds_up, of is to, same_table)
                labels, terms = pair[0] or pair[1], (whole, *parts)
                subject = f"{cause} {entry.name} {start_ms} {key_of(labels)}"
                yield Release(
                    schema=SCHEMA,
                    id=hashlib.sha256(subject.encode()).hexdigest()[:32],
                    source="panstream",
                    query=entry.name,
                    group=labels,
                    top=_top(of, pair[0]) or _top(to, pair[1]),
                    window=Window.of(start_ms, end_ms, whole.users.timezone),
                    as_of=instant(end_ms),
                    sequence=1,
                    final=True,
                    confidence=CONFIDENCE,
                    ratio=division.estimate(
                        upright=upright,
                        fixed_digits=all(side.figure == USERS for side in sides),
                    ),
                    divides=_divides(sides, figures, (parts[0], whole)[:: 1 if upright else -1]),
                    privacy=Privacy(epsilon=0, state=0, released=0, intrusions=0),
                    flags=sorted({x for t in terms for x in (*t.users.flags, *t.figure.flags)}),
                )
        past.rated[entry.name] = sorted(done)


def in_words(release: Release) -> str:
    """What a ratio divides. A release from before 0.6.0 does not say."""
    if not (divides := release.divides):
        return ""
    return f"{_named(divides.of)} over {_named(divides.to)}"


def _named(side: Operand) -> str:
    words = _WORDS.get(side.figure, side.figure.replace(".", " ").replace("_", " "))
    return f"{words} of {side.query}" + (f" (up to {side.cap:,.15g} a user)" if side.cap else "")


def _sides_with(query: QueryConfig, config: Asked) -> list[tuple[Side, Side]]:
    """The sides of each ratio that names the query."""
    names = {other.name for other in config.queries}
    every = (entry.sides(names) for entry in config.ratios)
    return [sides for sides in every if any(side.query == query.name for side in sides)]


def _mismatch(entry: RatioConfig, queries: Mapping[str, QueryConfig]) -> str | None:
    """Why the windows or the groups of a ratio's two queries cannot be paired."""
    of, to = (queries[side.query] for side in entry.sides(queries))
    if of.timezone != to.timezone:
        return "the two queries have different time zones"
    periods = (query.slide or query.window for query in (of, to))
    in_weeks = all(isinstance(period, Period) and period.unit == "w" for period in periods)
    if in_weeks and of.week_starts != to.week_starts:
        return "the weeks of the two queries start on different days"
    if of.window == "all" or to.window == "all":
        if of.window != to.window:
            return "only one of the two queries has the window `all`"
    else:
        steps = [(q.slide or q.window).longest_ms for q in (of, to) if q.window != "all"]
        if max(of.window.longest_ms, to.window.longest_ms) > _MOST_AVERAGED * min(steps):
            return f"over {_MOST_AVERAGED:,} windows would be averaged"
    may_match = of.top and any([*group.labels] == [of.top.field] for group in to.groups)
    if not (entry.pairs(queries) or (may_match and not to.top)):
        return "the two queries have no group in common, and neither has a total"
    return None


def _terms(side: Side, labels: Labels, past: Counts) -> list[Term]:
    """The group's kept windows that have the figure."""
    counts = past.of(side.query, labels)
    if side.figure == USERS:
        return [Term(count, count.as_figure) for count in counts]
    return [Term(item, item.figures[side.figure]) for item in counts if side.figure in item.figures]


def _parts(query: QueryConfig, whole: Count, known: Sequence[Term]) -> list[Term]:
    """The query's windows that lie within the whole. None if one is missing, or edited."""
    by_start, parts, instant_ms = {item.users.start_ms: item for item in known}, [], whole.start_ms
    while instant_ms < whole.end_ms and (stretch := stretch_from(query, instant_ms)):
        if stretch.start_ms >= whole.start_ms and window_end_ms(query, stretch) <= whole.end_ms:
            if stretch.start_ms not in by_start:
                return []
            parts.append(by_start[stretch.start_ms])
        instant_ms = stretch.end_ms
    is_alike = all(parts[-1].users.is_filtered_like(item.users) for item in parts)
    return parts if is_alike and len({item.figure.cap for item in parts} - {None}) <= 1 else []


def _top(query: QueryConfig, labels: Labels) -> int | None:
    """The length of the list that this group is an entry of."""
    if not (query.top and query.group_by and labels):
        return None
    return None if query.group_by.other and OTHER in labels.values() else query.top.count


def _divides(sides: Sequence[Side], figures: Sequence[Figure], terms: Sequence[Term]) -> Divides:
    of, to = (
        Operand(query=side.query, figure=side.figure, cap=term.figure.cap)
        for side, term in zip(sides, terms, strict=True)
    )
    of_people = all(figure.form is Form.COUNT and not figure.adds_up for figure in figures)
    return Divides(of=of, to=to, share=of_people or (of.figure == to.figure and figures[0].adds_up))
