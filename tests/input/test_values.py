"""Values as databases and serializers write them meet the filters that a person would write."""

import io
import json

import fastavro
import numpy as np
import pyarrow as pa
import pytest

from panstream.config.events import EventsConfig
from panstream.input.columns import BatchBuilder, value_paths
from panstream.input.decoder import Decoder
from panstream.input.files.reading import read_batches
from panstream.input.formats.json_records import json_parser
from panstream.windows.batch import Needs, Reason
from panstream.windows.engine import Engine
from panstream.windows.filters import Matcher
from tests.support.core import query
from tests.support.inputs.files import as_parquet, cells_in, rows_in
from tests.support.inputs.serializers import avro_record, descriptor_set, message_class, read, row
from tests.support.kernels import both_ways

BUILDER = BatchBuilder(
    EventsConfig(user="user"), Needs(frozenset({"f"}), quantities=frozenset({"f"}))
)


def members(values, **settings):
    """For each group, the values that pass. They are read as Kafka records."""
    batch = Decoder(BUILDER).decode([json.dumps({"user": 1, "f": x}).encode() for x in values])[0]
    return [[values[at] for at in rows] for rows in passing(batch, **settings)]


def passing(batch, **settings):
    engine = Engine([query(**settings)])
    engine.add(batch)
    plan, matcher = engine.windows[0].plan, Matcher(batch, np.arange(len(batch)))
    masks = [matcher.passing(plan.where + group.where, group.unless) for group in plan.groups]
    return [np.flatnonzero(mask).tolist() for mask in masks]


def test_null_markers_do_not_exist_and_a_country_still_matches():
    nothing, others = [None, "", "\\N", "NULL", "null", '"None"', "NA", "<NA>", "nan"], ["N", 0]

    assert members(nothing + others, where={"f": {"exists": True}}) == [others]
    assert members(nothing + others, where={"f": {"exists": False}}) == [nothing]
    assert members(nothing + others, where={"f": "NA"}) == [["NA"]]


def test_a_databases_booleans():
    yes, no = [True, "t", "TRUE", 1, "Y", {"boolean": True}], [False, "f", "0", "no"]
    groups = {"fields": {"f": ["true", "false"]}, "other": True}

    assert members([*yes, *no, 2], where={"f": "true"}) == [yes]
    assert members([*yes, *no, 2], where={"f": {"not": "true"}}) == [[*no, 2]]
    assert members([*yes, *no, 2], group_by=groups) == [yes, no, [2]]
    assert members([*yes, *no], where={"f": "f"}) == [["f"]]


def test_an_event_is_in_one_group_though_its_value_also_spells_a_boolean():
    groups = {"fields": {"f": ["true", "1"]}, "other": True}

    assert members([True, "t", 1, 2], group_by=groups) == [[True, "t"], [1], [2]]


def test_avros_json_unions_as_values_and_times():
    record = {"user": "a", "f": {"double": 1.5}, "t": {"long": 1772323200000}}

    assert read([record], ["f"], time="t") == [row("a", 1772323200000, "1.5")]
    assert cells_in(json.dumps(record), ["f"]) == {"f": ["1.5"]}


@pytest.mark.parametrize("beside", [1.0, 3e10, float("nan")])
def test_a_32_bit_float_in_parquet_is_the_decimal_that_it_stands_for(beside):
    floats = pa.array([19.99, beside], pa.float32())
    lists = pa.ListArray.from_arrays([0, 1, 2], floats)
    data = as_parquet({"user": ["a", "b"], "f": floats, "list": lists})

    for rows in both_ways(lambda: rows_in(data, ["f", "list.0"])):
        assert rows[0] == row("a", 0, "19.99", "19.99")
    (batch,) = read_batches(io.BytesIO(data), "events", BUILDER)
    assert passing(batch, where={"f": {"gte": 19.99, "lte": 19.99}}) == [[0]]
    assert cells_in(data, ["f"])["f"][0] == "19.99"


def test_so_it_is_in_avro_and_protobuf(tmp_path):
    schema, avro = avro_record(user="string", f=["null", "float"]), io.BytesIO()
    fastavro.schemaless_writer(avro, schema, {"user": "a", "f": 19.99})
    (tmp_path / "avro").write_text(json.dumps(schema))
    sources = {"e.proto": 'syntax = "proto3"; message E { string user = 1; float f = 2; }'}
    (tmp_path / "protobuf").write_bytes(descriptor_set(sources))
    protobuf = message_class(sources, "E")(user="a", f=19.99).SerializeToString()

    for name, value in ("avro", avro.getvalue()), ("protobuf", protobuf):
        assert read([value], ["f"], format=name, schema_file=tmp_path / name)[0][-1] == "19.99"


@pytest.mark.parametrize(("kind", "bits"), [(pa.float32(), 24), (pa.float64(), 53)])
def test_a_float_column_holds_ids_only_while_it_is_exact(kind, bits):
    data = as_parquet({"user": pa.array([2.0**bits - 1, 2.0**bits + 2], kind)})

    assert rows_in(data) == [row(str(2**bits - 1), 0), Reason.ROUNDED_ID]
    assert rows_in(as_parquet({"user": pa.array([2.0**bits - 1], kind)})) == rows_in(data)[:1]


@pytest.mark.parametrize(
    "path",
    [
        "items.0.sku",
        "items",
        "items.sku",
        "items.0",
        "items.1.0.sku",
        "items.*.sku",
        "items.*.*",
        "items[key=sku].value",
    ],
)
def test_no_name_that_the_config_lacks_is_decoded(path):
    """The library caches every name that it decodes, and in a map those can be ids."""
    names = {"MARKED": {"MARKED": 1}}
    items = [names | {"sku": [names]}, [names, [names]], {"key": "sku", "value": names}]
    builder = BatchBuilder(EventsConfig(user="user"), Needs(frozenset({path})))
    record = {"user": {"string": names}, "items": items}

    for value in record, [record], record | {"items": names}:
        parsed = json_parser(value_paths(builder)).parse(json.dumps(value).encode())

        assert "items" in repr(parsed)
        assert "MARKED" not in repr(parsed)
