"""Amounts, dates and lists as teams send them give the right figures, from files and from Kafka."""

import csv
import io
import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import fastavro
import pyarrow as pa
import pytest

from panstream.config.events import EventsConfig
from panstream.config.model import Config
from panstream.config.values import instant_ms
from panstream.input import columns
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder
from panstream.input.files.reading import read_batches
from panstream.questions.releasing.releaser import releases_of
from panstream.questions.shared.counts import Counts
from panstream.windows.batch import Needs
from panstream.windows.engine import Engine
from panstream.windows.filters import Matcher
from tests.support.core import MARCH, at, exact, nearly_exact, seeded
from tests.support.inputs.files import as_avro, as_parquet
from tests.support.inputs.serializers import avro_record, descriptor_set, message_class
from tests.support.keeper import UNUSED, VAST
from tests.support.kernels import plain_path


def from_kafka(builder, records):
    return [Decoder(builder).decode([json.dumps(item).encode() for item in records]).batch]


def from_kafka_plainly(builder, records):
    with plain_path():
        return from_kafka(builder, records)


def from_file(builder, content):
    return list(read_batches(io.BytesIO(content), "events", builder))


def from_lines(builder, records):
    return from_file(builder, "".join(json.dumps(item) + "\n" for item in records).encode())


def from_csv(builder, records):
    """Lists and objects are JSON text in their cells, as a warehouse exports them."""
    file = io.StringIO()
    writer = csv.DictWriter(file, sorted({name for item in records for name in item}))
    writer.writeheader()
    for item in records:
        writer.writerow(
            {k: json.dumps(v) if type(v) in (list, dict) else v for k, v in item.items()}
        )
    return from_file(builder, file.getvalue().encode())


SOURCES = [from_kafka, from_kafka_plainly, from_lines, from_csv]


@pytest.fixture(params=SOURCES)
def source(request):
    return request.param


def engine_and_batches(source, records, queries, sections=None, **events):
    config = {"events": {"user": "user", "time": "time"} | events, "queries": queries}
    config = Config.model_validate(config | (sections or {}))
    engine = Engine(config.queries, budget=config.budget, entropy=seeded(1), in_order=False)
    records = [{"user": user, "time": MARCH} | item for user, item in enumerate(records)]
    return config, engine, source(BatchBuilder(config.events, engine.needs), records)


def released(source, records, query, *, keeper=False, **events):
    settings = (nearly_exact(300) if keeper else exact(300)) | query
    if "group_by" in query and not keeper:
        settings["group_by"] = query["group_by"] | {"unit": "user_in_group"}
    sections = {"keeper": UNUSED, "budget": VAST} if keeper else {}
    config, engine, batches = engine_and_batches(source, records, [settings], sections, **events)
    for batch in batches:
        engine.add(batch)
    return list(releases_of(engine.close_all(), config, Counts()))


def matcher_and_plan(source, records, query, **events):
    _, engine, (batch,) = engine_and_batches(source, records, [exact() | query], **events)
    assert not batch.reasons.any()
    engine.add(batch)
    return Matcher(batch, batch.reasons.argsort(kind="stable")), engine.windows[0].plan


def passing(source, values, where, **events):
    """The places of the values of `f` that pass."""
    records = [{"f": value} for value in values]
    matcher, plan = matcher_and_plan(source, records, {"where": where}, **events)
    return [place for place, holds in enumerate(matcher.passing(plan.where)) if holds]


def amounts(source, records, amount, **events):
    query = {"amount": amount | {"cap": 100}, "statistics": ["amount"]}
    matcher, plan = matcher_and_plan(source, records, query, **events)
    found = matcher.amounts(plan.questions.weight_paths, plan.questions.scale).tolist()
    return [round(number, 6) if number == number else None for number in found]


def test_an_amount_is_read_alike_from_every_source(source):
    values = ["$2,450.50", "2.450,50", "EUR 2 450,5", 2450.5, "2450.50", "(2,450.50)", "free", None]

    found = amounts(source, [{"f": value} for value in values], {"field": "f"})

    assert found == [2450.5] * 5 + [-2450.5, None, None]
    assert passing(source, values, {"f": {"gt": 2450}}) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("source", SOURCES[:3])
def test_a_decimal_comma_settles_text_and_leaves_a_number_alone(source):
    records = [{"f": "1.125"}, {"f": 1.125}, {"f": "1,125"}]

    assert amounts(source, records, {"field": "f"}, decimal_mark=",") == [1125, 1.125, 1.125]


def test_reading_a_field_as_a_number_does_not_change_what_it_equals(source):
    assert passing(source, ["$5", "5"], {"f": {"in": "$5", "gt": 1}}) == [0]


def test_the_first_path_with_a_number_is_the_amount(source):
    records = [{"a": 0, "b": 700}, {"b": "250"}, {"a": "n/a", "b": 100}, {"a": 300}, {}]

    found = amounts(source, records, {"field": ["a", "b", "absent"], "scale": 0.01})

    assert found == [0, 2.5, 1, 3, None]


def test_the_amounts_of_a_lists_items_add_up(source):
    book, pen = {"kind": "book", "price": "$12.50"}, {"kind": "pen", "price": 2}
    records = [{"items": items} for items in ([book, pen, book], [pen, {}], [], None, [{}], book)]
    boxes = [{"boxes": [{"items": [book, pen]}, {"items": [pen]}]}]

    assert amounts(source, records, {"field": "items.*.price"}) == [27, 2, *[None] * 3, 12.5]
    assert amounts(source, records, {"field": "items[kind=book].price"}) == [25, *[None] * 4, 12.5]
    assert amounts(source, boxes, {"field": "boxes.*.items.*.price"}) == [16.5]


@pytest.mark.parametrize("keeper", [False, True])
def test_cents_and_refunds_give_their_totals(keeper):
    sales = [{"user": user, "kind": "sale", "cents": "4,000"} for user in range(200)]
    refunds = [{"user": user, "kind": "refund", "cents": -4000} for user in range(50)]

    def total(scale, **query):
        amount = {"amount": {"field": "cents", "cap": 40, "scale": scale}, "statistics": ["amount"]}
        (release,) = released(from_kafka, sales + refunds, amount | query, keeper=keeper)
        return release.amount.total.value

    assert total(-0.01, where={"kind": "refund"}) == pytest.approx(2000, rel=0.06)
    assert total(0.01) == pytest.approx(6000 if keeper else 8000, rel=0.06)


def test_patterns(source):
    pages = ["/done", "/DONE/", "/done?order=7", "/undone", "/", None, {"a": 1}]

    assert passing(source, pages, {"f": {"like": "/done*"}}) == [0, 1, 2]
    assert passing(source, pages, {"f": {"not_like": ["*order*", "/un*"]}}) == [0, 1, 4, 5, 6]
    assert passing(source, pages, {"f": {"like": "/*done", "not_like": "/un*"}}) == [0]
    assert passing(source, ["2.0", "2.1", 2.5, "20", "12.0"], {"f": {"like": "2.*"}}) == [0, 1, 2]


def test_items_of_lists(source):
    lists = [["a", "b"], ["b", 1], [], None, "a", "['c', 'a']", '{c,"a"}', '["a"]', ["ab", ["a"]]]

    assert passing(source, lists, {"f": {"has": "a"}}) == [0, 4, 5, 6, 7]
    assert passing(source, lists, {"f": {"has": ["1", "c"], "not_has": "a"}}) == [1]
    assert passing(source, lists, {"f": {"not_has": ["a", "b"]}}) == [2, 3, 8]
    assert passing(source, lists, {"f.*": {"like": "*B"}}) == [0, 1, 8]
    assert passing(source, lists, {"f.*": {"exists": False}}) == [2, 3]
    assert passing(source, [[1, 9], [5], [1, 5]], {"f.*": {"gt": 4, "lt": 6}}) == [1, 2]


def test_versions(source):
    versions = ["2.9", "2.9.1", "2.10", "v2.11.0", "3.0", "2.10.0-rc.1", "unknown", None]

    assert passing(source, versions, {"f": {"gte": "2.9.1"}}) == [1, 2, 3, 4, 5]
    assert passing(source, versions, {"f": {"gte": "2.10.0", "lt": "v3"}}) == [2, 3]


def test_an_item_is_found_by_a_field_wherever_it_lies(source):
    page = {"schema": "iglu:com.x/page/1-0-0", "data": {"tier": "pro"}}
    plans = [{"schema": f"iglu:com.x/plan/1-0-{n}", "data": {"tier": "pro", "id": 7}} for n in "01"]
    lists = [[plans[0]], [page, plans[0]], [page], [page, plans[1]]]

    assert passing(source, lists, {"f[schema=iglu:com.x/plan/1-0-0].data.tier": "pro"}) == [0, 1]
    assert passing(source, lists, {"f[schema=*/plan/*].data.tier": "pro"}) == [0, 1, 3]
    records = [{"f": plans}, {"f": [page, plans[1]]}]
    (release,) = released(source, records, {}, user="f[data.id=7].data.id")
    assert release.distinct_users.value == 1


@pytest.mark.parametrize("keeper", [False, True])
def test_an_event_is_in_the_group_of_each_item(keeper):
    records = [{"tags": ["a", "b"]}] * 30 + [{"tags": ["b", "c"]}] * 20 + [{"tags": ["c"]}] * 10
    groups = {"group_by": {"fields": {"tags.*": ["a", "b"]}, "other": True}}

    releases = released(from_kafka, records, groups, keeper=keeper)

    assert [item.distinct_users.value for item in releases] == pytest.approx([30, 50, 10], abs=1)


PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
ITEM = avro_record("Item", kind="string", price=PRICE)
TAGS = {"type": "array", "items": "string"}
AVRO = avro_record(user="long", time="long", items={"type": "array", "items": ITEM}, f=TAGS)
PROTO = {
    "e.proto": """syntax = "proto3";
        message E { int64 user = 1; int64 time = 2; repeated Item items = 3; repeated string f = 4;
                    message Item { string kind = 1; float price = 2; } }"""
}


@pytest.mark.parametrize("kind", ["parquet", "avro file", "avro", "protobuf"])
def test_lists_in_the_formats_that_have_a_schema(kind, tmp_path):
    def written(record):
        if kind == "protobuf":
            return message_class(PROTO, "E")(**record).SerializeToString()
        fastavro.schemaless_writer(file := io.BytesIO(), AVRO, record)
        return file.getvalue()

    def source(builder, records):
        if kind in ("avro", "protobuf"):
            return [Decoder(builder).decode(list(map(written, records))).batch]
        return from_file(
            builder, as_parquet(records) if kind == "parquet" else as_avro(AVRO, records)
        )

    (schema := tmp_path / "schema").write_bytes(
        descriptor_set(PROTO) if kind == "protobuf" else json.dumps(AVRO).encode()
    )
    events = {"format": kind, "schema_file": schema} if kind in ("avro", "protobuf") else {}
    items = [{"kind": name, "price": Decimal("19.99")} for name in "aab"]
    records = [{"items": items, "f": ["x", "y"]}, {"items": [], "f": ["x"]}]

    assert amounts(source, records, {"field": "items.*.price"}, **events) == [59.97, None]
    assert amounts(source, records, {"field": "items[kind=a].price"}, **events) == [39.98, None]
    matcher, plan = matcher_and_plan(source, records, {"where": {"f": {"has": "y"}}}, **events)
    assert matcher.passing(plan.where).tolist() == [True, False]


def test_an_unset_protobuf_amount_gives_way_to_the_next(tmp_path):
    fields = "int64 user = 1; int64 time = 2; double a = 3; optional int32 b = 4; int32 c = 5;"
    sources = {"e.proto": f'syntax = "proto3"; message E {{ {fields} }}'}
    (schema := tmp_path / "schema").write_bytes(descriptor_set(sources))
    kind, events = message_class(sources, "E"), {"format": "protobuf", "schema_file": schema}

    def source(builder, records):
        return [Decoder(builder).decode([kind(**x).SerializeToString() for x in records]).batch]

    records = [{"a": 1, "c": 3}, {"c": 3}, {"b": 0, "c": 3}]

    assert amounts(source, records, {"field": ["a", "b", "c"]}, **events) == [1, 3, 0]


@pytest.mark.parametrize("spelled", [list, str])
def test_a_list_that_all_of_a_records_events_inherit_is_read_once(monkeypatch, spelled):
    reads = []
    monkeypatch.setattr(columns, "field_text", lambda value: reads.append(value) or value)
    builder = BatchBuilder(EventsConfig(user="user", batch="events"), Needs(frozenset({"tags.*"})))

    (batch,) = from_kafka(
        builder, [{"user": 1, "tags": spelled(["a", "b"] * 150), "events": [{}] * 300}]
    )

    assert (len(batch), len(reads)) == (300, 300)


COHORT = {"group_by": {"cohort": {"field": "joined", "ages": [0, 1]}}}


def retention(source, joined, zone, times=("2026-03-02T{}", "2026-03-03T{}"), **options):
    """Forty join on 2 March, and ten come back the next day. Half come early, and half late."""
    stamps = [[text.format(clock) for clock in ("00:10", "23:50")] for text in times]
    if "{}" in times[0]:
        stamps = [[instant_ms(text, ZoneInfo(zone)) for text in day] for day in stamps]
    records = [
        {"user": user, "time": day[user % 2], "joined": joined}
        for day, users in zip(stamps, (40, 10), strict=True)
        for user in range(users)
    ]
    first, _, _, back = released(source, records, COHORT | {"timezone": zone}, **options)
    assert at(first.window.start) == instant_ms("2026-03-02", ZoneInfo(zone))
    return first.distinct_users.value, back.retention.value


RIGHT = pytest.approx((40, 0.25), rel=0.05)


@pytest.mark.parametrize("zone", ["America/Denver", "Asia/Tokyo"])
@pytest.mark.parametrize("events", [{}, {"timezone": "UTC"}, {"timezone": "Europe/Oslo"}])
def test_a_sign_up_date_is_a_day_of_the_querys_calendar(source, zone, events):
    assert retention(source, "2026-03-02", zone, **events) == RIGHT


@pytest.mark.parametrize("keeper", [False, True])
@pytest.mark.parametrize(
    "joined",
    [
        "2 March 2026",
        "2026/3/2",
        [2026, 3, 2],
        {"year": 2026, "month": 3, "day": 2},
        "2026-03-03 06:00:00",
        {"_seconds": 1772517600, "_nanoseconds": 5},
        {"seconds": "1772517600"},
        {"epochSecond": 1772517600, "nano": 0},
        {"$date": "2026-03-03T06:00:00Z"},
        {"$date": {"$numberLong": "1772517600000"}},
    ],
    ids=str,
)
def test_sign_up_times_in_other_forms(joined, keeper):
    assert retention(from_kafka, joined, "America/Denver", timezone="UTC", keeper=keeper) == RIGHT


def test_a_date_in_parquet():
    def source(builder, records):
        table = pa.Table.from_pylist(records)
        return from_file(
            builder, as_parquet(table.set_column(2, "joined", table["joined"].cast(pa.date32())))
        )

    assert retention(source, "2026-03-02", "America/Denver", timezone="UTC") == RIGHT


@pytest.mark.parametrize(
    ("times", "joined", "pattern"),
    [
        (("2026-03-02", "2026-03-03"), "2026-03-02", None),
        (("02/03/2026", "03/03/2026"), "02/03/2026", "%d/%m/%Y"),
        (("02/03/2026 18:00", "03/03/2026 18:00"), "02/03/2026", "%d/%m/%Y %H:%M"),
    ],
)
def test_events_that_have_only_a_date_or_a_format_of_their_own(source, times, joined, pattern):
    events = {"timezone": "UTC", "time_format": pattern}

    assert retention(source, joined, "America/Denver", times, **events) == RIGHT
