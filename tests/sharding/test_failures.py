"""Workers come, go, die and freeze on Apache Kafka: each event once, one content for each id."""

import json
import shutil
import signal
import threading
import time
from collections import defaultdict

import pytest

from tests.support.core import DAY, HOUR, MARCH
from tests.support.crashes.crashing_shards import STEPS, crashing
from tests.support.daemon import block_checkpoints
from tests.support.exactly import events
from tests.support.servers.topics import Topic
from tests.support.shards import (
    counting,
    events_by_window,
    held,
    home,
    produce_by_user,
    sharded_config,
    users_in,
)
from tests.support.system import wait_for

USERS = range(240)


def finals_of(daemons):
    """By window. No id may have two contents, and no slot two ids."""
    contents, ids, finals = defaultdict(set), defaultdict(set), {}
    for release in (release for daemon in daemons for release in daemon.releases):
        contents[release["id"]].add(json.dumps(release))
        ids[release["window"]["start"], release["sequence"]].add(release["id"])
        if release["final"]:
            finals[release["window"]["start"]] = release
    assert {len(found) for found in [*contents.values(), *ids.values()]} == {1}
    return [finals[start] for start in sorted(finals)]


def await_split(daemons, shards):
    def even():
        found = [held(daemon) for daemon in daemons]
        return {len(own) for own in found} == {shards // len(daemons)} and (
            len(set().union(*found)) == shards
        )

    wait_for(even, lambda: "an even split:\n" + "\n".join(daemon.log for daemon in daemons))


def merger_of(daemons):
    return wait_for(
        lambda: next((daemon for daemon in daemons if daemon.metric("panstream_owner")), None),
        "a merger",
    )


def test_three_workers_on_twelve_partitions(apache, tmp_path, start):
    topic, stop, sent = Topic(apache, 12), threading.Event(), defaultdict(int)
    query = counting(publish_every="12h")
    config = sharded_config(tmp_path, topic, [query], state={"checkpoint_every": "2s"})

    def produce():
        time_ms = MARCH - 1000 * DAY
        while not stop.wait(0.4):
            produce_by_user(topic, events(USERS, time_ms))
            sent[time_ms // DAY * DAY] += len(USERS)
            time_ms += 3 * HOUR

    def join():
        everyone.append(start(config))
        alive.append(everyone[-1])
        await_split(alive, 12)

    def pick(*, merging):
        merger = merger_of(alive)
        chosen = merger if merging else next(other for other in alive if other is not merger)
        alive.remove(chosen)
        return chosen

    def await_release():
        before = sum(len(daemon.releases) for daemon in everyone)
        wait_for(lambda: sum(len(daemon.releases) for daemon in everyone) > before, "a release")

    everyone, alive, producer = [], [], threading.Thread(target=produce)
    producer.start()
    try:
        for _ in range(3):
            join()
        for merging in (False, True):
            await_release()
            pick(merging=merging).stop()
            join()
            await_release()
            pick(merging=merging).kill()
            join()
            await_release()
            frozen = pick(merging=merging)
            frozen.process.send_signal(signal.SIGSTOP)
            wait_for(
                lambda: any("another process holds" in d.get("/-/ready")[1] for d in alive),
                "the group to give up on the frozen worker",
            )
            frozen.process.send_signal(signal.SIGCONT)
            alive.append(frozen)
            await_split(alive, 12)
        await_release()
    finally:
        stop.set()
        producer.join()
    for daemon in alive:
        daemon.stop()
    everyone.append(start(config, "--finalize"))
    assert everyone[-1].exit_status() == 0, everyone[-1].log

    assert events_by_window(topic) == sent
    finals = finals_of(everyone)
    assert [release["flags"] for release in finals] == [[]] * len(sent)
    for release, count in zip(finals, sent.values(), strict=True):
        visits = release["incidence"][count // len(USERS) - 1]
        assert visits["value"] == pytest.approx(len(USERS), abs=8)
    assert sum(bool(daemon.releases) for daemon in everyone) >= 3


@pytest.mark.parametrize("step", STEPS)
def test_a_crash_at_each_step_of_a_release(apache, tmp_path, start, step):
    topic = Topic(apache, 3)
    config = sharded_config(tmp_path, topic, [counting()])
    produce_by_user(topic, events(USERS) + events(USERS, MARCH + DAY))

    crashed = start(config, command=crashing(step))
    assert crashed.exit_status() == -signal.SIGKILL, crashed.log
    last = start(config, "--finalize")
    assert last.exit_status() == 0, last.log

    assert events_by_window(topic) == {MARCH: 240, MARCH + DAY: 240}
    finals = finals_of([crashed, last])
    assert [users_in(release) for release in finals] == pytest.approx([240, 240], abs=5)
    assert [release["flags"] for release in finals] == [[], []]
    assert len(crashed.releases) == (step == "after the sink")


def test_a_shard_that_never_reports_gives_one_partial_release(apache, tmp_path, start):
    topic = Topic(apache, 4)
    config = sharded_config(tmp_path, topic, [counting()], kafka={"shard_timeout": "15s"})
    merger = start(config)
    merger.wait_log("merging")
    frozen = start(config)
    await_split([merger, frozen], 4)
    kept = held(merger)
    frozen.process.send_signal(signal.SIGSTOP)
    frozen_at = time.monotonic()
    produce_by_user(topic, events(USERS) + events(USERS, MARCH + DAY))

    (release,) = merger.wait_releases(1)
    assert time.monotonic() - frozen_at > 10
    assert release["flags"] == ["partial"]
    seen = sum(str(home(user, 4)) in kept for user in USERS)
    assert users_in(release) == pytest.approx(seen, abs=5)

    frozen.process.send_signal(signal.SIGCONT)
    merger.wait_log("report again")
    produce_by_user(topic, events(USERS, MARCH + 2 * DAY))
    _, whole = merger.wait_releases(2)
    assert (whole["window"]["start"], whole["flags"]) == ("2026-03-02T00:00:00Z", [])
    assert users_in(whole) == pytest.approx(240, abs=5)
    frozen.stop()
    merger.stop()
    assert len(merger.releases + frozen.releases) == 2


def test_partitions_added_mid_window_put_no_user_in_two_shards(apache, tmp_path, start, finalize):
    topic = Topic(apache, 4)
    config = sharded_config(tmp_path, topic, [counting()], kafka={"start_from": "latest"})
    workers = [start(config), start(config)]
    await_split(workers, 4)
    produce_by_user(topic, events(USERS))
    wait_for(lambda: sum(w.metric("panstream_records_total") for w in workers) == 240, "records")

    topic.grow(6)
    produce_by_user(topic, events(USERS, MARCH + HOUR))
    await_split(workers, 6)
    produce_by_user(topic, events(USERS, MARCH + DAY))
    wait_for(lambda: any(worker.releases for worker in workers), "a release")
    for worker in workers:
        worker.stop()
    *_, second = finalize(config)

    stayed = sum(home(user, 4) == home(user, 6) for user in USERS)
    assert events_by_window(topic) == {MARCH: 240 + stayed, MARCH + DAY: 240}
    (first,) = finals_of(workers)
    assert [users_in(first), users_in(second)] == pytest.approx([240, 240], abs=5)
    assert first["flags"] == ["partial"]


def test_a_merger_that_lost_its_state_releases_no_window_again(apache, tmp_path, start, finalize):
    topic = Topic(apache, 2)
    config = sharded_config(tmp_path, topic, [counting()])
    produce_by_user(topic, events(USERS) + events(USERS, MARCH + DAY))
    daemon = start(config)
    daemon.wait_releases(1)
    daemon.stop()
    shutil.rmtree(tmp_path / "state/shards/merger")

    (release,) = finalize(config)

    assert (release["window"]["start"], release["flags"]) == ("2026-03-02T00:00:00Z", [])


def test_a_deleted_state_folder_is_refused_and_then_spends_nothing_twice(
    apache, tmp_path, start, finalize
):
    topic = Topic(apache, 2)
    config = sharded_config(tmp_path, topic, [counting()])
    produce_by_user(topic, events(USERS) + events(USERS, MARCH + DAY))
    daemon = start(config)
    daemon.wait_releases(1)
    daemon.stop()
    shutil.rmtree(tmp_path / "state")
    topic.grow(3)

    refused = start(config)
    assert refused.exit_status() == 1
    assert "state.on_missing: start_fresh" in refused.log
    produce_by_user(topic, [event for n in range(3) for event in events(USERS, MARCH + n * DAY)])
    config = sharded_config(tmp_path, topic, [counting()], state={"on_missing": "start_fresh"})

    assert [release["flags"] for release in finalize(config)] == [[]]
    assert events_by_window(topic) == {MARCH: 240, MARCH + 2 * DAY: 240}


def test_while_a_shard_cannot_checkpoint_nothing_leaves_the_worker(apache, tmp_path, start):
    topic = Topic(apache, 2)
    daemon = start(sharded_config(tmp_path, topic, [counting()]))
    daemon.wait_ready()
    obstacle = block_checkpoints(tmp_path / "state/shards/1")
    produce_by_user(topic, events(USERS) + events(USERS, MARCH + DAY))

    daemon.wait(lambda: daemon.metric("panstream_checkpoint_failures_total") >= 3, "failures")
    assert "cannot write a checkpoint" in daemon.get("/-/ready")[1]
    assert events_by_window(topic) == {}
    obstacle.rmdir()

    assert users_in(daemon.wait_releases(1)[0]) == pytest.approx(240, abs=5)
    daemon.wait_ready()
