import pytest
import yaml

from panstream.config.loading.loader import load_daemon_config
from panstream.errors import ConfigError
from tests.support.daemon import json_lines, panstream

DAILY = {"name": "daily", "window": "1d", "epsilon": 1, "expected_users": 100_000}
KAFKA = {"bootstrap_servers": "127.0.0.1:9", "topics": "events", "group_id": "stats"}


@pytest.fixture
def write(tmp_path):
    def write(kafka=None, **sections):
        config = {
            "kafka": KAFKA | {"scale": "sharded"} | (kafka or {}),
            "events": {"user": "user"},
            "queries": [DAILY],
            "state": {"dir": "state"},
        }
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | sections))
        return tmp_path / "config.yaml"

    return write


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"kafka": {"partitioner": "random"}}, "kafka.partitioner: 'random' is not"),
        ({"kafka": {"group_id": "my group"}}, "kafka.shard_topic: give one"),
        ({"kafka": {"shard_topic": "events"}}, "kafka.shard_topic: 'events' is a source topic"),
        ({"kafka": {"shard_timeout": "1s"}}, "kafka.shard_timeout: below 5s"),
        ({"sinks": [{"type": "kafka", "topic": "stats.shards"}]}, "is kafka.shard_topic"),
        ({"events": {"user": "$key", "key_format": "integer"}}, "events.key_format: producers"),
        (
            {"queries": [DAILY | {"universe": {"size": 100, "dense_ids": True}}]},
            "queries[0].universe.dense_ids: every shard",
        ),
    ],
)
def test_what_cannot_be_sharded_is_refused(write, sections, message):
    with pytest.raises(ConfigError) as error:
        load_daemon_config(write(**sections))

    assert message in str(error.value)


@pytest.mark.slow
def test_plan_needs_the_number_of_shards_and_shows_what_they_cost(write):
    refused = panstream("plan", write())
    (few,), (many,) = (
        json_lines(panstream("plan", write(), "--shards", n).stdout) for n in (1, 96)
    )

    assert refused.returncode == 2
    assert "--shards" in refused.stderr
    errors = [plan["groups"][0]["final_error"]["distinct_users"] for plan in (few, many)]
    assert errors[0] < errors[1] < 3 * errors[0]
    assert many["shards"] == 96
