"""The query string of `/api/v1/releases`, of its downloads and of the page of numbers."""

import contextlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import NamedTuple, TypeVar

from panstream.clock import to_ms
from panstream.daemon.publish.history import ReleaseFilter

Value = TypeVar("Value")

_GROUP = "group."
_NAMES = ("query", "total", "final", "since", "until", "from", "to", "cursor", "limit")
# The page's script reads its period, figure and group, and the daemon only these.
_PAGE_FILTERS = ("query", "total", "final", "cursor", "limit")
_USUAL_LIMIT, _MOST_LIMIT = 100, 1000
_MOST_PARAMETERS = 100
NO_LIMIT = 1 << 62


class ParameterError(Exception):
    """A parameter is wrong. The text is for whoever sent the request."""


class PageParameters(NamedTuple):
    # As they were given, and what they mean.
    filters: Mapping[str, str]
    selection: ReleaseFilter
    limit: int
    # The selection up to the end of the page's period, for when the whole of it does not fit.
    ending: ReleaseFilter


def parse(
    parameters: Iterable[tuple[str, str]], usual_limit: int = _USUAL_LIMIT
) -> tuple[ReleaseFilter, int]:
    """The selection, and how many releases of it to give."""
    given: dict[str, str] = {}
    for name, text in parameters:
        if name not in _NAMES and not name.startswith(_GROUP):
            known = ", ".join([*_NAMES, f"{_GROUP}FIELD"])
            raise ParameterError(f"{name!r} is not a parameter; they are {known}")
        if name in given:
            raise ParameterError(f"{name!r} is given twice")
        given[name] = text
    if len(given) > _MOST_PARAMETERS:
        raise ParameterError(f"there are more than {_MOST_PARAMETERS} parameters")

    def take(name: str, convert: Callable[[str], Value], form: str) -> Value | None:
        try:
            return convert(given[name]) if name in given else None
        except (ValueError, OverflowError):
            raise ParameterError(f"{name}: {given[name]!r} is not {form}") from None

    time = "an ISO 8601 time, such as 2026-03-01T00:00:00Z"
    day = "a date such as 2026-03-01"
    selection = ReleaseFilter(
        query=take("query", lambda text: text.encode().decode(), "text in UTF-8"),
        group={k.removeprefix(_GROUP): text for k, text in given.items() if k.startswith(_GROUP)},
        total=take("total", _truth, "true or false"),
        final=take("final", _truth, "true or false"),
        since_ms=take("since", _instant_ms, time),
        until_ms=take("until", _instant_ms, time),
        from_day=take("from", date.fromisoformat, day),
        to_day=take("to", date.fromisoformat, day),
        before=take("cursor", _whole, "the `next` of an earlier answer"),
    )
    return selection, take("limit", _limit, f"a number from 1 to {_MOST_LIMIT}") or usual_limit


def parse_page(parameters: Iterable[tuple[str, str]]) -> PageParameters:
    """Unknown parameters are passed over, since mail and chat programs add their own to a link."""
    pairs = list(parameters)
    own = [pair for pair in pairs if pair[0] in _PAGE_FILTERS or pair[0].startswith(_GROUP)]
    selection, limit = parse(own, NO_LIMIT)
    ending, until = selection, next((text for name, text in pairs if name == "until"), "")
    with contextlib.suppress(ValueError, OverflowError):  # the page says what is wrong with it
        if ":" in until:
            ending = replace(selection, until_ms=_instant_ms(until) + 1)
        else:
            ending = replace(selection, to_day=date.fromisoformat(until))
    return PageParameters(dict(own), selection, limit, ending)


def _truth(text: str) -> bool:
    return bool(["false", "true"].index(text))


def _instant_ms(text: str) -> int:
    # A plus sign that was not escaped arrives as a space.
    moment = datetime.fromisoformat(re.sub(r"(:[\d.]+) (?=\d\d:?\d\d$)", r"\1+", text))
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def _whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise ValueError(text)
    return int(text)


def _limit(text: str) -> int:
    if not 1 <= _whole(text) <= _MOST_LIMIT:
        raise ValueError(text)
    return int(text)
