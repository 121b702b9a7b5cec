"""Kills a daemon or its keeper at chosen steps, while days of known traffic are read."""

import json
import random
import signal
from collections import defaultdict
from datetime import datetime

from panstream.clock import to_ms
from panstream.config.loading.loader import load_daemon_config
from tests.support.core import DAY, HOUR
from tests.support.crashes.kills import FIRST_DAY, Outcome
from tests.support.crashes.traps import KEEPER_STEPS, SEALER_STEP, Trap
from tests.support.daemon import Daemon, write_config
from tests.support.exactly import events, incidence
from tests.support.keeper import VAST, KeeperProcess, charges, masked, registrations
from tests.support.servers.topics import Topic
from tests.support.shards import produce_by_user
from tests.support.system import wait_for

# Each day so many users come at each of these hours, and so many of them are new.
USERS, NEW_USERS, HOURS = 40, 15, (1, 9, 17)
PARTITIONS = 2
QUERY = masked(
    statistics=["incidence", "growth"],
    interim_statistics=["incidence"],
    publish_every="12h",
    max_count=12,
)
# Users who share a cell can each pass for a retained one.
_SHARED_CELLS = 3


def day_of_events(day):
    users = range(day * NEW_USERS, day * NEW_USERS + USERS)
    return [e for hour in HOURS for e in events(users, FIRST_DAY + day * DAY + hour * HOUR)]


class _Deployment:
    def __init__(self, kafka, folder, keeper, trap, scale):
        self._topic, self._keeper, self._trap = Topic(kafka, PARTITIONS), keeper, trap
        sections = {"budget": VAST, "keeper": keeper.section, "kafka": {"scale": scale}}
        self.config = write_config(folder, self._topic, [QUERY], **sections)
        self.lives, self.days, self._closed = [], 0, set()

    def start_daemon(self, *arguments):
        name, command = f"life-{len(self.lives)}", self._trap.command("daemon")
        self.lives.append(Daemon(self.config, name, *arguments, command=command))
        return self.lives[-1]

    def feed(self):
        produce_by_user(self._topic, day_of_events(self.days))
        self.days += 1

    def kill_at(self, step, spared):
        """Keeps the daemon busy until the trap springs, and then starts the victim again."""
        daemon = self.lives[-1]

        def has_sprung():
            self._closed |= {item["window"]["start"] for item in daemon.releases if item["final"]}
            if self.days < len(self._closed) + 2:
                self.feed()
            return not self._trap.is_armed

        self._trap.arm(step, spared)
        daemon.wait(has_sprung, f"the kill {step}")
        if step in KEEPER_STEPS:
            assert self._keeper.process.wait(60) == -signal.SIGKILL, self._keeper.log
            assert "Traceback" not in self._keeper.log, self._keeper.log
            self._keeper.start()
        elif step != SEALER_STEP:
            assert daemon.exit_status() == -signal.SIGKILL, daemon.log
            self.start_daemon()

    def finalize(self):
        daemon = self.lives[-1]
        daemon.wait_log("partitions, with")
        daemon.stop()
        assert self.start_daemon("--finalize").exit_status() == 0, self.lives[-1].log


def run_keeper_kills(kafka, folder, steps, seed, scale="single"):
    """Each kill lets its step pass up to twice, so that it falls on windows of every kind."""
    chance, trap = random.Random(seed), Trap(folder / "trap")
    with KeeperProcess(folder, command=trap.command("keeper")) as keeper:
        deployment = _Deployment(kafka, folder, keeper, trap, scale)
        try:
            deployment.start_daemon()
            for step in steps:
                deployment.kill_at(step, spared=chance.randrange(3))
            deployment.finalize()
        finally:
            for daemon in deployment.lives:
                daemon.kill()
        wait_for(lambda: not any((keeper.folder / "keys").iterdir()), "the erasure of all keys")
        keeper.stop()

    days, releases = deployment.days, [r for life in deployment.lives for r in life.releases]
    found = release_faults(releases, days)
    found += spending_faults(load_daemon_config(deployment.config), keeper.folder, days)
    resent = len(releases) - len({release["id"] for release in releases})
    return Outcome(days, days * USERS * len(HOURS), resent, found)


def release_faults(releases, days):
    """Every day must have one interim and one final release, each with all its events once."""
    contents, found = defaultdict(set), []
    for release in releases:
        day = (to_ms(datetime.fromisoformat(release["window"]["start"])) - FIRST_DAY) // DAY
        contents[day, release["final"]].add(json.dumps(release))
        if release["flags"] or not _has_each_event_once(release):
            found.append(f"day {day}: {release.get('incidence')} {release['flags']}")
        elif day and release["final"] and not _has_grown_rightly(release):
            found.append(f"day {day}: {release.get('growth')}")
    slots = contents.keys() | {(day, final) for day in range(days) for final in (False, True)}
    return found + [
        f"day {day} has {len(contents[day, final])} {'final' if final else 'interim'} releases"
        for day, final in sorted(slots)
        if len(contents[day, final]) != 1
    ]


def spending_faults(config, keeper_folder, days):
    """Each window must be charged once, and be registered once by each shard."""
    # Each day has a table of its own, and growth has one for each pair of days that includes one.
    windows, shards = 2 * days + 1, PARTITIONS if config.kafka.sharded else 1
    if (found := (charges(config), registrations(keeper_folder))) == (windows, windows * shards):
        return []
    return [f"{windows} windows have {found[0]} charges and {found[1]} registrations"]


def _has_each_event_once(release):
    """Users who share a cell show as one with the events of both, so the total is still exact."""
    visits = len(HOURS) if release["final"] else sum(hour < 12 for hour in HOURS)
    found = incidence(release) if "incidence" in release else {}
    total = sum(k * users for k, users in found.items())
    return total == USERS * visits and not any(k % visits for k in found)


def _has_grown_rightly(release):
    truths = {"gained": NEW_USERS, "lost": NEW_USERS, "retained": USERS - NEW_USERS}
    return "growth" in release and all(
        abs(release["growth"][name]["value"] - truth) <= _SHARED_CELLS
        for name, truth in truths.items()
    )
