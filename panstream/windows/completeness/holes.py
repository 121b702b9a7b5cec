"""Estimates how many records are missing from a window, by what the days around it had.

The *profile* is the usual number of records at each time of day. A *lull* is a run of quarters of
an hour that have far fewer. Many logs have lulls by nature: they come in bursts, or rest at
weekends. So a lull is a *hole* only where it stands out from the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from panstream.clock import UNIT_MS
from panstream.config.values import Span
from panstream.windows.completeness.traffic import QUARTER_MS, Traffic
from panstream.windows.spans import joined, shared

Floats = NDArray[np.float64]

# A window is compared with the traffic of this long before and after it.
COMPARED_MS = 22 * UNIT_MS["d"]
_HOUR, _DAY = UNIT_MS["h"] // QUARTER_MS, UNIT_MS["d"] // QUARTER_MS
# A quarter is quiet below this share of the profile. On a day that is slow throughout, it must be
# quieter still, down to the second share.
_QUIET_SHARE, _IDLE_SHARE = 1 / 5, 1 / 20
# Where no other day shows how quiet the nights are, it must be all but silent.
_SILENT_SHARE = 1 / 100
# A quarter beside a hole is short only beyond its rounding and so many standard errors.
_CHANCE_ERRORS = 2
# A hole lacks at least this many records, and this many times as many as the third largest lull.
_FEWEST_MISSING, _STANDS_OUT = 30, 2
# A lull that lacks this share of a day's records may be days off.
_MOST_OF_A_DAY = 0.8
# A log has days off if two such lulls are whole weeks apart, or if it has this many.
_MANY_DAYS_OFF = 5
# It may then also rest this many days for a holiday.
_LONGEST_HOLIDAY = 14


class Holes(NamedTuple):
    """For each quarter of some whole days: its records, the usual number, and those in a hole."""

    first_quarter: int
    counts: Floats
    usual: Floats
    lacking: Floats
    # A stretch that lacks fewer records than this is as quiet as the log often is.
    least_missing: float

    @classmethod
    def find(cls, traffic: Traffic, days: range, unread: Sequence[Span]) -> "Holes":
        quarters = range(days.start * _DAY, days.stop * _DAY)
        counts = traffic.counts(quarters).astype(float)
        read = 1 - np.sum([_shares(quarters, span) for span in joined(unread)], axis=0)
        rates = np.where(read >= 0.5, counts / np.maximum(read, 0.5), np.nan)
        if np.isnan(rates).all():
            usual = np.full_like(counts, counts[read > 0].sum() / max(read.sum(), 1e-9))
            return cls(quarters.start, counts, usual, np.zeros_like(counts), _FEWEST_MISSING)
        profile, levels, is_guess = _profile(rates)
        usual = np.tile(profile, len(days))
        shares = np.clip(_QUIET_SHARE * levels, _IDLE_SHARE, _QUIET_SHARE).repeat(_DAY)
        shares[np.tile(is_guess, len(days))] = _SILENT_SHARE
        is_quiet = ~np.isnan(rates) & ((rates <= shares * usual) | (usual == 0))
        short = np.maximum(usual * read - counts, 0)
        short[~is_quiet & (short < _CHANCE_ERRORS * np.sqrt(usual) + usual / 16)] = 0
        lacking, least_missing = _in_holes(is_quiet, short, profile)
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
    """How much of each quarter the span holds."""
    starts = np.arange(quarters.start, quarters.stop, dtype=float)
    first, end = span.start_ms / QUARTER_MS, span.end_ms / QUARTER_MS
    shares: Floats = np.maximum(np.minimum(starts + 1, end) - np.maximum(starts, first), 0)
    return shares


def _profile(rates: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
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
    profile[is_guess] = np.nanmedian(rates)
    # What only one day has shown may be a hole itself, so it lowers nothing that two have shown.
    confirmed = np.where(days > 1, profile, np.inf)
    profile = np.where(days > 1, _least_near(confirmed), _least_near(profile))
    is_daily = np.convolve(is_busy, np.ones(3)).max() == 3 or np.count_nonzero(profile) > _DAY / 2
    return profile * is_daily, peaks / np.median(peaks[is_busy]), is_guess


def _least_near(profile: Floats) -> Floats:
    least: Floats = sliding_window_view(np.pad(profile, _HOUR, "wrap"), 2 * _HOUR + 1).min(axis=1)
    return least


def _in_holes(is_quiet: NDArray[np.bool_], short: Floats, profile: Floats) -> tuple[Floats, float]:
    """What each quarter lacks where it is in a hole, and the least that a hole lacks."""
    firsts, ends = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2).T
    totals = np.append(0, np.cumsum(short))
    sizes = totals[ends] - totals[firsts]
    is_long = sizes > _MOST_OF_A_DAY * profile.sum()
    least = max(_STANDS_OUT * np.sort([0, 0, 0, *sizes[~is_long]])[-3], _FEWEST_MISSING)
    is_hole = sizes >= np.where(is_long, _FEWEST_MISSING, least)
    if _has_days_off(firsts[is_long], ends[is_long]):
        longest = max(_LONGEST_HOLIDAY * _DAY, 3 * np.median((ends - firsts)[is_long]))
        is_hole &= ~is_long | (ends - firsts > longest)
    lacking = np.zeros_like(short)
    for first, end in zip(firsts[is_hole], ends[is_hole], strict=True):
        # It begins and ends inside the quarters on either side.
        lacking[max(first - 1, 0) : end + 1] = short[max(first - 1, 0) : end + 1]
    return lacking, float(least)


def _has_days_off(firsts: NDArray[np.intp], ends: NDArray[np.intp]) -> bool:
    week, slack = 7 * _DAY, 3 * _HOUR
    for edges in (firsts, ends):
        apart = edges[:, None] - edges + slack
        if ((apart >= week) & (apart % week <= 2 * slack)).any():
            return True
    return firsts.size >= _MANY_DAYS_OFF
