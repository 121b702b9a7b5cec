"""A ledger must know every release that a sink shows, interim ones and steps of events too."""

import asyncio
import copy

import pytest

from panstream.config.sinks import FileSinkConfig, SqlSinkConfig
from panstream.daemon.publish.sinks import make_sink
from panstream.questions.releasing.record import make_release
from tests.support.core import HOUR, MARCH, exact
from tests.support.saved import Life

EVENTS = {"name": "q", "window": "1d", "grace": "0s", "unit": "event", "epsilon": 1}


@pytest.mark.parametrize("query", [exact(10), EVENTS], ids=["users", "events"])
@pytest.mark.parametrize("kind", ["file", "sql"])
def test_each_release_exposes_every_ledger_from_before_it(tmp_path, kind, query):
    life = Life(tmp_path / "state", [query | {"publish_every": "8h"}])
    if kind == "file":
        config = FileSinkConfig(type="file", path=tmp_path / "releases.jsonl")
        config.path.write_bytes(b'\xff not a release\n{"query": "q"}\n')
    else:
        config = SqlSinkConfig(type="sql", url=f"sqlite:///{tmp_path}/numbers.db")
    sink, ledgers = make_sink(config, life.config.kafka, as_json=True), []
    life.feed([1], MARCH)
    assert asyncio.run(sink.read_back()) == []

    for hours in (8, 16, 24, 32):
        ledgers.append(copy.deepcopy(life.stream.engine.ledger))
        (measurement,) = life.feed([1], MARCH + hours * HOUR)
        asyncio.run(sink.send(make_release(measurement).to_json()))
        published = asyncio.run(sink.read_back())

        assert all(item.is_in(life.stream.engine.ledger) for item in published)
        assert not any(all(item.is_in(old) for item in published) for old in ledgers)
