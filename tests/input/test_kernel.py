"""The kernel gives what the plain path gives. KERNEL_ROUNDS=100 makes a long run of it."""

import io
import os
from random import Random

import numpy as np
import pytest

from panstream.config.events import EventsConfig
from panstream.core.placement import dense_numbers, hash_ids
from panstream.errors import PanstreamError
from panstream.input.columns import BatchBuilder, field_texts
from panstream.input.decoder import Decoder
from panstream.input.files import unpacking
from panstream.input.files.delimited import DelimitedReader
from panstream.input.files.reading import read_batches
from panstream.input.formats.parsing import Parser
from panstream.input.ids import described, id_numbers
from panstream.input.native.spans import SPAN, TEXT, Spans
from panstream.input.partitioners import key_hashes
from panstream.input.times import BAD_TIME, TimeReader
from panstream.windows.batch import Needs, Reason
from tests.support.core import MARCH
from tests.support.inputs import odd_events
from tests.support.kernels import both_ways, plain_path, require_kernels

ROUNDS = int(os.environ.get("KERNEL_ROUNDS", "1"))
SETTINGS = [
    ({"user": "user", "time": "time"}, Needs()),
    ({"user": ["user", "a.id", "a.b.id"]}, Needs(frozenset({"kind"}), True, "murmur2")),
    ({"user": ["a.id", "user"], "time": "time"}, Needs(frozenset({"a", "user"}), False, "crc32")),
    ({"user": "user", "time": "time", "timezone": "Europe/Oslo"}, Needs(frozenset({"a.b.id"}))),
    ({"user": "user", "time": "time", "time_format": "ms"}, Needs(partitioner="fnv1a")),
    ({"user": "user", "time": "time", "time_format": "%Y%m%d", "placeholder_ids": "7"}, Needs()),
    ({"user": ["$key", "user"]}, Needs(frozenset({"é", "a.0"}), True)),
    ({"user": ["user", "$key"]}, Needs(frozenset({"$key"}), True, "murmur2")),
    ({"user": "$key"}, Needs()),
    (
        {"user": "user"},
        Needs(frozenset({"a.*", "a[id=1].b"}), quantities=frozenset({"a.id", "kind"})),
    ),
    ({"user": "user", "time": "time"}, Needs(zones=frozenset({"America/Lima", "UTC"}))),
]


@pytest.fixture(autouse=True)
def _kernels():
    require_kernels()


def builder_of(events, needs):
    return BatchBuilder(EventsConfig.model_validate(events | {"max_record_size": 1000}), needs)


def contents(batch):
    """Of a rejected row, only the reason means anything."""
    arrays = [batch.times_ms, batch.hashes, batch.numbers, batch.key_hashes]
    columns = [array.tolist() for array in arrays if array is not None]
    columns += [batch.fields[path] for path in sorted(batch.fields)]
    columns += [batch.quantities[path] for path in sorted(batch.quantities)]
    rows = zip(batch.reasons.tolist(), *columns, strict=True)
    return [reason or row for reason, *row in rows]


@pytest.mark.parametrize(("events", "needs"), SETTINGS)
def test_json_records(events, needs):
    for seed in range(ROUNDS):
        random = Random(f"{seed}{events}")
        values = [odd_events.json_record(random) for _ in range(4000)]
        keys = [random.choice([None, b"", b"k", b"7", b"\xff"]) for _ in values]

        def decode(values=values, keys=keys):
            times_ms = MARCH + np.arange(len(values))
            batch, origins = Decoder(builder_of(events, needs)).decode(values, keys, times_ms)
            return list(zip(origins.tolist(), contents(batch), strict=True))

        fast, plain = both_ways(decode)

        assert len(fast) == len(plain)
        assert [values[a[0]] for a, b in zip(fast, plain, strict=True) if a != b] == []
        assert sum(type(row) is list for _, row in fast) > 10


@pytest.mark.parametrize("path", ["events", "a.events"])
@pytest.mark.parametrize(("events", "needs"), SETTINGS)
def test_wrapped_events(events, needs, path):
    def wrapper(random):
        usual = [b'{"user":"a","time":1772323200000}', b'{"user":null,"kind":"b"}', b"{ }"]
        items = [
            random.choice(usual) if random.random() < 0.7 else odd_events.json_record(random) or b""
            for _ in range(random.randrange(4))
        ]
        found = b'"events" : [ %b ]' % random.choice([b",", b" ,\n"]).join(items)
        found = found if path == "events" else b'"a":{%b}' % found
        rest = odd_events.json_record(random) or b""
        return random.choice([b"{%b}" % found, b"{%b,%b" % (found, rest[1:]), rest])

    for seed in range(ROUNDS):
        random = Random(f"{seed}{events}")
        values = [wrapper(random) for _ in range(1000)]
        keys = [random.choice([None, b"k", b"7"]) for _ in values]
        builder = builder_of(events | {"batch": path}, needs)

        def decode(values=values, keys=keys, builder=builder):
            batch, origins = Decoder(builder).decode(values, keys, MARCH + np.arange(len(values)))
            return list(zip(origins.tolist(), contents(batch), strict=True))

        fast, plain = both_ways(decode)

        assert fast == plain


def test_usual_wrapped_events_never_reach_pythons_parser(monkeypatch):
    monkeypatch.setattr(Parser, "parse_all", None)
    decoder = Decoder(builder_of({"user": "user", "batch": "events"}, Needs()))

    batch, origins = decoder.decode([b'{"events":[{"user":"a"},{}],"user":"b"}'] * 2)

    assert batch.hashes.tolist() == hash_ids([b"a", b"b"] * 2).tolist()
    assert origins.tolist() == [0, 0, 1, 1]


def test_usual_records_never_reach_pythons_parser(monkeypatch):
    values = [
        b'{"user":"alice","time":1772323200000}',
        b'\0\0\0\0\7{"time": "2026-03-01T00:00:00Z", "x": [{"user": "\\n"}, -1.5e3], "user": 7}',
        '{"a":{"id":"zoë"},"time":1772323200.0,"user":null,"kind":"a\\/b"}\n'.encode(),
    ]
    monkeypatch.setattr(Parser, "parse_all", None)
    monkeypatch.setattr(TimeReader, "_read_any", None)
    events = {"user": ["user", "a.id"], "time": "time"}

    batch = Decoder(builder_of(events, Needs(frozenset({"kind"})))).decode(values).batch

    hashes = hash_ids([b"alice", b"7", "zoë".encode()]).tolist()
    assert contents(batch) == [
        [MARCH, *row] for row in zip(hashes, [None, None, "a/b"], strict=True)
    ]


def test_more_names_than_the_kernel_takes_go_the_plain_way():
    needs = Needs(frozenset(f"f{number}" for number in range(70)))

    batch = Decoder(builder_of({"user": "user"}, needs)).decode([b'{"user":1,"f69":2}']).batch

    assert list(batch.fields["f69"]) == ["2"]


def read_file(data, events, needs):
    try:
        batches = read_batches(io.BytesIO(data), "file", builder_of(events, needs))
        return [row for batch in batches for row in contents(batch)]
    except PanstreamError as error:
        return str(error)


@pytest.mark.parametrize("chunk_characters", [150, 1 << 20])
def test_csv_files(monkeypatch, chunk_characters):
    monkeypatch.setattr(unpacking, "_CHUNK_CHARACTERS", chunk_characters)
    states, scan = [], DelimitedReader._scan

    def scanning(*arguments):
        cells, found = scan(*arguments)
        states.extend(found if cells else [])
        return cells, found

    monkeypatch.setattr(DelimitedReader, "_scan", scanning)
    for seed in range(300 * ROUNDS):
        data, (events, needs) = odd_events.csv_file(Random(seed)), SETTINGS[seed % 6]
        dialect = [None, None, "standard", "backslash", "unquoted"][seed % 5]
        setting = events | {"dialect": dialect}, needs

        fast, plain = both_ways(lambda data=data, setting=setting: read_file(data, *setting))

        assert fast == plain, data
    assert 0.1 * len(states) < states.count(1) < 0.9 * len(states)


@pytest.mark.parametrize(("events", "needs"), SETTINGS[:3])
def test_json_lines(monkeypatch, events, needs):
    monkeypatch.setattr(unpacking, "_CHUNK_CHARACTERS", 2000)
    random = Random(0)
    lines = [odd_events.json_record(random) or b"" for _ in range(1500 * ROUNDS)]
    data = b"\n".join([b'{"user":1}', *(line.replace(b"\n", b"") for line in lines)])

    fast, plain = both_ways(lambda: read_file(data, events, needs))

    assert fast == plain
    assert Reason.MALFORMED in fast


@pytest.mark.parametrize("settings", [{}, {"timezone": "Asia/Kolkata"}, {"time_format": "us"}])
def test_times(settings):
    random, reader = Random(0), TimeReader(EventsConfig(user="user", **settings))
    texts = [odd_events.time_text(random) for _ in range(20_000 * ROUNDS)]
    texts += [f"{day}T12:00:00Z" for day in np.arange("1969-12", "2101-01", dtype="M8[D]")]

    times_ms = reader.read(Spans.of([text.encode() for text in texts], TEXT))

    assert [texts[row] for row in np.flatnonzero(times_ms != reader.read(texts))] == []
    assert 1000 < np.count_nonzero(times_ms == BAD_TIME) < len(texts) / 2 + 5000 * ROUNDS


def test_a_numbers_unit_does_not_depend_on_its_neighbours():
    reader = TimeReader(EventsConfig(user="user"))
    numbers = [MARCH // 1000, MARCH, MARCH * 1000, 5, 1e11, float("nan"), float("inf"), -1.0]
    alone = {str(number): reader.read([number])[0] for number in numbers}

    for first in numbers:
        for second in numbers:
            assert list(reader.read([first, second])) == [alone[str(first)], alone[str(second)]]


def test_hashes_and_numbers_of_ids_of_every_length():
    random = Random(0)
    ids = [random.randbytes(size % 100) for size in range(2000)]
    ids += [b"%0*d" % (random.randint(0, 3), 7 ** (size % 25) - 1) for size in range(200)]
    spans = Spans.of(ids)

    assert np.array_equal(described(spans).hashes, hash_ids(ids))
    assert np.array_equal(id_numbers(spans), dense_numbers(ids))
    for name in ("murmur2", "crc32", "fnv1a"):
        assert np.array_equal(*both_ways(lambda name=name: key_hashes(name, ids)))


def test_a_field_with_more_values_than_the_table_holds():
    texts = [str(number % 50_000) for number in range(100_000)]

    coded = field_texts(Spans.of([text.encode() for text in texts], TEXT))

    assert (list(coded), len(coded.distinct)) == (texts, 50_000)


@pytest.mark.parametrize(("start", "size"), [(-1, 1), (0, -1), (3, 2), (2**63 - 1, 2)])
def test_a_span_outside_its_buffer_is_refused(start, size):
    spans = Spans(b"1234", np.array([(start, size, TEXT)], SPAN))
    decoder = Decoder(builder_of(*SETTINGS[0]))
    reader = TimeReader(EventsConfig(user="user"))

    for read in (id_numbers, field_texts, reader.read, decoder.decode):
        with pytest.raises(ValueError, match="do not fit"):
            read(spans)


def test_the_plain_path_cannot_use_the_kernel():
    with plain_path(), pytest.raises(AttributeError):
        id_numbers(Spans.of([b"7"]))
