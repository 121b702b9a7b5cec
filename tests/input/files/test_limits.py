"""Past a limit the refusal is quick, and below it memory does not grow with the file."""

import bz2
import csv
import gzip
import io
import itertools
import sys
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
    ("value", "reason"),
    [
        (b'"' + b'x\\"]' * 10 + b"x" * 16 * MIB + b'"', Reason.TOO_LARGE),
        (b"[" * 5000 + b"]" * 5000, Reason.MALFORMED),
    ],
    ids=["large", "deep"],
)
def test_a_record_of_a_document_that_is_past_a_limit_costs_only_itself(value, reason):
    file = io.BytesIO(b'[{"user": 1}, {"x": %s}, {"user": 2}]' % value)

    tally, peak = peak_bytes(lambda: tally_of(file))

    assert tally.records == 3
    # From 3.14 on, Python reads so deep a record, and finds no user in it.
    read_deep = sys.version_info >= (3, 14) and reason is Reason.MALFORMED
    assert tally.rejected == {Reason.NO_USER if read_deep else reason: 1}
    assert peak < 12 * MIB


def test_a_record_of_a_document_that_never_ends_is_an_error():
    with pytest.raises(PanstreamError, match="record 2 of this JSON document"):
        tally_of(io.BytesIO(b'[{"user": 1}, ' + b'{"x":' * 5000))


def test_quotation_marks_that_open_on_every_line_take_linear_time(monkeypatch):
    lines, fed, reader = 3000, [], csv.reader
    monkeypatch.setattr(
        csv, "reader", lambda feed, **rules: reader((fed.append(1) or x for x in feed), **rules)
    )

    tally = tally_of(io.BytesIO(b"user,x\n" + b'a",b,"c\n' * lines))

    assert tally.rejected == {Reason.MALFORMED: lines}
    assert len(fed) < 6 * lines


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
