"""Seeded traffic with every kind of trouble, under a yearly budget, from files and from a topic.

Two things must hold. Every event within its grace is counted, once, strays apart. And every final
release is right or flagged. A run without trouble must also give no flag, or flagging all would do.
"""

import os
import re
from random import Random

import numpy as np
import pytest

from panstream.clock import MIN_MS
from panstream.config import budget as budget_config
from panstream.numerics.total import rough_total
from panstream.windows import feeds, opening, watermark
from panstream.windows.batch import Reason
from panstream.windows.completeness import coverage, holes, strays
from panstream.windows.completeness.holes import QUARTER_MS
from panstream.windows.files import overlaps
from panstream.windows.routing import Overlap
from panstream.windows.watermark import Deadlines
from tests.support.core import DAY, HOUR, MARCH, seed_count
from tests.support.site import AMPLE, NOW, Log, Site, query, watch_windows

# Seed 390 is the first that catches `late_records_vote`.
SEEDS = sorted({*range(seed_count(99, 1000)), 390})
WINDOWS, EVENTS = 6, 1500
# It is a whole number of every window, so that all of them begin here.
START = MARCH // (3 * DAY) * 3 * DAY
TROUBLES = ["slow", "replay", "fast", "strays", "hole", "bad times", "late start"]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Nothing crashes here, so nothing need reach the disk."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


class Story:
    """Each of the true events has a user of its own, whose number is its place in `truth`."""

    def __init__(self, seed):
        self.seed, self.random, self.rolls = seed, Random(seed), np.random.default_rng(seed)
        random = self.random
        self.hours = random.choice([1, 8, 24])
        self.length = self.hours * HOUR
        self.grace = int(self.length * random.choice([0, 1 / 24, 1 / 2, 3 / 4, 1, 2]))
        self.end = START + WINDOWS * self.length
        self.source = random.choice(["topic", "topic", "files", "files, then topic"])
        self.truth = Log.even(START, self.end, WINDOWS * EVENTS, seed)
        is_delayed = self.rolls.random(WINDOWS * EVENTS) < random.choice([0, 0.2, 1])
        self.truth.written[:] += is_delayed * self.rolls.integers(
            self.grace * 0.85 + 1, size=is_delayed.size
        )
        # Which of the true events need not be counted.
        self.excused = np.zeros(WINDOWS * EVENTS, bool)
        self.strays_of_files = np.zeros(WINDOWS * EVENTS, bool)
        self.log = self.truth.with_others()
        # When each record really came, whatever time its producer gave it.
        self.arrivals = self.log.written.copy()
        self.in_flight = False
        self.troubles = random.sample(TROUBLES, random.choice([0, 1, 1, 2]))
        for trouble in sorted(self.troubles, key=lambda name: name != "late start"):
            getattr(self, trouble.replace(" ", "_"))()

    def __str__(self):
        return f"seed {self.seed}: {self.source}, {self.hours}h, {self.grace} ms, {self.troubles}"

    def others(self, start, end, count, ahead):
        """Adds records that arrive in this time, and whose own time is so far ahead of that."""
        extra = Log.even(
            start, end, count, self.random.getrandbits(32), self.random.getrandbits(40)
        )
        extra.times[:] += ahead
        arrived = extra.written.copy()
        # The producer may stamp its records too. A flood of those among a partition's very first
        # records cannot be told from a topic of history.
        is_first = count > 3 * EVENTS and self.arrivals.searchsorted(start) < 3.3 * watermark.SURE
        if self.random.random() < 0.5 and not is_first:
            extra.written[:] = extra.times
        order = np.searchsorted(self.arrivals, arrived)
        self.arrivals = np.insert(self.arrivals, order, arrived)
        self.log = Log(*(np.insert(a, order, b) for a, b in zip(self.log, extra, strict=True)))

    def remove(self, start, end):
        is_gone = (self.log.times >= start) & (self.log.times < end)
        self.excused |= (self.truth.times >= start) & (self.truth.times < end)
        self.arrivals, self.log = self.arrivals[~is_gone], self.log.only(~is_gone)

    def slow(self):
        """One device, a year behind, sends a fifth of the records. It never leads at the start."""
        self.others(int(self.arrivals[500]), self.end, WINDOWS * EVENTS // 4, -365 * DAY)

    def replay(self):
        """Old records come at twice the live rate, once live ones have shown what time it is."""
        start = START + self.random.randint(self.length // 2, 3 * self.length)
        start = max(start, int(self.arrivals[900]))
        self.others(start, start + 2 * self.length, 4 * EVENTS, -30 * DAY)

    def fast(self):
        self.others(START, self.end, 18, self.rolls.integers(3 * self.length, size=18))

    def strays(self):
        for days in (-40, 40):
            self.others(START, self.end, 1, days * DAY)

    def hole(self):
        start = START + self.random.randint(2 * self.length, 4 * self.length)
        end = start + self.random.randint(self.length // 3, self.length) + 2 * QUARTER_MS
        self.remove(start - start % QUARTER_MS, end - end % QUARTER_MS)

    def late_start(self):
        self.remove(START, START + int(self.random.uniform(0.03, 0.9) * self.length))

    def bad_times(self):
        start = START + self.random.randint(0, 5 * self.length)
        is_bad = (self.log.times >= start) & (self.log.times < start + self.length)
        is_bad &= self.rolls.random(is_bad.size) < self.random.choice([0.05, 0.4])
        self.log.reasons[is_bad] = Reason.BAD_TIME
        self.excused[self.log.users[is_bad & (self.log.users < self.excused.size)]] = True

    def arriving(self, start, end):
        return self.log.only((self.arrivals >= start) & (self.arrivals < end))

    def play(self, folder):
        random, keys = self.random, {"grace": f"{self.grace}ms"}
        queries = [query(f"{self.hours}h", EVENTS, **keys)]
        if random.random() < 0.3:
            queries.append(query(f"{3 * self.hours}h", 3 * EVENTS, **keys))
        budget = AMPLE if random.random() < 0.8 else AMPLE | {"epsilon": 8}
        site = Site(folder, queries, budget, random.randint(1, 3), self.seed)
        last, topic_from = int(self.arrivals[-1]) + 1, START
        if self.source != "topic":
            until = START + random.randint(self.length, 5 * self.length) // 60_000 * 60_000
            until, step = last if self.source == "files" else until, random.choice([1, 2, 9])
            # A file of nothing but fast clocks is told from a later one only by the time of day.
            is_cron = random.random() < 0.5 or {"hole", "late start"} & {*self.troubles}
            for start in range(START, until, step * self.length // 2):
                end = min(start + step * self.length // 2, until)
                files = {str(start): self.arriving(start, end)}
                for _ in range(1 + (random.random() < 0.15)):
                    site.backfill(files, now_ms=end if is_cron else NOW)
            if self.source == "files":
                return site.backfill({}, finalize=True)
            topic_from = until - random.choice([0, self.length])
            # The topic takes over at the files' last time, so stragglers from before it are lost.
            self.excused |= (self.truth.times < until) & (self.truth.written >= until)
            # The topic has again the strays that the files had after their end.
            files_end = site.stream.engine.coverage.files.span.end_ms
            self.strays_of_files = (self.truth.times >= files_end) & (self.truth.written < until)
            assert (self.strays_of_files & ~self.excused).sum() < EVENTS / 100
            self.in_flight = ((self.truth.times < until) & (self.truth.written >= until)).any()
        restart = random.randint(topic_from, last)
        site.read(self.arriving(topic_from, restart), fetch=random.randint(200, 2000))
        return site.read(self.arriving(restart, last), fetch=1000, finalize=True)


def faults(seed, folder, reached):
    reached.clear()
    story = Story(seed)
    site, truth = story.play(folder / str(seed)), story.truth
    for entry in site.config.queries:
        name, length = entry.name, entry.window.longest_ms
        users = np.concatenate(reached[name])
        counts, finals = np.bincount(users[users < truth.users.size]), site.finals(name)
        counts = np.pad(counts, (0, truth.users.size - counts.size))
        for start in range(START, story.end, length):
            is_own = (truth.times >= start) & (truth.times < start + length)
            where = f"{story}: window {(start - START) // length} of {name}"
            if (final := finals.get(start)) is None:
                was_left_out = start == START and any("left out" in note for note in site.notes)
                if not (was_left_out and "late start" in story.troubles) and counts[is_own].any():
                    yield f"{where} has no release"
                elif not (was_left_out or story.excused[is_own].all()):
                    yield f"{where} was lost"
                continue
            missed = np.count_nonzero(is_own & ~story.excused & (counts == 0))
            twice = np.count_nonzero(is_own & ~story.strays_of_files & (counts > 1))
            if missed or twice:
                yield f"{where} missed {missed} events, and has {twice} twice"
            low, high = rough_total(final).interval(errors=6)
            is_right = 0.985 * low <= is_own.sum() <= 1.015 * high
            if not (is_right or final.flags):
                yield f"{where} is {low:.0f} to {high:.0f} for {is_own.sum()}, with no flag"
            if final.flags and not (story.troubles or story.in_flight):
                yield f"{where} is flagged {final.flags} for nothing"


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, len(SEEDS), 100))
def test_every_event_counts_or_its_window_says_so(first, tmp_path, monkeypatch):
    reached = watch_windows(monkeypatch)

    found = [
        text for seed in SEEDS[first : first + 100] for text in faults(seed, tmp_path, reached)
    ]

    assert found == []


def no_spare_arcs(patch):
    real = budget_config.arc_sets
    patch.setattr(opening, "arc_sets", lambda entry: real(entry) - 1)


def late_records_vote(patch):
    patch.setattr(Deadlines, "oldest_starts_ms", lambda *_: [MIN_MS])


def strays_stretch_the_coverage(patch):
    patch.setattr(strays, "_first_ms", lambda times_ms, *_: int(times_ms[0]))


def holes_go_unseen(patch):
    patch.setattr(holes, "_FEWEST_MISSING", 10**9)


def a_tenth_may_be_missing(patch):
    patch.setattr(coverage, "_LEAST_UNSEEN", coverage.MOST_UNSEEN)


def rejected_records_flag_nothing(patch):
    patch.setattr(coverage, "MOST_UNCOUNTED", 10**9)


def the_topic_repeats_the_files(patch):
    patch.setattr(feeds, "Overlap", lambda _: Overlap())


def a_file_counts_again(patch):
    patch.setattr(overlaps.FileScan, "earlier_self", lambda *_: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "trouble", "fault"),
    [
        (no_spare_arcs, None, "missed [1-9]"),
        (late_records_vote, "replay", "missed [1-9]|was lost"),
        (strays_stretch_the_coverage, "strays", "no flag|missed [1-9]|was lost"),
        (holes_go_unseen, "hole", "no flag"),
        (a_tenth_may_be_missing, "late start", "no flag"),
        (rejected_records_flag_nothing, "bad times", "no flag"),
        (the_topic_repeats_the_files, None, r"[1-9]\d* twice"),
        (a_file_counts_again, None, r"[1-9]\d* twice"),
    ],
)
def test_the_simulation_finds_a_planted_bug(plant, trouble, fault, tmp_path, monkeypatch):
    reached = watch_windows(monkeypatch)
    plant(monkeypatch)
    seeds = (seed for seed in SEEDS if trouble in (None, *Story(seed).troubles))

    assert any(re.search(fault, text) for seed in seeds for text in faults(seed, tmp_path, reached))
