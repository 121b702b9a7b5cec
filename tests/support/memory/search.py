"""Looks for any 5 bytes of many secrets at once, and judges the finds against those of decoys.

Five bytes do turn up by chance, so a kind of secret has leaked in either of two cases.

1. More of the people who were sent show than the lot that picked them explains. This is an exact
   hypergeometric test, made at several lengths of run, at 1e-7 for all of them together.
2. One person shows for so long a run that chance is ruled out. That is a whole hash, number or
   amount, a whole text of 7 characters or more, or about 10 characters of a longer one.

The people are seeded, so what a program always holds matches always or never. Against the 20 MB
or so that can differ from run to run, the second case has a chance below 5e-7, most of it from the
texts of 7 characters. So a scan raises a false alarm less than once in a million.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

GRAM = 5
_RUNS = (4, 5, 6, 7, 8, 12, 16)
_FALSE_ALARMS = 1e-7
_SIEVE_BITS, _CHUNK_BYTES = 27, 1 << 20


class Secrets(NamedTuple):
    """Of one kind. Those of 4 bytes are looked for whole, as an array would hold them."""

    # One for each person, or else empty.
    items: list[bytes]
    # One find is enough if it is this long, or if it is a whole item of at least `least` bytes.
    telling: int = 100
    least: int = 7


class Leak(NamedTuple):
    # The people who show for at least so long a run of bytes.
    run: int
    sent: int
    decoys: int
    # One place where such a run begins.
    region: str
    offset: int


class Index:
    """The first `sent` people are the ones who were sent."""

    def __init__(self, kinds, sent):
        self._kinds, self._sent = kinds, sent
        items = [item for secrets in kinds.values() for item in secrets.items]
        self._sizes = np.fromiter(map(len, items), np.int64, len(items))
        self._starts = np.cumsum(self._sizes) - self._sizes
        text = np.frombuffer(b"".join(items) + bytes(8), np.uint8)
        left = np.repeat(self._starts + self._sizes, self._sizes) - np.arange(text.size - 8)
        places = np.flatnonzero(left >= GRAM)
        self._grams = _Table(_words(text, 8)[places] % 256**GRAM, places)
        halves = self._starts[self._sizes == 4]
        self._halves = _Table(_words(text, 4)[halves], halves)
        self._sieve = np.zeros(1 << _SIEVE_BITS, bool)
        self._sieve[_sifted(_words(text, 4)[np.flatnonzero(left >= 4)])] = True

    def leaks(self, regions):
        """By kind. `regions` are bytes by name."""
        longest = np.zeros(self._sizes.size, np.int64)
        where = np.zeros((self._sizes.size, 2), np.int64)
        for number, region in enumerate(regions.values()):
            data = np.frombuffer(region + bytes(16), np.uint8)
            if not (near := self._sift(data)).size:
                continue
            items, runs, offsets = self._runs_in(data, near)
            order = np.argsort(runs)
            order = order[runs[order] > longest[items[order]]]
            longest[items[order]] = runs[order]
            where[items[order], 0], where[items[order], 1] = number, offsets[order]
        columns = (np.split(array, len(self._kinds)) for array in (longest, self._sizes, where))
        found = {}
        for (kind, secrets), runs, sizes, places in zip(self._kinds.items(), *columns, strict=True):
            if run := self._damning_run(secrets, runs, sizes):
                shown = np.flatnonzero(runs >= run)
                sent, (region, offset) = int(np.sum(shown < self._sent)), places[shown[0]].tolist()
                found[kind] = Leak(run, sent, shown.size - sent, [*regions][region], offset)
        return found

    def _damning_run(self, secrets, runs, sizes):
        level = _FALSE_ALARMS / len(_RUNS) / len(self._kinds)
        for run in reversed(_RUNS):
            shown = runs >= run
            sent = shown[: self._sent].sum()
            if sent and hypergeom.sf(sent - 1, runs.size, self._sent, shown.sum()) < level:
                return run
        telling = (runs >= secrets.telling) | ((runs == sizes) & (sizes >= secrets.least))
        return int(max(runs[: self._sent][telling[: self._sent]], default=0))

    def _runs_in(self, data, near):
        """For each stretch that an item shares with the data: the item, the length, the offset."""
        # Any 5 bytes hold 4 that begin at an even offset.
        offsets = np.concatenate([near, near[near > 0] - 1])
        hits, places = self._grams.matches(_words(data, 8)[offsets] % 256**GRAM)
        shifts, items = offsets[hits] - places, self._item_at(places)
        order = np.lexsort((places, shifts))
        shifts, places, items = shifts[order], places[order], items[order]
        apart = (np.diff(places, prepend=-2) != 1) | (np.diff(shifts, prepend=0) != 0)
        firsts = np.flatnonzero(apart)
        runs = np.diff(firsts, append=places.size) + GRAM - 1

        aligned = near[near % 4 == 0]
        hits, halves = self._halves.matches(_words(data, 4)[aligned])
        return (
            np.concatenate([items[firsts], self._item_at(halves)]),
            np.concatenate([runs, np.full(hits.size, 4)]),
            np.concatenate([(places + shifts)[firsts], aligned[hits]]),
        )

    def _sift(self, data):
        """The even offsets at which 4 bytes of an item may begin."""
        found = [np.zeros(0, np.int64)]
        for first in range(0, data.size - 16, _CHUNK_BYTES):
            chunk = data[first : min(first + _CHUNK_BYTES + 2, data.size - 12)]
            if chunk.any():
                words = _words(chunk, 4)[::2].copy()
                places = np.flatnonzero(self._sieve.take(_sifted(words)))
                found.append(first + 2 * places[words[places] > 0])
        return np.concatenate(found)

    def _item_at(self, places):
        return np.searchsorted(self._starts, places, "right") - 1


class _Table:
    def __init__(self, keys, places):
        order = np.argsort(keys)
        self._keys, self._places = keys[order], places[order]

    def matches(self, keys):
        """Every pair of one of these keys, by its index, and a place that has it."""
        order = np.argsort(keys)
        firsts, ends = (
            np.searchsorted(self._keys, keys[order], side) for side in ("left", "right")
        )
        counts = ends - firsts
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.repeat(order, counts), self._places[np.repeat(firsts, counts) + within]


def _words(data, size):
    """The number of this size that begins at each offset."""
    return np.ndarray(data.size - size + 1, f"<u{size}", data, strides=1)


def _sifted(words):
    return words * np.uint32(0x9E3779B1) >> np.uint32(32 - _SIEVE_BITS)


def whole_words(regions, wanted):
    """How many of these 64-bit hashes are there, as an array would hold them."""
    words = np.concatenate([_changing(data, wanted.dtype) for data in regions.values()])
    return int(_among(words, wanted).sum())


def in_a_row(regions, wanted):
    """For numbers too small to tell: how often three wanted ones follow each other in an array."""
    words = np.concatenate([_changing(data, wanted.dtype) for data in regions.values()])
    hits = _among(words, wanted)
    return int(np.sum(hits[2:] & hits[1:-1] & hits[:-2]))


def _changing(data, dtype):
    words = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    return words[words != np.roll(words, 1)]


def _among(words, wanted):
    """`np.isin`, after a look at the low bits, which spares it sorting most of the memory."""
    possible = np.zeros(1 << 24, bool)
    possible[wanted & (possible.size - 1)] = True
    hits = possible.take((words & (possible.size - 1)).astype(np.intp))
    hits[hits] = np.isin(words[hits], wanted, kind="sort") if hits.any() else False
    return hits
