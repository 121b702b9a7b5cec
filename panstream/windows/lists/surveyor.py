"""Gives each window of a list its one survey, before the window opens.

A window that is asked for says that it wants one. The daemon then calls `begin`, checkpoints, runs
the surveys elsewhere, and calls `finish`. Over files the ballots are at hand, and `run` does all.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from panstream.config.calendar import window_end_ms
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.ledger import Ledger
from panstream.core.names import Role, table_name
from panstream.core.samplers import Entropy
from panstream.core.survey import Survey
from panstream.planning.lists.surveys import widest_span
from panstream.windows.lists.ballots import BallotBox
from panstream.windows.lists.choosing import (
    EARLIER_SURVEYS,
    Attempt,
    Surveyed,
    attempts_of,
    list_key,
)

# Makes a list's new record from its old one, and may charge the ledger.
Amendment = Callable[[Surveyed | None, Ledger], Surveyed]


class AwaitsSurveyError(Exception):
    """A window cannot open until its survey is over."""


class Begun(NamedTuple):
    """A survey that has been charged for, with the start of its window."""

    survey: Survey
    window_start_ms: int


class Records(Protocol):
    """Where the surveys of each list are recorded, beside the ledger that pays for them."""

    def surveyed(self, query: str) -> Surveyed | None: ...

    def amend(self, query: str, amendment: Amendment) -> None: ...


class OwnRecords(NamedTuple):
    """The records of an engine that shares its lists with no other. A checkpoint keeps them."""

    by_query: dict[str, Surveyed]
    ledger: Ledger

    def surveyed(self, query: str) -> Surveyed | None:
        return self.by_query.get(query)

    def amend(self, query: str, amendment: Amendment) -> None:
        self.by_query[query] = amendment(self.surveyed(query), self.ledger)


# Plans a survey over a span, for the window that starts at a time, and charges the ledger for it.
Charging = Callable[[QueryConfig, Span, int, Ledger], Survey | None]


class Surveyor:
    def __init__(self, records: Records, charge: Charging, entropy: Entropy) -> None:
        self.records, self._charge, self._entropy = records, charge, entropy
        # The windows that wait, by their query and start.
        self.wanted: dict[tuple[str, int], tuple[QueryConfig, Span]] = {}
        # Those that stopped waiting for a survey that never ended, until that has been reported.
        self.abandoned: list[tuple[str, int]] = []
        self._may_wait = self._only_asks = False

    @contextlib.contextmanager
    def waiting(self, *, only_asks: bool = False) -> Iterator[None]:
        """Lets windows wait meanwhile. Otherwise they open with the values that are known.

        If the caller `only_asks` which surveys are wanted, no window of a list opens at all.
        """
        self._may_wait, self._only_asks = True, only_asks
        try:
            yield
        finally:
            self._may_wait = self._only_asks = False

    def require(self, query: QueryConfig, stretch: Span) -> None:
        """Raises AwaitsSurveyError if the window must not open yet."""
        if not self._may_wait:
            return
        attempt = self._attempt(query, stretch.start_ms)
        if is_wanted := not attempt or attempt.until_ms:
            window = Span(stretch.start_ms, window_end_ms(query, stretch))
            self.wanted[query.name, window.start_ms] = query, window
        if is_wanted or self._only_asks:
            raise AwaitsSurveyError

    def begin(self, now_ms: int, patience_ms: int, *, looks_back: bool = True) -> list[Begun]:
        """Charges for the surveys that are wanted. One that another worker runs stays wanted.

        A topic's newest records are from before the window, so there a survey `looks_back` by as
        long as the window is.
        """
        begun, first_ms = [], min((start_ms for _, start_ms in self.wanted), default=0)
        for key, (query, window) in list(self.wanted.items()):
            start_ms, until_ms = window.start_ms, now_ms + patience_ms
            span = widest_span(window) if looks_back else window
            if not self._attempt(query, start_ms) and (
                survey := self._begin(query, window, span, first_ms, until_ms)
            ):
                begun.append(Begun(survey, start_ms))
            elif not ((attempt := self._attempt(query, start_ms)) and attempt.until_ms):
                del self.wanted[key]
            elif not now_ms < attempt.until_ms <= until_ms + patience_ms:
                self.records.amend(query.name, functools.partial(_given_up, query, start_ms))
                self.abandoned.append(key)
                del self.wanted[key]
        return begun

    def finish(self, begun: Sequence[Begun], results: Sequence[Mapping[str, int]]) -> None:
        """Records what each survey found. One that failed has found nothing."""
        for (survey, start_ms), votes in zip(begun, results, strict=True):
            query, _ = self.wanted.pop((survey.query, start_ms))
            attempt = Attempt(dict(votes), survey.deviation)
            self.records.amend(query.name, functools.partial(_with, query, start_ms, attempt))

    def run(self, ballots: BallotBox) -> bool:
        """Takes the wanted surveys of the windows' own records. Says whether there were any."""
        begun = self.begin(0, 0, looks_back=False)
        self.finish(begun, [ballots.count(item.survey, self._entropy) for item in begun])
        return bool(begun)

    def _attempt(self, query: QueryConfig, start_ms: int) -> Attempt | None:
        return attempts_of(query, self.records.surveyed(query.name)).get(start_ms)

    def _begin(
        self, query: QueryConfig, window: Span, span: Span, first_ms: int, until_ms: int
    ) -> Survey | None:
        """Records the attempt and its charge together. No window before `first_ms` is opening."""
        survey = None

        def attempted(before: Surveyed | None, ledger: Ledger) -> Surveyed:
            nonlocal survey
            attempts = attempts_of(query, before)
            if window.start_ms not in attempts:
                if not _was_charged(ledger, query, window):
                    survey = self._charge(query, span, window.start_ms, ledger)
                closed = [at for at in attempts if at + query.length_ms + query.grace_ms < first_ms]
                forgotten = sorted(closed)[:-EARLIER_SURVEYS]
                attempts = {at: item for at, item in attempts.items() if at not in forgotten}
                attempts[window.start_ms] = Attempt(until_ms=until_ms if survey else None)
            return Surveyed(list_key(query), dict(sorted(attempts.items())))

        self.records.amend(query.name, attempted)
        return survey


def _with(
    query: QueryConfig, start_ms: int, attempt: Attempt, before: Surveyed | None, _: Ledger
) -> Surveyed:
    return Surveyed(list_key(query), attempts_of(query, before) | {start_ms: attempt})


def _given_up(query: QueryConfig, start_ms: int, old: Surveyed | None, ledger: Ledger) -> Surveyed:
    """Stops the wait for a survey whose process is gone, unless its result has just come."""
    attempt = replace(attempts_of(query, old).get(start_ms, Attempt()), until_ms=None)
    return _with(query, start_ms, attempt, old, ledger)


def _was_charged(ledger: Ledger, query: QueryConfig, window: Span) -> bool:
    """Whether the ledger knows of an attempt that the records lost. It ended with the window."""
    name = table_name(query.name, Role.SURVEY)
    return any(
        item.query == name
        and item.starts_ms(window.end_ms - item.length_ms, window.end_ms - item.length_ms + 1)
        for item in ledger.spending.charges
    )
