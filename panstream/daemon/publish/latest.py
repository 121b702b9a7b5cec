"""The newest releases of each query and group, as the metrics repeat them.

A query can have tens of thousands of series, so each release is written out once, off the event
loop, and a scrape only joins text.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client.utils import floatToGoString

from panstream.config.model import Config
from panstream.questions.catalogue import figures
from panstream.questions.figures import Figure
from panstream.release import CountEstimate, Estimate, Quantile, Release

MOST_K = 10

_SUFFIXES = {
    "": "{meaning}, from the latest release that has it.",
    "_low": "The low end of that value's 95% interval.",
    "_high": "The high end of that value's 95% interval.",
    "_as_of_timestamp_seconds": "The event time that the value is as of.",
    "_window_end_timestamp_seconds": "The end of the window that the value is about.",
}
_FLAG, _CAP, _EVENT_CAP = "panstream_release_flag", "panstream_amount_cap", "panstream_event_cap"
_OTHER_HELPS = {
    _FLAG: "1 for each flag on the latest release.",
    _CAP: "The most that one user counts for in the latest amounts.",
    _EVENT_CAP: "The most events that one user counts for in the latest event total.",
}

Key = tuple[str, frozenset[tuple[str, str]]]
# Ours, and those that Prometheus gives a meaning.
_RESERVED = {"query", "k", "flag", "job", "instance", "le", "quantile"}


class _Rank(NamedTuple):
    """Of overlapping windows released at one time, the one that ends first has seen the most."""

    as_of: float
    final: bool
    earliness: float


@dataclass(frozen=True)
class Exposed:
    """One release, cut down to what the metrics show."""

    release: Release
    line: str
    rank: _Rank
    # The sample lines of each metric.
    samples: dict[str, str]

    @classmethod
    def of(cls, release: Release) -> "Exposed":
        release = replace(
            release,
            incidence=_first_bins(release.incidence),
            heavy_hitters=_first_bins(release.heavy_hitters),
            pbd=None,
            fractions=None,
        )
        rank = _Rank(_seconds(release.as_of), release.final, -_seconds(release.window.end))
        return cls(release, release.to_json(), rank, dict(_samples(release)))


class _Shelf:
    """The newest release of each group. A list's entry stays until its query has a newer one."""

    def __init__(self) -> None:
        self.items: dict[Key, Exposed] = {}
        # By query.
        self._ranks: dict[str, _Rank] = {}
        self._entries: dict[str, set[Key]] = {}

    def put(self, key: Key, item: Exposed, *, is_entry: bool) -> None:
        query = item.release.query
        if query not in self._ranks or self._ranks[query] < item.rank:
            self._ranks[query] = item.rank
            for left in self._entries.pop(query, ()):
                del self.items[left]
        if is_entry:
            if item.rank < self._ranks[query]:
                return
            self._entries.setdefault(query, set()).add(key)
        if key not in self.items or self.items[key].rank <= item.rank:
            self.items[key] = item


class Latest:
    """Keeps the final release too, since the interim ones that follow it carry fewer statistics.

    Of a list it keeps only the entries of the latest final release, and of the latest of all.
    """

    def __init__(self, config: Config) -> None:
        self._declared, self._lists = _keys(config)
        self._newest, self._final = _Shelf(), _Shelf()
        self._text: bytes | None = None
        # The newest release of any group of each query.
        self.by_query: dict[str, Exposed] = {}

    def note(self, item: Exposed) -> None:
        release = item.release
        key = (release.query, frozenset(release.group.items()))
        is_entry = bool(release.top)
        is_listed = is_entry and (release.query, *release.group) in self._lists
        if not is_listed and key not in self._declared:
            return
        for shelf in [self._newest, *([self._final] if release.final else [])]:
            shelf.put(key, item, is_entry=is_entry)
        if release.query not in self.by_query or self.by_query[release.query].rank <= item.rank:
            self.by_query[release.query] = item
        self._text = None

    def keep_only(self, config: Config) -> None:
        """A removed query or group has no series, though its open windows are still released."""
        items = self._items()
        self._declared, self._lists = _keys(config)
        self._newest, self._final, self.by_query, self._text = _Shelf(), _Shelf(), {}, None
        for item in items:
            self.note(item)

    def lines(self) -> tuple[str, ...]:
        return tuple(item.line for item in self._items())

    def exposition(self) -> bytes:
        if self._text is None:
            helps = {
                f"{name}{suffix}": text.format(meaning=figure.meaning)
                for name, figure in _metrics().items()
                for suffix, text in _SUFFIXES.items()
            } | _OTHER_HELPS
            parts: dict[str, list[str]] = {name: [] for name in helps}
            final = self._final.items
            for key, newest in (final | self._newest.items).items():
                for name, text in (final.get(key, newest).samples | newest.samples).items():
                    parts[name].append(text)
            self._text = "".join(
                f"# HELP {name} {helps[name]}\n# TYPE {name} gauge\n{''.join(texts)}"
                for name, texts in parts.items()
            ).encode()
        return self._text

    def _items(self) -> Iterable[Exposed]:
        items = [*self._final.items.values(), *self._newest.items.values()]
        return {id(item): item for item in items}.values()


def _keys(config: Config) -> tuple[set[Key], set[tuple[str, ...]]]:
    """The groups that the config declares, and the name and field of each list or ratio of one."""
    queries = {query.name: query for query in config.queries}
    lists: set[tuple[str, ...]] = {(name, q.top.field) for name, q in queries.items() if q.top}
    # With no entries, a list has only its `other` and its total.
    bare = {name: q.with_entries(()) if q.top else q for name, q in queries.items()}
    groups = [(name, group.labels) for name, q in bare.items() for group in q.groups]
    for ratio in config.ratios:
        groups += [(ratio.name, a or b) for a, b in ratio.pairs(bare)]
        tops = (queries[side.query].top for side in ratio.sides(queries))
        lists |= {(ratio.name, top.field) for top in tops if top}
    return {(name, frozenset(labels.items())) for name, labels in groups}, lists


def _samples(release: Release) -> Iterator[tuple[str, str]]:
    group = {"query": release.query} | group_labels(release.group)
    yield _metric(_FLAG, [(group | {"flag": flag}, 1) for flag in sorted(set(release.flags))])
    if release.amount:
        yield _metric(_CAP, [(group, release.amount.cap)])
    if release.event_total:
        yield _metric(_EVENT_CAP, [(group, release.event_total.cap)])
    for name, figure in _metrics().items():
        if not (rows := [(group | _place(item), item) for item in figure.estimates(release)]):
            continue
        yield _metric(name, [(labels, item.value) for labels, item in rows])
        yield _metric(f"{name}_low", [(labels, item.low) for labels, item in rows])
        yield _metric(f"{name}_high", [(labels, item.high) for labels, item in rows])
        for what, instant in [("as_of", release.as_of), ("window_end", release.window.end)]:
            yield _metric(f"{name}_{what}_timestamp_seconds", [(group, _seconds(instant))])


def _metrics() -> dict[str, Figure]:
    """The figures that have a metric, by its name."""
    exposed = (figure for figure in figures() if figure.meaning)
    return {f"panstream_{item.metric or item.path.replace('.', '_')}": item for item in exposed}


def _place(item: Estimate) -> dict[str, str]:
    """The label that tells the estimates of one figure apart."""
    if isinstance(item, Quantile):
        return {"quantile": str(item.q)}
    return {"k": str(item.k)} if isinstance(item, CountEstimate) else {}


def _metric(name: str, rows: Iterable[tuple[Mapping[str, str], float]]) -> tuple[str, str]:
    lines = (
        f"{name}{{{label_text(labels)}}} {floatToGoString(value)}\n"  # type: ignore[no-untyped-call]
        for labels, value in rows
    )
    return name, "".join(lines)


def _first_bins(bins: list[CountEstimate] | None) -> list[CountEstimate] | None:
    return bins and [item for item in bins if item.k <= MOST_K]


def _seconds(instant: str | None) -> float:
    assert instant, "only replay has windows without bounds"
    return datetime.fromisoformat(instant).timestamp()


def group_labels(group: Mapping[str, str]) -> dict[str, str]:
    """Turns a group into labels. Different groups of one query never get the same ones."""
    labels: dict[str, str] = {}
    # A field that is a label name already keeps it.
    for field in sorted(group, key=lambda field: (_name(field) != field, field)):
        name, number = _name(field), 1
        while name in labels:
            number += 1
            name = f"{_name(field)}_{number}"
        # Prometheus takes an empty value for no label, which would make this group the total.
        value = group[field]
        labels[name] = value if value.replace('""', "") else value + '""'
    return labels


def label_text(labels: Mapping[str, str]) -> str:
    """What stands between the braces, in Prometheus's text format and in OpenMetrics alike."""
    escapes = {ord("\\"): r"\\", ord("\n"): r"\n", ord('"'): r"\""}
    return ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items())


def _name(field: str) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", field).lower())
    if not words or words[0][0].isdigit() or "_".join(words) in _RESERVED:
        words.insert(0, "group")
    return "_".join(words)
