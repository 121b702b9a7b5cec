import itertools
import json
import os
import shutil
import stat

import pytest

from panstream.errors import PanstreamError
from panstream.state import disk, sealing
from tests.support.core import DAY, MARCH, exact, users_in
from tests.support.saved import Life

NOISY = {"name": "q", "window": "1d", "grace": "0s", "epsilon": 1, "expected_users": 5000}


def cells(life):
    return [array.tobytes() for w in life.stream.engine.windows for array in w.arrays]


def test_a_checkpoint_restores_the_cells_and_shows_none_of_them(tmp_path):
    life = Life(tmp_path, [NOISY, NOISY | {"name": "wide", "epsilon": 9}])
    life.feed(range(100), MARCH)
    life.commit()

    assert cells(Life(tmp_path, [NOISY])) == cells(life)
    on_disk = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(array[:600] in on_disk for array in cells(life))
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def test_the_size_of_a_checkpoint_does_not_depend_on_who_came(tmp_path):
    life, sizes = Life(tmp_path, [NOISY]), set()
    life.feed([1] * 1000, MARCH)
    for users in ([1] * 1000, range(1000)):
        life.feed(users, MARCH)
        life.commit()
        sizes |= {path.stat().st_size for path in tmp_path.glob("checkpoint.[01]")}

    assert len(sizes) == 1


def test_the_key_is_overwritten_in_place_and_opens_no_earlier_checkpoint(tmp_path):
    life = Life(tmp_path / "state", [NOISY], key_dir=tmp_path / "keys")
    life.feed([1], MARCH)
    life.commit()
    old = shutil.copy(tmp_path / "state/checkpoint.1", tmp_path / "old")
    inode = life.store.key_path.stat().st_ino
    assert sealing.unseal(old, sealing.Key.read(life.store.key_path)).size

    life.commit()

    assert sorted(os.listdir(tmp_path / "state")) == ["checkpoint.0", "ledger.json"]  # noqa: PTH208
    assert life.store.key_path.stat().st_ino == inode
    with pytest.raises(sealing.DamagedError):
        sealing.unseal(old, sealing.Key.read(life.store.key_path))


@pytest.mark.parametrize("commits_before", [0, 1])
@pytest.mark.parametrize("retried", [False, True])
def test_a_failure_at_each_step_of_a_commit_leaves_the_old_state_or_the_new(
    tmp_path, monkeypatch, commits_before, retried
):
    """`retried` makes the next attempt fail too, at its first write."""
    outcomes = set()
    for failing_step in itertools.count():
        folder, steps = tmp_path / str(failing_step), itertools.count()
        life = Life(folder, [exact()])
        for _ in range(commits_before):
            life.feed(range(10), MARCH)
            life.commit()
        life.feed(range(10, 30), MARCH)

        def fallible(real, steps=steps, failing_step=failing_step):
            def step(*arguments):
                if next(steps) == failing_step:
                    raise OSError("planted")
                return real(*arguments)

            return step

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fallible(os.fsync))
            patch.setattr(disk, "write_all", fallible(disk.write_all))
            try:
                life.commit()
                break
            except OSError:
                if retried:
                    patch.setattr(disk, "write_all", fallible(None, itertools.count(), 0))
                    with pytest.raises(OSError, match="planted"):
                        life.commit()

        after = Life(folder, [exact()], life.kafka)
        assert sum(map(users_in, after.finalize())) == after.offset
        outcomes.add(after.offset)

    assert outcomes == {10 * commits_before, 10 * commits_before + 20}


def test_the_ledger_is_readable_without_the_key(tmp_path):
    life = Life(tmp_path, [NOISY])
    life.feed([1, 1], [MARCH, MARCH + DAY])
    life.commit()

    ledger = json.loads((tmp_path / "ledger.json").read_text())["ledger"]

    assert ledger["queries"]["q"]["released_through_ms"] == MARCH + DAY


def test_only_one_process_holds_the_folder(tmp_path):
    first, second = Life(tmp_path, [NOISY]).store, Life(tmp_path, [NOISY]).store

    assert first.try_lock()
    assert not second.try_lock()
    first.unlock()
    assert second.try_lock()
    second.unlock()


def test_state_from_a_newer_version_is_refused_even_with_start_fresh(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sealing, "VERSION", 99)
        Life(tmp_path, [NOISY]).commit()

    with pytest.raises(PanstreamError, match="format version 99, from a newer panstream"):
        Life(tmp_path, [NOISY], on_missing="start_fresh")
