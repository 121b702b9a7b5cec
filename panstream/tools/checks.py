"""Checks the arguments and the releases that several tools take."""

from collections.abc import Iterable
from numbers import Integral

from panstream.clock import MIN_MS
from panstream.core.epsilon import to_nanos
from panstream.errors import ConfigError, PanstreamError
from panstream.release import Release
from panstream.report import days

_LEAST_EPSILON, _MOST_EPSILON = 0.001, 100


def epsilon_nanos(epsilon: float) -> int:
    if not _LEAST_EPSILON <= epsilon <= _MOST_EPSILON:
        raise ConfigError(f"epsilon: {epsilon} is not between {_LEAST_EPSILON} and {_MOST_EPSILON}")
    return to_nanos(float(epsilon))


def check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ConfigError(f"{name}: {value} is not above 0 and below 1")


def check_whole(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= value <= most:
        raise ConfigError(f"{name}: {value!r} is not a whole number from {least:,} to {most:,}")


def one_query(releases: Iterable[Release], query: str | None, kind: str) -> list[Release]:
    """The releases of one query and one source. `kind` describes them, in case there are none."""
    found = [release for release in releases if query in (None, release.query)]
    if not found:
        raise PanstreamError(f"there are no releases {kind}" + f" of query {query!r}" * bool(query))
    if len(names := sorted({release.query for release in found})) > 1:
        raise ConfigError(f"query: choose one of {', '.join(map(repr, names))}")
    if len(sources := sorted({release.source for release in found})) > 1:
        raise PanstreamError(f"keep the releases of one source: {', '.join(map(repr, sources))}")
    return found


def instant_ms(text: str | None) -> int:
    return MIN_MS if text is None else days.instant_ms(text)
