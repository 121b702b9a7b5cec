"""Picks out the releases that a tool works on."""

from collections.abc import Iterable
from datetime import UTC, datetime

from panstream.clock import DAWN_MS, to_ms
from panstream.errors import ConfigError, PanstreamError
from panstream.release import Release


def one_query(releases: Iterable[Release], query: str | None, kind: str) -> list[Release]:
    """`kind` describes the releases that were passed, for when there are none."""
    found = [release for release in releases if query in (None, release.query)]
    if not found:
        raise PanstreamError(f"there are no releases {kind}" + f" of query {query!r}" * bool(query))
    if len(names := sorted({release.query for release in found})) > 1:
        raise ConfigError(f"query: choose one of {', '.join(map(repr, names))}")
    if len(sources := sorted({release.source for release in found})) > 1:
        raise PanstreamError(f"keep the releases of one source: {', '.join(map(repr, sources))}")
    return found


def instant_ms(text: str | None) -> int:
    if text is None:
        return DAWN_MS
    moment = datetime.fromisoformat(text)
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
