"""One id in two spellings is one user, nothing is no user, and a damaged id is not counted."""

import json
from random import Random

import msgspec
import numpy as np
import pytest

import panstream
from panstream.config.events import EventsConfig
from panstream.core.placement import coarse_form, hash_ids
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder
from panstream.input.ids import described, forms_of
from panstream.input.native.spans import Spans
from panstream.input.partitioners import key_hashes
from panstream.planning import planner
from panstream.windows.batch import Needs, Reason
from panstream.windows.partitions import Chunk
from tests.support.core import DAY, MARCH, users_in
from tests.support.inputs.serializers import read, row
from tests.support.kernels import both_ways, require_kernels
from tests.support.saved import Life

UUID = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"
NOTHING = ["\\N", "NA", "<NA>", "nan", "NaT", "Null", "NONE", "nil", '"null"', "'Undefined'", " "]


def rows(ids, **events):
    records = [{"user": id_, "device": "d"} for id_ in ids]
    fast, plain = both_ways(lambda: read(records, **{"user": ["user", "device"]} | events))
    assert fast == plain
    return fast


def batch_of(records, needs, times_ms=MARCH, **events):
    builder = BatchBuilder(EventsConfig(**{"user": ["user", "device"]} | events), needs)
    values = [json.dumps(record).encode() for record in records]
    return Decoder(builder).decode(values, None, np.full(len(values), times_ms)).batch


def test_nothing_in_any_spelling_falls_back():
    assert rows([*NOTHING, {"string": "null"}]) == [row("d")] * (len(NOTHING) + 1)
    assert rows(["nana", "N"]) == [row("nana"), row("N")]


def test_a_list_of_placeholders_keeps_the_null_markers_only_if_it_extends_the_default():
    default = EventsConfig(user="user").placeholder_ids

    assert rows(["NA", "Guest"], placeholder_ids=[*default, "guest"]) == [row("d")] * 2
    assert rows(["NA", "Guest"], placeholder_ids=["guest"]) == [row("NA"), row("d")]


@pytest.mark.parametrize(
    ("id_", "spellings"),
    [
        (UUID, [UUID.upper(), f'"{UUID.upper()}"', {"string": UUID.title()}]),
        (UUID.replace("-", ""), [UUID.replace("-", "").upper()]),
        ("42", [42, 42.0, '"42"', {"long": 42}, {"int": 42}, {"string": "42"}]),
    ],
)
def test_one_id_in_several_spellings(id_, spellings):
    assert rows(spellings) == [row(id_)] * len(spellings)


def test_a_key_that_a_json_serializer_wrote_is_the_id_inside_it():
    assert read([{}, {}], keys=[b'"ann"', b"ann"], user="$key") == [row("ann")] * 2


def test_other_spellings_differ_unless_the_config_says_that_they_do_not():
    ids = ["ann", "Ann", " ann", "7", "7.0"]

    assert rows(ids) == list(map(row, ids))
    assert rows(ids, id_spelling="loose") == [row("ann")] * 3 + [row("7")] * 2
    assert EventsConfig(user="u", id_spelling="loose").id_rules != EventsConfig(user="u").id_rules


def test_a_rounded_id_is_rejected_and_does_not_fall_back():
    rounded = ["1.23457E+16", "1,23457E+11", "1E+11", "1.2345678901234568E17", "1.23e+08"]
    rounded += [1.2345678901234568e17, "123456789012345680.0", {"double": 2.0**53}]
    exact = ["1e+05", "1.2345678E7", "12345e6", "1e10", "1146540.1921992520", "1.5", 2**70]

    assert rows(rounded) == [Reason.ROUNDED_ID] * len(rounded)
    assert rows(exact) == [row(str(id_)) for id_ in exact]


def test_the_python_interface_says_that_it_skips_rounded_ids():
    query = panstream.Query(epsilon=1, expected_users=100)

    with pytest.warns(UserWarning, match="a float has rounded it"):
        query.add([1.0, 1e17])


@pytest.mark.parametrize("spelling", ["exact", "loose"])
def test_no_rule_moves_an_id_on_the_circle(spelling):
    ids = [UUID.upper(), '"Ann"', '""a""', "7.0", "1.0.0", '"7.0"', " a "]
    needs = Needs(coarse_hashes=True, legacy_ids=True)

    batch = batch_of([{"user": id_} for id_ in ids], needs, id_spelling=spelling)

    expected = hash_ids(coarse_form(id_.encode()) for id_ in ids).tolist()
    assert batch.coarse_hashes.tolist() == batch.legacy_ids["coarse_hashes"].tolist() == expected


def test_shards_take_an_id_as_the_producer_keyed_it():
    ids = [UUID.upper().encode(), b'"ann"']

    batch = batch_of([{"user": id_.decode()} for id_ in ids], Needs(partitioner="murmur2"))

    assert batch.hashes.tolist() == hash_ids(ids).tolist()
    assert batch.key_hashes.tolist() == key_hashes("murmur2", ids).tolist()


def test_the_kernel_tells_the_same_forms_apart():
    require_kernels()
    random, ids = Random(0), []
    for _ in range(20_000):
        id_ = list(random.choice([UUID, UUID.upper(), "A" * 32, '"a"', "-1.0", "1e+5", "1,", "12"]))
        id_[random.randrange(len(id_))] = random.choice(['"', "", *"-.,+0eEAFGag\n@`"])
        ids.append("".join(id_).encode())

    forms = forms_of(ids)

    assert [ids[at] for at in np.flatnonzero(described(Spans.of(ids)).forms != forms)] == []
    assert set(forms.tolist()) == {0, 1, 2, 3}


def test_a_window_that_is_open_at_an_upgrade_keeps_its_rules_and_the_next_has_the_new_ones(
    tmp_path, monkeypatch
):
    query = {"name": "q", "window": "1d", "grace": "0s", "epsilon": 100, "expected_users": 2000}
    query |= {
        "statistics": ["distinct_users"],
        "sketches": {"guards": False, "cells_per_user": 100},
    }
    records = [{"user": UUID}, {"user": UUID.upper()}, {"user": "NA"}, {"user": "1.2E+16"}]
    records += [{"user": {"string": "ann"}, "device": device} for device in "abc"]
    records += [{"user": {"string": "bob"}}]

    def feed(life, time_ms):
        batch = batch_of(records, life.stream.engine.needs, time_ms)
        offsets = life.offset + np.arange(len(batch))
        return life.offer(Chunk(batch, offsets, batch.times_ms, life.offset + len(batch)))

    with monkeypatch.context() as patch:
        patch.setattr(planner, "ID_EDITION", 1)
        before = Life(tmp_path, [query])
        before.feed([int(hash_ids([UUID.upper().encode()])[0])], [MARCH])
        before.commit()
    (window,) = before.stream.engine.windows
    stored = msgspec.to_builtins(window.plan)
    stored.pop("id_edition", None)
    assert msgspec.convert(stored, type(window.plan)).id_edition == 1

    after = Life(tmp_path, [query], before.kafka)
    released = [*feed(after, MARCH), *feed(after, MARCH + DAY), *after.finalize()]

    assert [round(users_in(measurement)) for measurement in released] == [7, 3]
