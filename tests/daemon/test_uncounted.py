"""Records that cannot be counted reach the sinks as a flag, from a topic and from a file."""

import json

import pytest

from tests.support.core import DAY, MARCH, nearly_exact
from tests.support.daemon import json_lines, panstream, write_config
from tests.support.servers.topics import Topic

QUERY = nearly_exact(4000, epsilon=100)
EXPECTED = [[], ["uncounted"], [], [], ["uncounted"], []]


def traffic():
    """A fifth never has a user. On day 1 some times are bad, and on day 4 most users are gone."""
    for number in range(6 * 4000):
        day, event = number // 4000, {"user": number, "time": MARCH + number * DAY // 4000}
        if number % 5 == 0 or (day == 4 and number % 5 < 3):
            event["user"] = None
        if day == 1 and number % 5 > 2:
            event["time"] = "soon"
        yield event


def test_from_a_topic(broker, tmp_path, finalize):
    topic = Topic(broker, 1)
    topic.produce(traffic())

    releases = finalize(write_config(tmp_path, topic, [QUERY]))

    assert [item["flags"] for item in releases] == EXPECTED


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_from_a_file(nowhere, tmp_path, order):
    (path := tmp_path / "events.jsonl").write_text(
        "\n".join(map(json.dumps, [*traffic()][::order]))
    )

    result = panstream("replay", write_config(tmp_path, nowhere, [QUERY]), path)

    assert [item["flags"] for item in json_lines(result.stdout)] == EXPECTED
