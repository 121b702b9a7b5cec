import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka.admin import AdminClient
from typer.testing import CliRunner

from panstream import PanstreamError
from panstream.cli.main import app
from panstream.clock import to_datetime, to_text
from panstream.config.loading.loader import load_as_written
from tests.input.test_producers import PRODUCERS
from tests.support.core import DAY, HOUR, MARCH
from tests.support.daemon import panstream
from tests.support.servers.topics import Topic
from tests.support.wiping import accept_if_need_be


@pytest.fixture
def init(tmp_path):
    def init(content, *options):
        sample, path = tmp_path / "sample", tmp_path / "config.yaml"
        if isinstance(content, list):
            content = "\n".join(map(json.dumps, content))
        sample.write_bytes(content.encode() if isinstance(content, str) else content)
        result = CliRunner().invoke(app, ["init", str(sample), "-o", str(path), *options])
        if result.exception:
            assert not path.exists()
            raise result.exception
        checked = CliRunner().invoke(app, ["check", str(path), "--sample", str(sample)])
        assert (checked.exit_code, "rejected 0" in checked.output) == (0, True), checked.output
        return load_as_written(path)

    return init


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("name", "user"),
    [
        ("Segment", "anonymousId"),
        ("Snowplow", "domain_userid"),
        ("PostHog", "distinct_id"),
        ("Amplitude", "device_id"),
        ("Mixpanel", "properties.$device_id"),  # since one event here has no distinct_id
        ("GA4", "user_pseudo_id"),
        ("CloudEvents", "data.user.id"),
        ("Debezium", "payload.after.id payload.before.id"),
        ("Debezium for MongoDB, whose documents are text", "payload.after.id payload.before.id"),
    ],
)
def test_the_common_producers_are_known(init, name, user, wrapped):
    settings, event = PRODUCERS[name]
    records = [event("known"), event(None)]

    events = init([{"batch": records}] if wrapped else records).events

    assert " ".join(events.user) == user
    assert (events.time, events.batch) == (settings["time"], "batch" if wrapped else None)


@pytest.mark.parametrize("url", ["http://127.0.0.1:9465", "https://[::1]", "https://k.example/a/"])
def test_a_keeper_is_named_and_serves_fewer_users(init, url):
    records = [
        {"user_id": user, "time": MARCH + day * DAY} for day in (0, 2) for user in range(900)
    ]

    config = init(records, "--keeper", url)

    assert (config.keeper.url, config.keeper.token_file.name) == (url.rstrip("/"), "keeper.token")
    assert [(query.name, query.masked) for query in config.queries] == [
        (name, True) for name in ("daily", "weekly", "monthly")
    ]


def test_it_says_how_to_make_the_token_and_start_the_keeper(tmp_path):
    (tmp_path / "sample").write_text(json.dumps({"user_id": 1, "time": MARCH}))
    arguments = ["init", str(tmp_path / "sample"), "-o", str(tmp_path / "c.yaml")]

    advice = CliRunner().invoke(app, [*arguments, "--keeper", "http://localhost:9999"]).stderr

    assert f"openssl rand -hex 32 > {tmp_path}/keeper.token" in advice
    assert f"--dir keeper --listen localhost:9999 --token-file {tmp_path}/keeper.token\n" in advice
    assert "one copy of this machine holds both" in advice


@pytest.mark.parametrize("url", ["", "keeper:9465", "http://k.example", "https://me:secret@k"])
def test_a_bad_keeper_is_refused_before_the_sample_is_read(init, url):
    with pytest.raises(PanstreamError, match=r"^--keeper: ") as caught:
        init("not a sample", "--keeper", url)

    assert "secret" not in str(caught.value)


def test_one_id_is_enough_where_every_event_has_it(init):
    record = {"anonymousId": "a", "userId": "u", "signed_up_at": "2020-01-01", "seenAt": MARCH}
    events = init([record]).events

    assert (events.user, events.time) == (("userId",), "seenAt")


def test_a_spreadsheets_export_shows_which_number_is_the_day_only_late(init):
    rows = [f"{n};{1 + n // 250:02}/03/2026 09:30;x" for n in range(5000)]
    text = "\r\n".join(["Orders in March", "", "Customer ID;Invoice Date;Note: a #1", *rows])

    events = init(gzip.compress(text.encode("utf-16"))).events

    assert events.user == ("Customer ID",)
    assert (events.time, events.time_format) == ("Invoice Date", "%d/%m/%Y %H:%M")


def test_parquet_with_a_nested_user(init, tmp_path):
    table = pa.table({"context": [{"user": {"id": 7}}], "at": [to_datetime(MARCH)]})
    pq.write_table(table, tmp_path / "events")

    events = init((tmp_path / "events").read_bytes()).events

    assert (events.user, events.time) == (("context.user.id",), "at")


def test_what_is_not_found_can_be_given(init):
    options = "--user", "no: #1", "--time", "b", "--time-format", "%m/%d/%Y"
    events = init("no: #1,b\nx,01/02/2026\n", *options).events

    assert (events.user, events.time, events.time_format) == (("no: #1",), "b", "%m/%d/%Y")


STRAY_MARKS = f'user,time,x\nsecret,{MARCH},"a\nb,{MARCH},b\nsecret,{MARCH},c"\n'


def test_a_dialect_that_is_given_reads_the_sample_and_is_kept(init):
    assert init(STRAY_MARKS, "--dialect", "unquoted").events.dialect == "unquoted"


def test_cells_of_several_lines_need_no_dialect(init):
    assert init(f'user,time,x\na,{MARCH},"Hi,\none, two, three\nBye"\n').events.dialect is None


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (STRAY_MARKS, [], "rows between them. Set --dialect by"),
        (STRAY_MARKS.replace(f"secret,{MARCH},c", "c"), [], "Set --dialect by"),
        ("", [], "there are no records"),
        ("secret,b\nsecret,2\n", [], "no field is named like a user id; give --user"),
        ("user,date\nsecret,01/02/2026\n", [], "--time-format '%d/%m/%Y' or '%m/%d/%Y'"),
        ("user,date\nsecret,secret\n", [], "'date' holds no times that can be read"),
        ("user,Created,joined\nsecret,46082.5,2026-01-01\n", [], "'Created' holds no times"),
        ("user,time\nsecret,1772323200\n", ["--time", "when"], "'when' holds no times"),
        ('{"a": "secret"}', ["--user", "b"], "100% of records are rejected, most as no_user"),
        ("user,date\n1,2\n", ["--time-format", "soon"], "--time-format: 'soon' is not"),
        ("user\n1\n", ["--topic", "t"], "give either a SAMPLE file, or both"),
    ],
)
def test_a_sample_that_will_not_do_is_explained_and_not_quoted(init, content, options, message):
    with pytest.raises(PanstreamError) as caught:
        init(content, *options)

    assert message in str(caught.value)
    assert "secret" not in str(caught.value)


def test_sizes_are_rough_no_value_is_written_and_no_config_is_replaced(init, tmp_path):
    rolls, lines = random.Random(0), ["user_id,country,timestamp"]
    for day in range(70):
        moment = to_text(MARCH + day * DAY)
        lines += [f"secret{n},secretland,{moment}" for n in rolls.sample(range(31_234), 4000)]
    lines.append("secret,secretland,2099-01-01")

    config = init("\n".join(lines))

    text = (tmp_path / "config.yaml").read_text()
    # The day has 4,000 users, and noise moves that by 500 once in ten million runs.
    assert [(query.name, query.expected_users) for query in config.queries] == [
        *(("daily", 4000), ("weekly", 20_000), ("monthly", 30_000))
    ]
    assert (config.budget.epsilon, config.budget.period_ms) == (4, 366 * DAY)
    assert ("not private" in text, "secret" in text, "2026" in text) == (True, False, False)
    assert len(text.splitlines()) < 55
    result = CliRunner().invoke(app, ["init", "-", "-o", str(tmp_path / "config.yaml")])
    assert "config.yaml exists" in str(result.exception)
    assert (tmp_path / "config.yaml").read_text() == text


def test_a_topic_is_sampled_without_a_trace_and_its_config_runs(apache, start, tmp_path):
    topic, path = Topic(apache), tmp_path / "config.yaml"
    for hour in (0, 6):
        users = ({"user_id": f"{hour}-{number}"} for number in range(5000))
        topic.produce(users, timestamp=MARCH + hour * HOUR)

    result = panstream("init", "--kafka", topic.address, "--topic", topic.name, "-o", path)

    assert result.returncode == 0, result.stderr
    groups = AdminClient(topic.settings)
    assert "panstream" not in {g.group_id for g in groups.list_consumer_groups().result().valid}
    assert "expected_users: 30000  # a guess" in path.read_text()
    text = path.read_text().replace("group_id: panstream", f"group_id: {topic.name}")
    path.write_text(text + "http: {listen: 127.0.0.1:0}\n")
    accept_if_need_be(path)
    daemon = start(path, "--finalize")
    assert daemon.exit_status() == 0, daemon.log
    assert '"query":"daily"' in (tmp_path / "releases.jsonl").read_text()

    absent = panstream("init", "--kafka", topic.address, "--topic", "absent", "-o", "-")
    assert (absent.returncode, "topic absent does not exist" in absent.stderr) == (1, True)
