"""A ratio's releases: one for each of the longer windows, once all its figures are there."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from panstream.config.calendar import stretch_from, window_end_ms
from panstream.config.query import QueryConfig
from panstream.config.ratios import RatioConfig
from panstream.core.names import NEVER_MS
from panstream.estimate.questions.figures import Figure, Figures, key_of
from panstream.estimate.questions.intervals import Normal, ratio
from panstream.estimate.record import instant
from panstream.release import CONFIDENCE, SCHEMA, Estimate, Privacy, Release, Window


def length_ms(query: QueryConfig) -> int:
    return NEVER_MS if query.window == "all" else query.window.longest_ms


def due_ratios(
    config: RatioConfig, queries: Mapping[str, QueryConfig], figures: Figures, cause: str
) -> Iterator[Release]:
    """`cause` is the id of the release that brought the last figure."""
    of, to = queries[config.of], queries[config.to]
    upright = length_ms(of) <= length_ms(to)
    short, long = (of, to) if upright else (to, of)
    rated, done = figures.rated.get(config.name, []), set()
    for of_labels, to_labels in config.pairs(queries):
        short_labels, long_labels = (of_labels, to_labels) if upright else (to_labels, of_labels)
        for whole in figures.of(long.name, long_labels):
            if whole.start_ms in rated:
                done.add(whole.start_ms)
            elif parts := _parts(short, whole, figures.of(short.name, short_labels)):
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
    figures.rated[config.name] = sorted(done)


def _parts(query: QueryConfig, whole: Figure, known: Sequence[Figure]) -> list[Figure]:
    """The query's windows that lie within the whole. None if one is missing, or edited."""
    by_start, parts, instant_ms = {item.start_ms: item for item in known}, [], whole.start_ms
    while instant_ms < whole.end_ms and (stretch := stretch_from(query, instant_ms)):
        if stretch.start_ms >= whole.start_ms and window_end_ms(query, stretch) <= whole.end_ms:
            if stretch.start_ms not in by_start:
                return []
            parts.append(by_start[stretch.start_ms])
        instant_ms = stretch.end_ms
    return parts if all(parts[-1].is_filtered_like(item) for item in parts) else []


def _ratio(parts: Sequence[Figure], whole: Figure, *, upright: bool) -> Estimate:
    """The fewer users are taken to be among the more, as a day's are among its month's."""
    count = len(parts)
    mean = sum(item.value for item in parts) / count
    # Two of the shorter windows share between mean^2 / whole users and all of them.
    common = mean * min(mean / max(whole.value, 1), 1) ** 0.5
    kinds: dict[object, list[Figure]] = {}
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
