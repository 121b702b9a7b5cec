"""A lock is revoked, as a network file system may do it, while its holder is stopped."""

import contextlib
import itertools
import os

import pytest

from panstream.config.model import StateConfig
from panstream.core.ledger import Ledger
from panstream.sharding.state import merger_state
from panstream.sharding.state.plan_book import PlanBook, PlansUnavailableError
from panstream.state import disk
from panstream.state.disk import FencedError, Lock
from panstream.state.store import Store
from tests.support.core import MARCH, exact, users_in
from tests.support.saved import Life

CALLS = [(os, "open"), (os, "fsync"), (os, "replace"), (os, "unlink"), (disk, "write_all")]


def owner(folder, key_dir):
    """It locks before it reads, as the daemon does."""
    state = {"dir": folder / "state", "key_dir": key_dir and folder / key_dir}
    store = Store(StateConfig.model_validate(state))
    store.prepare()
    assert store.try_lock()
    life = Life(state["dir"], [exact()], key_dir=state["key_dir"])
    store.store_id, store.generation = life.store.store_id, life.store.generation
    life.store = store
    return life


@pytest.mark.parametrize("key_dir", [None, "keys"])
@pytest.mark.parametrize("successor_commits", [0, 1, 2])
def test_an_owner_that_wakes_at_any_step_of_a_commit_changes_nothing(
    tmp_path, monkeypatch, key_dir, successor_commits
):
    fenced = 0
    for stopped_at in itertools.count():
        folder, steps, found = tmp_path / str(stopped_at), itertools.count(), []
        first = owner(folder, key_dir)
        first.feed(range(10), MARCH)
        first.commit()
        first.feed(range(10, 30), MARCH)

        def files(folder=folder):
            return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

        def take_over(folder=folder, found=found):
            (folder / "state" / "lock").unlink()
            second = owner(folder, key_dir)
            for _ in range(successor_commits):
                second.feed([100 + second.offset], MARCH)
                second.commit()
            second.store.unlock()
            found += [second.offset, files()]

        def stoppable(real, steps=steps, stopped_at=stopped_at):
            def call(*arguments, **options):
                if next(steps) == stopped_at:
                    take_over()
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for module, name in CALLS:
                patch.setattr(module, name, stoppable(getattr(module, name)))
            with contextlib.suppress(FencedError):
                first.commit()
                # It may now publish, so its successor must know of this commit.
                assert not found or found[0] == 30 + successor_commits
        if not found:
            break
        with pytest.raises(FencedError, match="another process has taken"):
            first.commit()
        first.store.unlock()

        assert files() == found[1]
        third = Life(folder / "state", [exact()], key_dir=key_dir and folder / key_dir)
        assert sum(map(users_in, third.finalize())) == third.offset == found[0]
        fenced += 1
    assert fenced > 15


def test_the_key_that_a_new_owner_moves_is_erased_where_it_was(tmp_path):
    life = Life(tmp_path, [exact()])
    life.commit()
    key = life.store.key_path.read_bytes()
    with life.store.key_path.open("rb", buffering=0) as old:
        assert life.store.try_lock()

        assert old.read() == bytes(512)
    assert life.store.key_path.read_bytes() == key


def test_the_merger_is_fenced(tmp_path):
    first, second = Lock(tmp_path), Lock(tmp_path)
    assert first.try_acquire()
    (tmp_path / "lock").unlink()
    assert second.try_acquire()
    merger_state.save(tmp_path, second.fence, merger_state.MergerState(offset=2))

    with pytest.raises(FencedError):
        merger_state.save(tmp_path, first.fence, merger_state.MergerState(offset=1))

    assert merger_state.load(tmp_path).offset == 2


def test_the_plans_are_fenced(tmp_path):
    first, second = PlanBook(tmp_path), PlanBook(tmp_path)

    def begin_after_another():
        with first.locked():
            (tmp_path / "lock").unlink()
            with second.locked():
                second.begin(2, {}, frozenset(), Ledger())
            first.begin(1, {}, frozenset(), Ledger())

    with pytest.raises(PlansUnavailableError, match="another process has taken"):
        begin_after_another()

    assert second.index().first_shards == 2
