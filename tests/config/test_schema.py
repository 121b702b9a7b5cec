"""The config's JSON Schema, against the loader that it describes."""

import json
import re
from typing import Annotated

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BeforeValidator, PlainValidator, WrapValidator, create_model

from panstream.config.loading.loader import load_as_written
from panstream.config.schema import document as schema
from panstream.config.schema import forms
from panstream.errors import ConfigError
from tests.support import reference
from tests.support.daemon import panstream
from tests.support.system import ROOT

PUBLISHED = (ROOT / "docs" / "schemas" / "config.json").read_text()
VALIDATOR = Draft202012Validator(json.loads(PUBLISHED))
REMAKE = "run python -m tests.support.reference"
BASE = """
kafka: {bootstrap_servers: "localhost:9092", topics: [events], group_id: panstream}
events: {user: user_id}
state: {dir: state}
queries: [{name: daily, window: 1d, epsilon: 1.0, expected_users: 1000}]
"""


def as_an_editor_reads(text):
    return json.loads(json.dumps(yaml.safe_load(text), default=str))


def with_setting(setting):
    """A dotted key and its YAML; `q` is the first query."""
    path, _, value = setting.partition(": ")
    node = config = yaml.safe_load(BASE)
    *sections, key = path.split(".")
    for section in sections:
        node = config["queries"][0] if section == "q" else node.setdefault(section, {})
    node[key] = as_an_editor_reads(value)
    return config


@pytest.fixture(scope="module")
def loads(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "config.yaml"

    def loads(config):
        path.write_text(yaml.safe_dump(config))
        try:
            return load_as_written(path)
        except ConfigError:
            return None

    return loads


def test_the_published_schema_is_current():
    Draft202012Validator.check_schema(VALIDATOR.schema)

    assert panstream("schema", "config").stdout == PUBLISHED, REMAKE


def test_every_key_has_a_description_and_every_description_has_a_key():
    document = schema.config_schema()
    paths = {path for path, _ in schema.keys(document, dict(document["$defs"]))}
    sections = [document, *document["$defs"].values()]

    assert paths == schema.descriptions().keys(), "edit panstream/config/schema/descriptions.yaml"
    assert all(key["description"] for part in sections for key in part["properties"].values())


def test_the_reference_of_keys_is_current():
    assert reference.PAGE.read_text() == reference.page(), REMAKE


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.yaml")), ids=lambda x: x.name)
def test_the_examples_validate(path):
    VALIDATOR.validate(as_an_editor_reads(path.read_text()))


@pytest.mark.parametrize(
    "setting",
    [
        *("version: 1", "version: '1'", "budget: {epsilon: 400, period: 12mo}"),
        *("q.name: 2026", "q.epsilon: '1e-2'", "q.expected_users: '100_000'"),
        *("q.window: 1h30m", "q.window: 3mo", "q.window: {start: 2026-03-01, end: 20260401}"),
        *("q.slide: 6h", "q.slide: null", "q.grace: 0", "q.grace: 1m 30s", "q.publish_every: 1h"),
        *("q.statistics: pbd", "q.statistics: [pbd, incidence]", "q.max_count: 1000"),
        *("q.where: {a.b: 1, c: [x, true]}", "q.where: {a: {not: x, gte: 1.5, exists: 'yes'}}"),
        "q.group_by: {fields: {country: [DE, FR]}, named: {buyers: {event: buy}}, total: true}",
        *("q.sketches: {primes: 197}", "q.sketches: {primes: [37, 101, '197']}"),
        *("events.user: [a.b, $key]", "events.max_record_size: 4MiB", "events.placeholder_ids: 0"),
        *("kafka.bootstrap_servers: a, b:1", "kafka.bootstrap_servers: [a, '[::1]:9092']"),
        *("kafka.topics: events", "kafka.tls: true", "kafka.tls: {ca_file: ca.pem}"),
        *("kafka.sasl: {mechanism: PLAIN, username: a, password: 1234}", "http.listen: ':9464'"),
        "sinks: [{type: stdout}, {type: file, path: out}, {type: kafka, topic: out}]",
    ],
)
def test_both_accept(loads, setting):
    assert loads(with_setting(setting))
    VALIDATOR.validate(with_setting(setting))


@pytest.mark.parametrize(
    "setting",
    [
        *("version: 2", "grace: 1m", "queries: []", "budget: {epsilon: 400, period_ms: 5}"),
        *("q.epsilon: 0.0001", "q.epsilon: 101", "q.epsilon: much", "q.epsilon: null"),
        *("q.name: ''", "q.name: [a]", "q.expected_users: 0", "q.expected_users: 1.5"),
        *("q.expected_users: {DE: 0}", "q.window: 1y", "q.window: 0d", "q.window: 60"),
        *("q.window: {start: 2026-03-01}", "q.window: {start: soon, end: later}", "q.slide: all"),
        *("q.grace: 5", "q.grace_ms: 5s", "q.publish_every: 0s", "q.statistics: mode"),
        *("q.statistics: []", "q.where: {a..b: 1}", "q.where: {a: []}", "q.where: {a: {is: 1}}"),
        *("q.group_by: {fields: [country]}", "q.sketches: {primes: 100}", "q.timezone: 1 am"),
        *("events.user: []", "events.max_record_size: 1GiB", "events.placeholder_ids: [null]"),
        *("kafka.bootstrap_servers: a:b", "kafka.topics: a b", "kafka.tls: null"),
        *("kafka.trim_source: maybe", "kafka.client: {acks: 0}", "kafka.start_from: $START"),
        *("http.listen: 9464", "http.bearer_token: null", "state: null"),
        *("sinks: [{type: file}]", "sinks: [{type: s3}]", "sinks: [{type: stdout, path: a}]"),
    ],
)
def test_both_refuse(loads, setting):
    assert not loads(with_setting(setting))
    assert not VALIDATOR.is_valid(with_setting(setting))


def test_only_a_daemon_needs_state():
    config = yaml.safe_load(BASE)
    del config["state"]
    assert not VALIDATOR.is_valid(config)

    del config["kafka"]
    assert VALIDATOR.is_valid(config)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        *(("q.epsilon: ${V}", "2"), ("q.expected_users: ${V}000", "5"), ("q.grace: ${V}s", "5")),
        *(("q.window: ${V}", "1w"), ("q.statistics: ${V}", "pbd"), ("kafka.tls: ${V}", "true")),
        *(("http.listen: :${V}", "80"), ("kafka.topics: ${V}", "a"), ("version: ${V}", "1")),
        ("sinks: [{type: '${V}'}]", "stdout"),
    ],
)
def test_a_variable_can_stand_for_any_value(loads, monkeypatch, setting, value):
    monkeypatch.setenv("V", value)

    assert loads(with_setting(setting))
    VALIDATOR.validate(with_setting(setting))


PIECES = [*"01smhdw:,.-ea ", "15", "007", "ms", "mo", "[::1]", "KiB"]
KEYS = [
    *("q.window", "q.grace", "q.publish_every", "q.slide", "q.epsilon", "q.expected_users"),
    *("events.user", "events.max_record_size", "kafka.topics", "kafka.bootstrap_servers"),
    "http.listen",
]


@pytest.mark.slow
@settings(max_examples=600)
@given(st.sampled_from(KEYS), st.lists(st.sampled_from(PIECES), min_size=1, max_size=4))
def test_no_pattern_refuses_what_the_loader_takes(loads, key, pieces):
    config = with_setting(f"{key}: '{''.join(pieces).strip()}'")

    assert VALIDATOR.is_valid(config) or not loads(config)


def test_the_defaults_are_written_as_users_would_write_them(loads):
    sections = {"CheckedQuery": "q", "KafkaConfig": "kafka", "EventsConfig": "events"}
    sections |= {"HttpConfig": "http", "StateConfig": "state", "SketchesConfig": "q.sketches"}
    defaults = [
        f"{section}.{key}: {json.dumps(rules['default'])}"
        for name, section in sections.items()
        for key, rules in VALIDATOR.schema["$defs"][name]["properties"].items()
        if "default" in rules
    ]

    assert {'kafka.shard_timeout: "5m"', 'http.listen: "127.0.0.1:9464"', "q.crop: 5"} < set(
        defaults
    )
    for setting in defaults:
        VALIDATOR.validate(with_setting(setting))
        assert repr(loads(with_setting(setting))) == repr(loads(yaml.safe_load(BASE)))


@pytest.mark.parametrize("kind", [BeforeValidator, PlainValidator, WrapValidator])
def test_an_unknown_validator_is_an_error(kind):
    def novel(value, _):
        return value

    model = create_model("Model", key=(Annotated[int, kind(novel)], ...))
    with pytest.raises(NotImplementedError, match=re.escape("novel accepts, in FORMS")):
        schema.written_schema(model)


def test_every_form_has_its_validator(monkeypatch):
    met, name_of = set(), schema.validator_name
    monkeypatch.setattr(schema, "validator_name", lambda x: met.add(name_of(x)) or name_of(x))
    schema.config_schema()

    assert {*forms.FORMS, *forms.INPUT_TYPES, *forms.SPELLINGS} - met == set()
