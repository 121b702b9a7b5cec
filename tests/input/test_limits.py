"""Past a limit the refusal is quick, and below it memory does not grow with the file."""

import bz2
import gzip
import io
import itertools
import tracemalloc

import pytest

from panstream.config.events import EventsConfig
from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder
from panstream.input.files.reading import read_batches
from panstream.windows.batch import Needs, Reason, Tally

MIB = 1 << 20


def tally_of(file):
    tally = Tally()
    for batch in read_batches(file, "events", BatchBuilder(EventsConfig(user="user"), Needs())):
        tally.count(batch)
    return tally


def peak_bytes(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("start", "filler"), [(b"{", b"x"), (b"user\n", b"\n"), (b"", b"\n"), (b'[{"user": 1}', b" ")]
)
def test_a_gzip_bomb_of_100_gib_is_refused_after_its_first_kilobytes(start, filler):
    file = io.BytesIO(gzip.compress(start) + gzip.compress(filler * 16 * MIB) * 6400)

    with pytest.raises(PanstreamError, match="gzip data expands over 500 times"):
        tally_of(file)

    assert file.tell() <= 256 << 10


def test_a_bzip2_bomb():
    with pytest.raises(PanstreamError, match="bzip2 data expands over 500 times"):
        tally_of(io.BytesIO(bz2.compress(b"user\n") + bz2.compress(b"x" * MIB) * 1000))


def test_one_line_repeated_is_not_a_bomb():
    line = b'{"user": "a", "padding": "%s"}\n' % bytes(range(97, 123))
    lines = 40 * MIB // len(line)

    assert tally_of(io.BytesIO(gzip.compress(line * lines, 9))).records == lines


@pytest.mark.parametrize("start", [b'{"user": "a"}\n{"x": "', b'user,x\na,1\nb,"'])
def test_an_endless_line_is_one_rejection_in_bounded_memory(start):
    file = io.BytesIO(start + b"x" * 64 * MIB)

    tally, peak = peak_bytes(lambda: tally_of(file))

    assert (tally.records, tally.rejected) == (2, {Reason.TOO_LARGE: 1})
    assert peak < 8 * MIB


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"user,x\n" + b'"\n",' * MIB, "line 2: a quotation mark is never closed, or not within"),
        (b'[{"user": 1}, {"x": "' + b"x" * 8 * MIB + b'"}]', "record 2 of this JSON document"),
        (b'[{"user": 1}, ' + b'{"x":' * MIB, "record 2 of this JSON document"),
    ],
    ids=["endless row", "large object", "deep object"],
)
def test_a_record_whose_end_cannot_be_found_stops_the_reading(content, message):
    file = io.BytesIO(content)

    with pytest.raises(PanstreamError, match=message):
        tally_of(file)

    assert file.tell() < 2 * MIB


@pytest.mark.parametrize(
    ("start", "line", "end"),
    [
        (b"user,x\n", b"%d,%s\n", b""),
        (b"", b'{"user": %d, "x": "%s"}\n', b""),
        (b"[", b'{"user": %d, "x": "%s"},', b'{"user": 0}]'),
    ],
    ids=["csv", "json lines", "json document"],
)
def test_four_times_the_records_take_the_same_memory(start, line, end):
    def peak(count):
        lines = (line % (user, b"x" * 1000) for user in range(count))
        file = io.BytesIO(b"".join(itertools.chain([start], lines, [end])))
        tally, peak = peak_bytes(lambda: tally_of(file))
        assert (tally.records - bool(end), tally.rejected) == (count, {})
        return peak

    assert peak(40_000) < 1.2 * peak(10_000)
