"""Where freed memory cannot be wiped, `run` refuses to start unless the config accepts that."""

import subprocess
import sys

import pytest

from panstream.cli.demo import command as demo
from panstream.config.loading.loader import load_daemon_config
from panstream.state.allocator import Unwiped
from tests.support.core import exact
from tests.support.daemon import PANSTREAM, panstream, write_config
from tests.support.wiping import ACCEPTING, HIDE_LIBRARY, planted, require_wiping

UNBUILT = planted(HIDE_LIBRARY)
FAULT = "freed memory is not wiped, because"
REFUSING = {"accept_unwiped_memory": False}


def unbuilt(*arguments):
    return subprocess.run([*UNBUILT, *arguments], capture_output=True, text=True, timeout=60)


def test_run_refuses_before_it_touches_anything_and_check_says_so_first(nowhere, tmp_path):
    require_wiping()
    config = write_config(tmp_path, nowhere, [exact()])

    checked, refused = unbuilt("check", config), unbuilt("run", config)

    assert (checked.returncode, refused.returncode) == (0, 2)
    (line,) = refused.stderr.splitlines()
    assert line.startswith(f"error: {FAULT} the wiping library was not built")
    assert "install panstream again with a C compiler" in line
    assert "`state.accept_unwiped_memory: true`" in line
    assert f"`run` will refuse to start on this machine: {line[7:]}" in checked.stderr
    assert list(tmp_path.iterdir()) == [config]
    assert FAULT not in panstream("check", config).stderr


def test_the_key_makes_it_a_warning_and_no_reload_takes_the_key_away(nowhere, tmp_path, start):
    def write(state):
        return write_config(tmp_path, nowhere, [exact()], state=state, http={"enable_reload": True})

    checked = unbuilt("check", write(ACCEPTING))
    daemon = start(write(ACCEPTING), command=UNBUILT)
    daemon.wait_log("cannot reach Kafka")

    assert FAULT in daemon.log
    assert (FAULT in checked.stderr, "refuse" in checked.stderr) == (True, False)
    write(REFUSING)
    status, text = daemon.post("/-/reload")
    assert (status, FAULT in text) == (500, True)
    write(ACCEPTING)
    assert daemon.post("/-/reload")[0] == 200
    daemon.stop()


def test_the_wiping_is_set_up_even_under_python_dash_e(nowhere, start, tmp_path):
    require_wiping()
    command = [sys.executable, "-E", *PANSTREAM[1:]]
    daemon = start(write_config(tmp_path, nowhere, [exact()]), command=command)

    daemon.wait_log("cannot reach Kafka")

    assert FAULT not in daemon.log
    daemon.stop()


def test_the_key_changes_nothing_where_memory_is_wiped(nowhere, tmp_path, start):
    def write(state):
        return write_config(tmp_path, nowhere, [exact()], state=state, http={"enable_reload": True})

    require_wiping()
    daemon = start(write(ACCEPTING))
    daemon.wait_log("cannot reach Kafka")
    write(REFUSING)
    status, text = daemon.post("/-/reload")

    assert (status, "state.accept_unwiped_memory changed" in text) == (200, True)
    assert FAULT not in daemon.log
    daemon.stop()


@pytest.mark.parametrize("unwiped", [None, Unwiped.NO_GLIBC])
def test_the_demo_sets_the_key_only_where_it_must(nowhere, tmp_path, monkeypatch, unwiped):
    monkeypatch.setattr(demo, "unwiped_after_restart", lambda: unwiped)

    with demo._daemon(tmp_path / "demo.yaml", nowhere, demo.REPORT, "error"):
        state = load_daemon_config(tmp_path / "demo.yaml").state

    assert state.accept_unwiped_memory == bool(unwiped)
