"""Estimates how many records are missing from a window, by what the days around it had.

The *profile* is the usual number of records at each time of day. A *lull* is a run of quarters of
an hour that have far fewer. Many logs have lulls by nature: they come in bursts, or rest at
weekends. So a lull is a *hole* only where it stands out from the others, or where such lulls are
rare and do not come back each week.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.clock import NEVER_MS, UNIT_MS
from panstream.config.values import Span
from panstream.windows.batch import Mask, Times
from panstream.windows.times import joined, shared

QUARTER_MS = 15 * UNIT_MS["m"]
# A rounded count is a multiple of this, with so many significant bits.
_STEP, _BITS = 10, 3
Floats = NDArray[np.float64]

# A window is compared with the traffic of this long before and after it.
COMPARED_MS = 22 * UNIT_MS["d"]
_HOUR, _DAY = UNIT_MS["h"] // QUARTER_MS, UNIT_MS["d"] // QUARTER_MS
# For each quarter of a day, those within an hour of it.
_NEAR = (np.arange(_DAY)[:, None] + np.arange(-_HOUR, _HOUR + 1)) % _DAY
# A quarter is quiet below this share of the profile. On a day that is slow throughout, it must be
# quieter still, down to the second share.
_QUIET_SHARE, _IDLE_SHARE = 1 / 5, 1 / 20
# Where no other day shows how quiet the nights are, it must be all but silent.
_SILENT_SHARE = 1 / 100
# A quarter beside a hole is short only beyond its rounding and so many standard errors.
_CHANCE_ERRORS = 2
# A hole lacks at least this many records, and this many times as many as the third largest lull.
_FEWEST_MISSING, _STANDS_OUT = 30, 2
# Lulls of a size are rare if fewer than one in so many days has this share of it.
_RARE_DAYS, _RARE_SHARE = 3, 0.1
# A lull that lacks this share of a day's records may be days off.
_MOST_OF_A_DAY = 0.8
# A log has days off if two such lulls are the same hours of the week, or if it has this many.
_MANY_DAYS_OFF = 5
# It may then also rest this many days for a holiday.
_LONGEST_HOLIDAY = 14


class QuarterCounts:
    """The records in each quarter of an hour since 1970, exact only until a window closes."""

    def __init__(self, rounded: Mapping[int, int] | None = None) -> None:
        self._counts = dict(rounded or {})
        self._exact: set[int] = set()
        # It rises whenever records are noted.
        self.edits = 0

    @property
    def from_ms(self) -> int:
        return min(self._counts) * QUARTER_MS if self._counts else NEVER_MS

    def note(self, times_ms: Times, counts: Times | None = None) -> None:
        if not times_ms.size:
            return
        first, last = int(times_ms.min()) // QUARTER_MS, int(times_ms.max()) // QUARTER_MS
        if first == last and counts is None:
            found, sums = [first], [times_ms.size]
        elif last - first < times_ms.size:
            dense = np.bincount(times_ms // QUARTER_MS - first, counts)
            found, sums = (first + np.flatnonzero(dense)).tolist(), dense[dense > 0].tolist()
        else:
            quarters, places = np.unique(times_ms // QUARTER_MS, return_inverse=True)
            found, sums = quarters.tolist(), np.bincount(places, counts).tolist()
        for quarter, records in zip(found, sums, strict=True):
            self._counts[quarter] = self._counts.get(quarter, 0) + int(records)
        self._exact.update(found)
        self.edits += 1

    def counts(self, quarters: range) -> Times:
        counts, known = np.zeros(len(quarters), np.int64), self._counts
        found = np.fromiter(known, np.int64, len(known)) - quarters.start
        inside = (found >= 0) & (found < counts.size)
        counts[found[inside]] = np.fromiter(known.values(), np.int64, len(known))[inside]
        return counts

    def records_in(self, span: Span) -> int:
        """The records of every quarter that the span touches."""
        first, end = span.start_ms // QUARTER_MS, -(-span.end_ms // QUARTER_MS)
        return sum(records for quarter, records in self._counts.items() if first <= quarter < end)

    def around(self, span: Span) -> Span:
        """The span, widened to the nearest quarter on either side that had records."""
        first, last = span.start_ms // QUARTER_MS, (span.end_ms - 1) // QUARTER_MS
        if first not in self._counts:
            first = max((quarter for quarter in self._counts if quarter < first), default=first)
        if last not in self._counts:
            last = min((quarter for quarter in self._counts if quarter > last), default=last)
        return Span(first * QUARTER_MS, (last + 1) * QUARTER_MS)

    def round_off(self, until_ms: int) -> None:
        """Rounds the quarters that have ended. What is left over waits for the next time."""
        current = until_ms // QUARTER_MS
        if not (past := sorted(quarter for quarter in self._exact if quarter < current)):
            return
        left = sum(self._counts[quarter] for quarter in past) % _STEP
        self._counts = _rounded(self._counts, past, 0)
        self._exact.difference_update(past)
        if left:
            self.note(np.array([past[-1] * QUARTER_MS]), np.array([left]))

    def forget(self, before_ms: int) -> None:
        first = before_ms // QUARTER_MS
        if min(self._counts, default=first) < first:
            self._counts = {at: records for at, records in self._counts.items() if at >= first}
            self._exact &= self._counts.keys()

    def rounded(self) -> dict[int, int]:
        return _rounded(self._counts, sorted(self._exact), _STEP // 2)


def _rounded(counts: Mapping[int, int], quarters: Iterable[int], carried: int) -> dict[int, int]:
    """Rounds a running total, so that thin traffic is not rounded away."""
    result = dict(counts)
    for quarter in quarters:
        steps, carried = divmod(result.pop(quarter) + carried, _STEP)
        unit = 1 << max(steps.bit_length() - _BITS, 0)
        if steps:
            result[quarter] = (steps + unit // 2) // unit * unit * _STEP
    return result


class Holes(NamedTuple):
    """For each quarter of some whole days: its records, the usual number, and those in a hole."""

    first_quarter: int
    counts: Floats
    usual: Floats
    lacking: Floats
    # A stretch that lacks fewer records than this is as quiet as the log often is.
    least_missing: float

    @classmethod
    def find(cls, traffic: QuarterCounts, days: range, unread: Sequence[Span]) -> "Holes":
        quarters = range(days.start * _DAY, days.stop * _DAY)
        counts = traffic.counts(quarters).astype(float)
        read = 1 - np.sum([_shares(quarters, span) for span in joined(unread)], axis=0)
        rates = np.where(read >= 0.5, counts / np.maximum(read, 0.5), np.nan)
        if np.isnan(rates).all():
            usual = np.full_like(counts, counts[read > 0].sum() / max(read.sum(), 1e-9))
            return cls(quarters.start, counts, usual, np.zeros_like(counts), _FEWEST_MISSING)
        profile, levels, is_guess = _profile(rates)
        usual = np.tile(profile, len(days))
        if not profile.any():
            return cls(quarters.start, counts, usual, usual, _FEWEST_MISSING)
        shares = np.clip(_QUIET_SHARE * levels, _IDLE_SHARE, _QUIET_SHARE).repeat(_DAY)
        # A day that is read only in part may just seem slow, so a lone stray ends no lull in it.
        is_cut = np.isnan(rates).reshape(-1, _DAY).any(axis=1).repeat(_DAY)
        shares = np.maximum(shares, is_cut * np.minimum(1 / np.maximum(usual, 1), _QUIET_SHARE))
        shares[np.tile(is_guess, len(days))] = _SILENT_SHARE
        is_quiet = ~np.isnan(rates) & ((rates <= shares * usual) | (usual == 0))
        short = np.maximum(usual * read - counts, 0)
        short[~is_quiet & (short < _CHANCE_ERRORS * np.sqrt(usual) + usual / 16)] = 0
        lacking, least_missing = _in_holes(is_quiet, ~np.isnan(rates), short, profile)
        return cls(quarters.start, counts, usual, lacking, least_missing)

    def missing_share(self, window: Span, unread: Sequence[Span]) -> float:
        """The share of the window's records that lie in its holes and in time that was not read."""
        quarters = range(self.first_quarter, self.first_quarter + self.counts.size)
        inside = _shares(quarters, window)
        missing = float(inside @ self.lacking)
        for span in unread:
            part = shared(span, window)
            expected = float(_shares(quarters, part) @ self.usual)
            missing += expected * (expected >= self.least_missing and not is_brief(part, window))
        seen, usual = float(inside @ self.counts), float(inside @ self.usual)
        return missing and missing / max(missing + seen, usual)


def is_brief(unread: Span, window: Span) -> bool:
    """Whether so little time may simply be the wait for a first record."""
    return unread.longest_ms < min(QUARTER_MS, window.longest_ms / 50)


def _shares(quarters: range, span: Span) -> Floats:
    starts = np.arange(quarters.start, quarters.stop, dtype=float)
    first, end = span.start_ms / QUARTER_MS, span.end_ms / QUARTER_MS
    shares: Floats = np.maximum(np.minimum(starts + 1, end) - np.maximum(starts, first), 0)
    return shares


def _profile(rates: Floats) -> tuple[Floats, Floats, Mask]:
    """The usual records in each quarter of a day, how busy each day was, and which are a guess.

    Rates are NaN where nothing was read. The profile is the least of the hour before and after, so
    that a burst, a late start or a change of the clocks leaves no hole.
    """
    is_read = ~np.isnan(rates)
    sums, weights = (
        np.convolve(x, np.ones(_HOUR), "same") for x in (np.nan_to_num(rates), is_read)
    )
    hourly = np.where(is_read, sums / np.maximum(weights, 1), np.nan).reshape(-1, _DAY)
    peaks = np.nan_to_num(hourly).max(axis=1)
    busy_peak = np.sort(peaks)[-3 if np.count_nonzero(peaks) > 5 else -1]
    is_busy = peaks > _IDLE_SHARE * busy_peak
    if not is_busy.any():
        return np.zeros(_DAY), peaks, np.ones(_DAY, bool)
    ranked = np.sort(hourly[is_busy], axis=0)
    days, columns = (~np.isnan(ranked)).sum(axis=0), np.arange(_DAY)
    profile = (ranked[(days - 1) // 2, columns] + ranked[days // 2, columns]) / 2
    # Where there is no other day to go by, the traffic is taken to be even.
    is_guess = days < (2 if is_read.sum() < 1.5 * _DAY else 1)
    if is_guess.any():
        profile[is_guess] = np.median(rates[is_read])
    # What only one day has shown may be a hole itself, so it lowers nothing that two have shown.
    confirmed = np.where(days > 1, profile, np.inf)
    profile = np.where(days > 1, confirmed[_NEAR].min(axis=1), profile[_NEAR].min(axis=1))
    is_daily = np.convolve(is_busy, np.ones(3)).max() == 3 or np.count_nonzero(profile) > _DAY / 2
    return profile * is_daily, peaks / np.median(peaks[is_busy]), is_guess


def _in_holes(
    is_quiet: Mask, is_read: Mask, short: Floats, profile: Floats
) -> tuple[Floats, float]:
    """What each quarter lacks where it is in a hole, and the least that makes a lull stand out."""
    lulls = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2)
    firsts, ends = lulls.T
    totals = np.append(0, np.cumsum(short))
    sizes = totals[ends] - totals[firsts]
    is_long = sizes > _MOST_OF_A_DAY * profile.sum()
    least = max(_STANDS_OUT * _largest(sizes[~is_long], 3), _FEWEST_MISSING)
    common = _largest(sizes[~is_long], max(int(is_read.sum()) // (_RARE_DAYS * _DAY), 3) + 1)
    is_rare = ~is_long & (sizes >= max(common / _RARE_SHARE, _FEWEST_MISSING))
    is_rare[is_rare] = ~_are_weekly(lulls[is_rare], is_read)
    is_hole = is_rare | is_long & (sizes >= _FEWEST_MISSING) | (sizes >= least)
    if is_long.sum() >= _MANY_DAYS_OFF or _are_weekly(lulls[is_long], is_read).any():
        longest = max(_LONGEST_HOLIDAY * _DAY, 3 * np.median((ends - firsts)[is_long]))
        is_hole &= ~is_long | (ends - firsts > longest)
    lacking = np.zeros_like(short)
    for first, end in lulls[is_hole]:
        # It begins and ends inside the quarters on either side.
        lacking[max(first - 1, 0) : end + 1] = short[max(first - 1, 0) : end + 1]
    return lacking, float(least)


def _largest(sizes: Floats, rank: int) -> float:
    return float(np.sort(sizes)[-rank]) if sizes.size >= rank else 0


def _are_weekly(lulls: NDArray[np.intp], is_read: Mask) -> Mask:
    """Which lulls begin and end whole weeks from another. One that is cut off may go on further."""
    week, slack = 7 * _DAY, 3 * _HOUR
    apart = np.abs(lulls[:, None] - lulls) + slack
    agree = (apart >= week) & (apart % week <= 2 * slack)
    is_cut = ~np.pad(is_read, 1)[lulls + np.array([0, 1])].all(axis=1)
    lengths = lulls[:, 1] - lulls[:, 0]
    may_go_on = is_cut & (lengths <= lengths[:, None])
    are_alike = agree.all(axis=2) | agree.any(axis=2) & (may_go_on | may_go_on.T)
    return np.asarray(are_alike.any(axis=1))
