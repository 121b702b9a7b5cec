"""Whatever an earlier release offered is still there.

Routes and metrics need a running daemon, so test_stored_files.py checks those.
"""

import json

import pytest
from typer.testing import CliRunner

import panstream
from panstream.cli.main import app
from tests.compatibility import surface
from tests.compatibility.scenario import RECORDINGS

every_recording = pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def today():
    return surface.offline()


@every_recording
def test_functions_commands_config_keys_and_release_fields_remain(recording, today):
    assert surface.breaches(surface.read(recording / "surface.tsv"), today) == []


@every_recording
def test_the_configs_that_were_shipped_are_still_valid(recording):
    configs = sorted((recording / "configs").glob("*.yaml"))
    results = {path.name: CliRunner().invoke(app, ["check", str(path)]) for path in configs}

    assert configs
    assert {name: result.output for name, result in results.items() if result.exit_code} == {}


@every_recording
def test_old_releases_read_back_whole(recording):
    files = recording.glob("*/releases.jsonl")
    lines = [line for path in files for line in path.read_text().splitlines()]

    assert lines
    for line in lines:
        assert json.loads(panstream.Release.from_json(line).to_json()) == json.loads(line)


def test_a_lost_name_a_changed_default_and_a_new_required_argument_are_noticed(monkeypatch, today):
    def rows_needed(*, queries, tolerance, epsilon, delta, confidence=0.9): ...

    monkeypatch.setattr(panstream, "rows_needed", rows_needed, raising=False)
    monkeypatch.delattr(panstream.Query, "add")
    monkeypatch.setattr(app, "registered_commands", app.registered_commands[1:])

    breaches = surface.breaches(today, surface.offline())

    assert ("panstream.rows_needed", "confidence", "defaults to 0.95") in breaches
    assert ("panstream.rows_needed", "delta", surface.REQUIRED) in breaches
    assert ("panstream.Query", "add", surface.EXISTS) in breaches
    assert any(owner == "panstream command" for owner, _, _ in breaches)
