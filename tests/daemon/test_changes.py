import pytest

from panstream.config.loading.loader import load_daemon_config
from panstream.daemon.reloading.changes import changes
from tests.support.core import exact
from tests.support.daemon import write_config

TLS = {"cert_file": "cert.pem", "key_file": "key.pem"}


@pytest.fixture
def between(tmp_path, nowhere):
    def load(queries=None, **sections):
        return load_daemon_config(write_config(tmp_path, nowhere, queries or [exact()], **sections))

    return lambda old, new: changes(load(**old), load(**new), {})


@pytest.mark.parametrize(
    ("key", "value", "needs_restart"),
    [
        ("kafka.bootstrap_servers", "127.0.0.1:1", True),
        ("kafka.topics", ["other"], True),
        ("kafka.group_id", "other", True),
        ("events.user", "id", True),
        ("state.dir", "other", True),
        ("state.key_dir", "other", True),
        ("http.listen", "127.0.0.1:1", True),
        ("http.tls", TLS, True),
        ("kafka.idle_after", "1s", False),
        ("kafka.trim_source", True, False),
        ("events.time", "at", False),
        ("state.checkpoint_every", "1s", False),
        ("state.on_missing", "start_fresh", False),
        ("http.watch_config", True, False),
        ("http.bearer_token", "SECRET", False),
    ],
)
def test_a_setting_is_named_as_the_file_spells_it(between, key, value, needs_restart):
    section, name = key.split(".")

    (change,) = between({}, {section: {name: value}})

    assert (change.key, change.needs_restart) == (key, needs_restart)
    assert change.text.startswith(f"{key} changed")
    assert str(value) not in change.text


def test_a_new_certificate_needs_no_restart(between):
    (change,) = between({"http": {"tls": TLS}}, {"http": {"tls": TLS | {"cert_file": "new.pem"}}})

    assert (change.key, change.needs_restart) == ("http.tls.cert_file", False)


def test_an_edited_query_names_its_keys_but_no_value(between):
    edited = exact(grace="1m", where={"user": "SECRET"}, universe={"size": 2000, "dense_ids": True})

    (change,) = between({}, {"queries": [edited]})

    assert change.text.startswith("query 'q' changed in grace, where, universe.size, which")
    assert "SECRET" not in change.text


def test_order_and_spelling_are_no_change(between):
    a, b = exact(name="a", where={"kind": "sale"}), exact(name="b")

    assert between({"queries": [a, b]}, {"queries": [b | {"grace": "0m"}, a]}) == []


def test_a_default_grace_is_named_only_where_its_length_changes(between):
    given = exact(grace="1h")
    fitted = {key: value for key, value in given.items() if key != "grace"}

    (shorter,) = between({"queries": [fitted]}, {"queries": [fitted | {"window": "1h"}]})
    (longer,) = between({"queries": [fitted]}, {"queries": [fitted | {"window": "1w"}]})

    assert between({"queries": [given]}, {"queries": [fitted]}) == []
    assert shorter.text.startswith("query 'q' changed in window, grace, which")
    assert longer.text.startswith("query 'q' changed in window, which")
