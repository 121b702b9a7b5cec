"""Ratios: the users of one query over those of another, for each of the longer windows."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from panstream.config.calendar import stretch_from, window_end_ms
from panstream.config.query import QueryConfig
from panstream.config.ratios import RatioConfig
from panstream.config.section import KeyedError
from panstream.config.values import Period
from panstream.core.names import Unit
from panstream.core.plan import Measurement
from panstream.numerics.intervals import Normal, ratio
from panstream.questions.counts import Count, Counts, key_of
from panstream.questions.figures import Figure, Form, Place
from panstream.questions.question import Asked, Question
from panstream.release import CONFIDENCE, SCHEMA, Estimate, Privacy, Release, Window, instant

# A checkpoint keeps the shorter windows' counts until the longer one closes.
_MOST_AVERAGED = 1000


class RatioQuestion(Question):
    figures = (
        Figure("ratio", Form.SHARE, "The users of one query over those of another", Place.HEADLINE),
    )

    def check_together(self, config: Asked) -> None:
        for index, entry in enumerate(config.ratios):
            if fault := _fault(entry, {query.name: query for query in config.queries}):
                raise KeyedError(("ratios", index, fault[0]), fault[1])
            if entry.name in [other.name for other in config.ratios[:index]]:
                raise KeyedError(("ratios", index, "name"), f"{entry.name!r} names two ratios")

    def keeps_ms(self, query: QueryConfig, labels: dict[str, str], config: Asked) -> int:
        names = {name for r in config.ratios if query.name in (r.of, r.to) for name in (r.of, r.to)}
        partners = (other for other in config.queries if other.name in names)
        return max((2 * other.length_ms + other.grace_ms for other in partners), default=0)

    def conclude(self, final: Measurement, config: Asked, past: Counts) -> list[Release]:
        queries = {query.name: query for query in config.queries}
        entries = (entry for entry in config.ratios if final.plan.query in (entry.of, entry.to))
        return [release for entry in entries for release in _due(entry, queries, past, final.id)]


def _fault(entry: RatioConfig, queries: Mapping[str, QueryConfig]) -> tuple[str, str] | None:
    """The key to change in a ratio that cannot be answered, and why."""
    if entry.name in queries or not entry.name.isprintable():
        return "name", f"{entry.name!r} names a query, or holds a control character"
    for key, name in (("of", entry.of), ("to", entry.to)):
        if name not in queries:
            return key, f"no query is called {name!r}"
        if queries[name].unit is Unit.EVENT or "distinct_users" not in queries[name].statistics:
            return key, f"{name!r} does not release distinct_users"
    of, to = queries[entry.of], queries[entry.to]
    if of.timezone != to.timezone:
        return "to", "the two queries have different time zones"
    periods = (query.slide or query.window for query in (of, to))
    in_weeks = all(isinstance(period, Period) and period.unit == "w" for period in periods)
    if in_weeks and of.week_starts != to.week_starts:
        return "to", "the weeks of the two queries start on different days"
    if of.window == "all" or to.window == "all":
        if of.window != to.window:
            return "to", "only one of the two queries has the window `all`"
    else:
        steps = [(q.slide or q.window).longest_ms for q in (of, to) if q.window != "all"]
        if max(of.window.longest_ms, to.window.longest_ms) > _MOST_AVERAGED * min(steps):
            return "to", f"over {_MOST_AVERAGED:,} windows would be averaged"
    if not entry.pairs(queries):
        return "to", "the two queries have no group in common, and neither has a total"
    return None


def _due(
    config: RatioConfig, queries: Mapping[str, QueryConfig], past: Counts, cause: str
) -> Iterator[Release]:
    """The releases whose counts are all there. `cause` is the id of the one that came last."""
    of, to = queries[config.of], queries[config.to]
    upright = of.length_ms <= to.length_ms
    short, long = (of, to) if upright else (to, of)
    rated, done = past.rated.get(config.name, []), set()
    for of_labels, to_labels in config.pairs(queries):
        short_labels, long_labels = (of_labels, to_labels) if upright else (to_labels, of_labels)
        for whole in past.of(long.name, long_labels):
            if whole.start_ms in rated:
                done.add(whole.start_ms)
            elif parts := _parts(short, whole, past.of(short.name, short_labels)):
                done.add(whole.start_ms)
                labels = of_labels or to_labels
                subject = f"{cause} {config.name} {whole.start_ms} {key_of(labels)}"
                yield Release(
                    schema=SCHEMA,
                    id=hashlib.sha256(subject.encode()).hexdigest()[:32],
                    source="panstream",
                    query=config.name,
                    group=labels,
                    window=Window(start=instant(whole.start_ms), end=instant(whole.end_ms)),
                    as_of=instant(whole.end_ms),
                    sequence=1,
                    final=True,
                    confidence=CONFIDENCE,
                    ratio=_ratio(parts, whole, upright=upright),
                    privacy=Privacy(epsilon=0, state=0, released=0, intrusions=0),
                    flags=sorted({flag for item in (whole, *parts) for flag in item.flags}),
                )
    past.rated[config.name] = sorted(done)


def _parts(query: QueryConfig, whole: Count, known: Sequence[Count]) -> list[Count]:
    """The query's windows that lie within the whole. None if one is missing, or edited."""
    by_start, parts, instant_ms = {item.start_ms: item for item in known}, [], whole.start_ms
    while instant_ms < whole.end_ms and (stretch := stretch_from(query, instant_ms)):
        if stretch.start_ms >= whole.start_ms and window_end_ms(query, stretch) <= whole.end_ms:
            if stretch.start_ms not in by_start:
                return []
            parts.append(by_start[stretch.start_ms])
        instant_ms = stretch.end_ms
    return parts if all(parts[-1].is_filtered_like(item) for item in parts) else []


def _ratio(parts: Sequence[Count], whole: Count, *, upright: bool) -> Estimate:
    """Divide the parts' mean and the whole, taking the fewer users to be among the more."""
    count = len(parts)
    mean = sum(item.value for item in parts) / count
    # Two of the shorter windows share between mean^2 / whole users and all of them.
    common = mean * min(mean / max(whole.value, 1), 1) ** 0.5
    kinds: dict[object, list[Count]] = {}
    for item in parts:
        kinds.setdefault(item.arcs, []).append(item)
    shared = sum(
        len(a) * (len(b) - (a is b)) * a[0].covariance(b[0], common)
        for a in kinds.values()
        for b in kinds.values()
        if a[0].arcs
    )
    own = sum(item.variance for item in parts)
    average = Normal(mean, max(own + shared, own / 2) / count**2)
    together = sum(item.covariance(whole, min(item.value, whole.value)) for item in parts) / count
    return ratio(*((average, whole.users) if upright else (whole.users, average)), together)
