import json

import pytest
import yaml

from tests.support.core import DAY, HOUR, MARCH
from tests.support.daemon import json_lines, panstream, write_config
from tests.support.exactly import events
from tests.support.servers.topics import Topic
from tests.support.terminal import on_a_terminal

QUERY = {
    "name": "sales",
    "unit": "event",
    "window": "1d",
    "publish_every": "6h",
    "grace": "0s",
    "epsilon": 100,
    "group_by": {"fields": {"country": ["DE", "FR"]}},
}


def german(releases):
    steps = {item["id"]: item["events"] for item in releases if item["group"] == {"country": "DE"}}
    return [(item["count"]["value"], item["total"]["value"]) for item in steps.values()]


def test_counts_go_on_across_a_kill(apache, tmp_path, start):
    topic = Topic(apache, partitions=1)
    config = write_config(tmp_path, topic, [QUERY])
    topic.produce(events([1] * 30, country="DE") + events([2] * 5, MARCH + 7 * HOUR, country="DE"))
    first = start(config)
    first.wait_metric("panstream_events", 30, query="sales", country="DE")
    first.kill()

    topic.produce(events([1] * 7, MARCH + 8 * HOUR, country="DE") + events([1], MARCH + DAY))
    second = start(config)
    second.wait_metric("panstream_events_in_window", 42, query="sales", country="DE")
    second.wait(lambda: sum(item["final"] for item in second.releases) == 2, "the final releases")

    assert german(first.releases + second.releases) == [(30, 30), (12, 42), (0, 42), (0, 42)]
    assert "This protects one event, not a user" in second.get("/")[1]
    second.stop()


@pytest.mark.slow
def test_replay_gives_every_step_and_plan_says_what_is_protected(tmp_path):
    config, log = tmp_path / "config.yaml", tmp_path / "events.jsonl"
    config.write_text(
        yaml.safe_dump({"events": {"user": "user", "time": "time"}, "queries": [QUERY]})
    )
    records = events([1] * 3, MARCH + 13 * HOUR, country="DE") + events([2], country="DE")
    log.write_text("\n".join(map(json.dumps, records)))

    run = panstream("replay", config, log)

    assert german(json_lines(run.stdout)) == [(1, 1), (0, 1), (3, 4), (0, 4)]
    assert "for one event, not for a user" in on_a_terminal("replay", config, log)
    assert "one event, not a user" in " ".join(on_a_terminal("plan", config).split())
