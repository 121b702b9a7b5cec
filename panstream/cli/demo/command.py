"""Produces the demo's traffic, runs the daemon over it, and prints the report."""

import contextlib
import json
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from panstream.cli.demo.broker import EmbeddedBroker
from panstream.cli.demo.keeper import running_keeper
from panstream.cli.demo.report import EPSILON, REPORT, Results, Truth, compare
from panstream.cli.demo.traffic import AppTraffic, TrafficShape, record
from panstream.cli.replay import say
from panstream.clock import UNIT_MS, now_ms, to_text
from panstream.config.loading.loader import load_config
from panstream.errors import PanstreamError
from panstream.release import Release
from panstream.report.terminal import print_line
from panstream.state.allocator import unwiped_after_restart
from panstream.state.hygiene import ACCEPTING_KEY

_TOPIC = "events"
_SHAPE = TrafficShape(weekly_users=50_000, weeks=3, onboarding=0.4, buying=0.3, reminded=0.5)
_PATIENCE_SECONDS = 120
_A_MONDAY_MS = 4 * UNIT_MS["d"]
_LIVE = {"name": "live", "window": "10s", "expected_users": 15_000, "max_count": 4, "grace": "0s"}


def run_demo(*, keep: bool, as_json: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    end_ms = now_ms() - (now_ms() - _A_MONDAY_MS) % UNIT_MS["w"]
    traffic = AppTraffic.made(end_ms - _SHAPE.weeks * UNIT_MS["w"], _SHAPE, np.random.default_rng())
    with EmbeddedBroker() as broker, tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "demo.yaml"
        both = _run_both(config, broker, traffic, to_text(end_ms))
        truth = Truth(traffic, load_config(config))
        noisy, masked = ([(item, truth.of(item)) for item in releases] for releases in both)
        _print_report(noisy, masked, as_json=as_json)
        if keep:
            say(
                "\nLive traffic follows, with a release every ten seconds. So many releases need "
                "an epsilon of their own, and the budget is lifted for them. Ctrl-C stops it."
            )
            live = {"queries": [_LIVE | {"epsilon": 2}]}
            with (
                contextlib.suppress(KeyboardInterrupt),
                _daemon(config, broker, live, log_level="info") as daemon,
            ):
                _stay_up(broker, daemon, as_json=as_json)


def _run_both(
    config: Path, broker: EmbeddedBroker, traffic: AppTraffic, end: str
) -> tuple[list[Release], list[Release]]:
    """The last week's releases from two daemons side by side, of which the second has a keeper."""
    unwiped = unwiped_after_restart()
    with running_keeper(config.parent, accepts_unwiped=bool(unwiped)) as keeper:
        say(f"Producing three weeks of an app's events ({traffic.users.size:,}) to a broker.")
        broker.produce(_TOPIC, traffic.records())
        say(f"Running a daemon with a keeper and one without, each at epsilon {EPSILON} a year.")
        if unwiped:
            say(
                f"Freed memory cannot be wiped here, because {unwiped.cause}. These users are "
                f"made up, so the demo sets {ACCEPTING_KEY}."
            )
        sections = REPORT | {"keeper": keeper.section()}
        with (
            _daemon(config.with_stem("masked"), broker, sections, log_level="error") as masked,
            _daemon(config, broker, REPORT, log_level="error") as noisy,
        ):
            return _await_week(noisy, end), _await_week(masked, end)


@contextlib.contextmanager
def _daemon(
    path: Path, broker: EmbeddedBroker, sections: dict[str, Any], log_level: str
) -> Iterator["subprocess.Popen[str]"]:
    kafka = {"bootstrap_servers": broker.address, "topics": [_TOPIC], "group_id": path.stem}
    accepting = {"accept_unwiped_memory": True} if unwiped_after_restart() else {}
    config = {
        "kafka": kafka | {"idle_after": "1s"},
        "events": {"user": "user_id", "time": "timestamp"},
        **sections,
        "state": {"dir": f"{path.stem}-state"} | accepting,
        "http": {"listen": "127.0.0.1:0"},
    }
    path.write_text(json.dumps(config, indent=2))
    command = [sys.executable, "-m", "panstream", "run", str(path), "--log-level", log_level]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            yield daemon
        finally:
            daemon.terminate()


def _await_week(daemon: "subprocess.Popen[str]", end: str) -> list[Release]:
    # Traffic has stopped, so it is the clock that closes the last week.
    assert daemon.stdout
    releases = []
    watchdog = threading.Timer(_PATIENCE_SECONDS, daemon.kill)
    watchdog.start()
    try:
        for release in map(Release.from_json, daemon.stdout):
            releases += [release] * (release.window.end == end)
            if len({item.query for item in releases}) > len(REPORT["queries"]):
                return releases
    finally:
        watchdog.cancel()
    raise PanstreamError("the daemon stopped before its final releases")


def _print_report(noisy: Results, masked: Results, *, as_json: bool) -> None:
    if as_json:
        for results, has_keeper in ((noisy, False), (masked, True)):
            for release, truth in results:
                more = {"truth": truth, "keeper": has_keeper}
                print(json.dumps(json.loads(release.to_json()) | more))
    else:
        Console().print(compare(noisy, masked))
    sys.stdout.flush()


def _stay_up(broker: EmbeddedBroker, daemon: "subprocess.Popen[str]", *, as_json: bool) -> None:
    def relay(lines: Iterable[str]) -> None:
        for line in lines:
            print_line(line.rstrip(), as_json=as_json)

    threading.Thread(target=relay, args=[daemon.stdout], daemon=True).start()
    while daemon.poll() is None:
        users = random.choices(range(20_000), k=300)
        broker.produce(_TOPIC, ((user, record(user, now_ms(), "visit")) for user in users))
        time.sleep(0.1)
    raise PanstreamError("the daemon has stopped")
