import pytest

from panstream.config.loading.loader import load_as_written, load_config, load_daemon_config
from panstream.config.values import Period, Span
from panstream.errors import ConfigError
from tests.support.core import DAY, HOUR, MARCH
from tests.support.system import ROOT

GOOD = """\
kafka:
  bootstrap_servers: localhost:9092
  topics: [events]
  group_id: panstream
events:
  user: user_id
state:
  dir: ./state
queries:
  - name: daily
    window: 1d
    epsilon: 1.0
    expected_users: 100_000
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "config.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def changed(old, new):
    assert old in GOOD
    return GOOD.replace(old, new)


def events(*lines):
    return changed("user_id\n", "user_id\n" + "".join(f"  {line}\n" for line in lines))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (changed("1.0", "0"), ":12: queries[0].epsilon: 0 is not above 0"),
        (changed("1.0", "101"), ":12: queries[0].epsilon: 101 is above 100"),
        (changed("1.0", "nan"), ":12: queries[0].epsilon: 'nan' is not a finite number"),
        (changed("1.0", "1,5"), ":12: queries[0].epsilon: '1,5' is not a number"),
        (changed("1.0", "1e-9"), ":12: queries[0].epsilon: 1e-09 is below 0.001"),
        (changed("1.0", ""), ":12: queries[0].epsilon: a value is required"),
        (changed("epsilon", "epsilom"), "queries[0].epsilom: unknown key; did you mean epsilon?"),
        (changed("100_000", "many"), "queries[0].expected_users: 'many' is not a whole number"),
        (changed("1d", "1y"), ":11: queries[0].window: '1y' is not a window"),
        (changed("1d", "0d"), "queries[0].window: '0d' is not between a second and 100 years"),
        (changed("1d", "all"), "queries[0].window: `all` is for replay alone"),
        (changed("1d", "{start: 2026-02-01, end: 2026-01-01}"), "is not after the start"),
        (changed("1d", "{start: soon, end: 2026-01-01}"), "'soon' is not an ISO 8601 date"),
        (changed("  group_id: panstream\n", ""), ":1: kafka.group_id: this key is required"),
        (changed("[events]", "[]"), "kafka.topics: the list is empty"),
        (changed("[events]", "[a b]"), "kafka.topics[0]: 'a b' is not a topic name"),
        (changed("9092", "port"), "kafka.bootstrap_servers: 'localhost:port' is not host:port"),
        (changed("user_id", "a..b"), "events.user[0]: 'a..b' is not a field name"),
        (changed("./state", "${NO_SUCH_VARIABLE}"), ":8: state.dir: the environment variable NO_"),
        (changed("state:\n  dir: ./state\n", ""), "state: this key is required"),
        (GOOD + "    epsilon: 2\n", ":14: queries[0].epsilon: this key is given twice"),
        (GOOD + "    seed: 1\n", "queries[0].seed: unknown key"),
        (GOOD + "    grace: 5\n", "queries[0].grace: '5' is not a duration"),
        (GOOD + "    timezone: Mars/Olympus\n", "'Mars/Olympus' is not an IANA time zone"),
        (GOOD + "    statistics: [mode]\n", "queries[0].statistics[0]: 'mode' is not"),
        (GOOD + "    publish_every: 2d\n", "publish_every: it is longer than the window"),
        (GOOD + "    publish_every: 1s\n", "86,400 releases per window is more than 10,000"),
        (GOOD + "grace: 1m\n", ":14: grace: unknown key here; check its indentation"),
        (GOOD + GOOD[GOOD.index("  - name") :], ":14: queries[1].name: 'daily' names two queries"),
        (GOOD + "sinks: [{type: file}]\n", ":14: sinks[0].path: this key is required"),
        (GOOD + "sinks: [{type: s3}]\n", "sinks[0]: type 's3' is not one of"),
        (GOOD + "sinks: [{type: kafka, topic: events}]\n", "'events' is a source topic"),
        (GOOD + "http: {listen: 9464}\n", "http.listen: '9464' is not host:port"),
        (GOOD + "version: 2\n", "version: '2' is not '1'"),
        (GOOD + "\tbad: [\n", ":14: not valid YAML"),
        (changed("  user:", "\tuser:"), "YAML takes spaces, not tabs"),
        (changed("topics: ", "topics:\xa0"), ":3: replace the no-break space with a plain one"),
        (f"```yaml\n{GOOD}```\n", "remove the Markdown fence"),
        (changed("daily", "\u201cdaily\u201d"), "name: replace the curly quotation marks"),
        (changed("100_000", "{a: 1}"), ":13: queries[0].expected_users: a map needs `group_by`"),
        (events("format: avro"), ":7: events.format: avro needs events.registry or events.sch"),
        (events("key_format: avro"), "events.key_format: avro needs events.registry"),
        (events("schema_file: e.avsc"), "events.schema_file: set events.format to avro or"),
        (events("message: Event"), "events.message: this is for a Protobuf events.schema_file"),
        (events("max_record_size: 1GB"), "'1GB' is not a size"),
        (events("max_record_size: 65MiB"), "'65MiB' is not between 1kB and 64MiB"),
        (events("placeholder_ids: [a, null]"), 'placeholder_ids: write "null" and "NULL" in'),
        (events("time_format: '%d/%m'"), "'%d/%m' is not s, ms, us, ns or a pattern"),
        (events("time_format: '%Y %Y'"), "'%Y %Y' is not s, ms, us, ns or a pattern"),
        (events("registry: {url: 'r:8081'}"), "events.registry.url: expected one URL"),
        (events("registry: {url: 'http://r', username: u}"), "a username and a password go"),
        (events("registry: {url: 'http://r', ca_file: ca}"), "need a URL that starts with https"),
        (changed("./state", "~no-such-user/state"), "names no home folder"),
        ("", "the file is empty"),
        ("- a\n", "the config: expected keys and values"),
        ("a: &a [*a]\n", "nests or repeats itself too often"),
        pytest.param(
            f"a: &a {'x' * 200_000}\nb: [{'*a,' * 100}]", "repeats itself too often", id="aliases"
        ),
        (b"\xff\x00\xfe", "not text in UTF-8 or UTF-16"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_reason(write, text, message):
    path = write(text)

    with pytest.raises(ConfigError) as error:
        load_daemon_config(path)

    assert str(error.value).startswith(f"{path}:")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("registry", "message"),
    [
        ("{url: 'http://u:SECRET@r'}", "as username and password, not in the URL"),
        ("{url: 'http://r?key=SECRET'}", "expected one URL"),
        ("{url: 'http://r', token: [SECRET]}", "events.registry.token: "),
        ("{url: 'http://r', token:SECRET}", "put a space after each key's colon"),
        ("{url: 'http://r', token: *SECRET }", "put the value in quotation marks"),
        ("{url: 'http://r', token: !SECRET }", "put a value that starts with ! in quotation"),
        ("{url: 'http://r', token: !SECRET!x }", "put the value in quotation marks"),
        ("http://u:SECRET@r", "events.registry: expected keys and values"),
    ],
)
def test_a_mistyped_secret_is_not_repeated(write, registry, message):
    with pytest.raises(ConfigError, match=message) as error:
        load_config(write(events(f"registry: {registry}")))

    assert "SECRET" not in str(error.value)


def test_keywords_in_any_letter_case(write):
    def config(*keywords):
        text = events("format: {}") + "    statistics: {}\nsinks: [{{type: {}}}]\n"
        return load_config(write(text.format(*keywords)))

    assert config("JSON", "PBD", "Stdout") == config("json", "pbd", "stdout")


def test_the_rules_for_ids_are_just_the_paths_until_another_is_set(write):
    def rules(*lines):
        return load_config(write(events(*lines))).events.id_rules

    assert rules("time: t") == ("user_id",)
    assert len({rules(), rules("placeholder_ids: []"), rules("key_format: json")}) == 3


def test_a_flood_of_problems_is_cut_short(write):
    with pytest.raises(ConfigError, match=r"and more$") as error:
        load_config(write(GOOD + "".join(f"key{number}: 1\n" for number in range(2000))))

    assert len(str(error.value).splitlines()) == 31


def test_every_problem_is_reported_at_once(write):
    with pytest.raises(ConfigError) as error:
        load_config(write(changed("1.0", "0").replace("1d", "soon")))

    assert len(str(error.value).splitlines()) == 2


def test_a_config_takes_two_hundred_queries(write):
    query = "  - {{name: {}, window: 1d, epsilon: 1, expected_users: 5}}\n"
    more = [query.format(f"{n:x>100}") for n in range(200)]

    assert len(load_config(write(GOOD + "".join(more[1:]))).queries) == 200
    with pytest.raises(ConfigError, match=r"queries: .*200"):
        load_config(write(GOOD + "".join(more)))


@pytest.mark.parametrize(
    ("text", "window"),
    [
        ("90m", Period(90 * 60_000, "ms")),
        ("1h30m", Period(90 * 60_000, "ms")),
        ("2w", Period(2, "w")),
        ("3mo", Period(3, "mo")),
        ("{start: 2026-03-01, end: 2026-03-02T02:00:00+01:00}", Span(MARCH, MARCH + DAY + HOUR)),
    ],
)
def test_windows(write, text, window):
    assert load_config(write(changed("1d", text))).queries[0].window == window


def test_scalars_stay_text(write):
    config = load_config(write(GOOD + "    where: {country: [NO, 007], plan: 1}\n"))

    listed = {path: condition.one_of for path, condition in config.queries[0].where.items()}
    assert listed == {"country": ("NO", "007"), "plan": ("1",)}


def test_variables_expand_after_parsing(write, monkeypatch):
    monkeypatch.setenv("GROUP", "a: [b")
    monkeypatch.setenv("EPSILON", "0.5")

    config = load_config(write(changed("panstream", "x-${GROUP}").replace("1.0", "${EPSILON}")))

    assert (config.kafka.group_id, config.queries[0].epsilon) == ("x-a: [b", 0.5)


def test_queries_can_share_settings_through_an_anchor(write):
    text = changed("- name", "- &daily\n    name") + "  - {<<: *daily, name: weekly, window: 1w}\n"

    weekly = load_config(write(text)).queries[1]

    assert (weekly.name, weekly.window, weekly.epsilon) == ("weekly", Period(1, "w"), 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows(write, encoding):
    text = changed("daily", "täglich")
    clean = load_config(write(text))

    assert load_config(write(text.replace("\n", "\r\n").encode(encoding))) == clean


def test_paths_are_relative_to_the_config(write, tmp_path):
    assert load_config(write(GOOD)).state.dir == tmp_path / "state"


def test_a_high_epsilon_warns(write):
    assert load_config(write(GOOD)).warnings() == []
    (warning,) = load_config(write(changed("1.0", "11"))).warnings()
    assert warning.startswith("queries[0].epsilon: 11 is above 10")


def test_the_shipped_configs_are_valid():
    paths = sorted((ROOT / "configs").glob("*.yaml"))

    assert len(paths) >= 2
    assert [load_as_written(path).warnings() for path in paths] == [[]] * len(paths)
