"""The unit is validated, and its commands are run by hand. systemd does not run it."""

import re
import subprocess
import sys

import pytest

from tests.support.core import exact
from tests.support.daemon import write_config
from tests.support.deploy import DEPLOY, attempt, succeed


@pytest.fixture
def unit(tmp_path):
    """With the paths of this installation."""
    program = tmp_path / "panstream"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m panstream "$@"\n')
    program.chmod(0o755)
    text = (DEPLOY / "panstream.service").read_text()
    path = tmp_path / "panstream.service"
    path.write_text(re.sub(r"/opt/panstream/bin|/etc/panstream", str(tmp_path), text))
    return path


@pytest.mark.slow
def test_systemd_has_no_complaint(unit):
    result = attempt("systemd-analyze", "verify", unit)

    # A misspelt setting is only a warning.
    assert result.returncode == 0
    assert "panstream" not in result.stdout + result.stderr


@pytest.mark.slow
def test_systemd_rates_its_exposure_at_most_2_of_10(unit):
    succeed("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_its_reload_takes_a_good_config_and_fails_on_a_bad_one(unit, nowhere, start, tmp_path):
    daemon = start(write_config(tmp_path, nowhere, [exact()]))
    daemon.wait_log("cannot reach Kafka")
    script = " && ".join(re.findall(r"^ExecReload=(.*)$", unit.read_text(), re.MULTILINE))

    def reload(query):
        write_config(tmp_path, nowhere, [query])
        command = script.replace("$MAINPID", str(daemon.process.pid))
        return subprocess.run(["sh", "-c", command], capture_output=True).returncode

    assert reload(exact(epsilon=0)) == 2
    assert reload(exact(name="another")) == 0
    daemon.wait_log("'another' was added")
    daemon.stop()
