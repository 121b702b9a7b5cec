"""The keeper's rules and folder, in the test's process: expiry, limits and damage."""

import errno
import shutil
import sqlite3

import pytest

from panstream.core.keeper.registration import Answer, Refusal
from panstream.errors import PanstreamError
from panstream.keeper import keeper as rules
from panstream.keeper.folder import VERSION, Folder
from panstream.keeper.keeper import KEY_PATIENCE_MS, RECORD_PATIENCE_MS, RequestError
from panstream.state import disk
from tests.support.core import DAY, MARCH
from tests.support.keeper import LocalKeeper, SmallWindow

RIGHT = Answer(((SmallWindow.USERS, 0),))


class SettableClock:
    def __init__(self):
        self.elapsed_ms = self.error_ms = 0

    def now_ms(self):
        return MARCH + self.elapsed_ms + self.error_ms

    def monotonic(self):
        return self.elapsed_ms / 1000


@pytest.fixture
def clock():
    return SettableClock()


@pytest.fixture
def local(tmp_path, clock):
    local = LocalKeeper(tmp_path / "keeper", clock=clock)
    yield local
    local.folder.close()


def register(local, **options):
    """A window's name, and a request for its reading."""
    window = SmallWindow(**options)
    return window.name, window.request(local.keeper.register(window.terms))


def key_files(local):
    return [path.stem for path in (local.path / "keys").iterdir()]


@pytest.mark.parametrize(("due_days", "contact_days"), [(0, 30), (30, 0)])
def test_a_key_expires_only_long_after_both_its_due_time_and_the_last_contact(
    local, clock, due_days, contact_days
):
    name, request = register(local, due_ms=MARCH + due_days * DAY)
    clock.elapsed_ms = contact_days * DAY
    assert local.keeper.contact([name]) == []

    clock.elapsed_ms = 30 * DAY + KEY_PATIENCE_MS
    assert (local.keeper.tidy(), key_files(local)) == (0, [name])
    clock.elapsed_ms += 1
    assert (local.keeper.tidy(), key_files(local), local.keeper.keys) == (1, [], 0)
    assert local.keeper.contact([name]) == [name]
    assert local.keeper.read(name, 1, request) == Answer(refusal=Refusal.ERASED)


@pytest.mark.parametrize("cause", ["a jump of the clock", "a long absence"])
def test_daemons_get_a_day_to_make_contact_after(local, clock, cause):
    (wanted, _), _ = register(local), register(local)
    clock.elapsed_ms = 2 * DAY
    if cause == "a jump of the clock":
        clock.error_ms = 1000 * DAY
    else:
        clock.elapsed_ms += 1000 * DAY
        local.restart()
    assert local.keeper.tidy() == 0
    clock.elapsed_ms += DAY - 1
    assert local.keeper.tidy() == 0

    local.keeper.contact([wanted])
    clock.elapsed_ms += 1
    assert (local.keeper.tidy(), key_files(local)) == (1, [wanted])


def test_an_answer_outlives_its_key_and_a_restart_until_it_is_forgotten(local, clock):
    name, request = register(local)
    assert local.keeper.read(name, 1, request.copy()) == RIGHT
    local.restart()
    clock.elapsed_ms = RECORD_PATIENCE_MS
    local.keeper.tidy()
    assert (local.keeper.read(name, 1, request.copy()), key_files(local)) == (RIGHT, [])

    clock.elapsed_ms += 1
    local.keeper.tidy()
    assert local.keeper.read(name, 1, request) == Answer(refusal=Refusal.UNKNOWN)


def test_at_the_limit_on_keys_known_terms_still_get_theirs(local, monkeypatch):
    monkeypatch.setattr(rules, "MOST_KEYS", 1)
    window = SmallWindow()
    key = local.keeper.register(window.terms)
    with pytest.raises(RequestError, match="already holds its limit of 1 keys"):
        register(local)

    assert local.keeper.register(window.terms) == key
    assert local.keeper.read(window.name, 1, window.request(key)) == RIGHT
    assert local.keeper.read(register(local)[0], 1, window.request(key)).refusal


@pytest.mark.parametrize("content", [b"", b"short", bytes(range(64))])
def test_a_damaged_key_gives_a_refusal(local, content):
    name, request = register(local)
    (local.path / "keys" / f"{name}.key").write_bytes(content)

    assert local.keeper.read(name, 1, request) == Answer(refusal=Refusal.UNREADABLE)


def test_a_folder_that_is_read_only_for_a_while_refuses_nothing(local, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    name, request = register(local)
    with monkeypatch.context() as patch:
        patch.setattr(disk.Path, "touch", refuse)
        for job in (lambda: local.keeper.read(name, 1, request.copy()), lambda: register(local)):
            with pytest.raises(OSError, match="Read-only"):
                job()

    assert local.keeper.read(name, 1, request) == RIGHT


def test_no_answer_is_given_while_its_key_cannot_be_erased(local, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EIO, "Input/output error")

    name, request = register(local)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "write_all", refuse)
        for _ in range(2):
            with pytest.raises(OSError, match="Input/output"):
                local.keeper.read(name, 1, request.copy())

    assert (local.keeper.read(name, 1, request), key_files(local)) == (RIGHT, [])


@pytest.mark.parametrize("part", ["keys", "registrations.sqlite"])
def test_a_missing_part_of_the_folder_is_noticed(local, part):
    shutil.move(local.path / part, local.path.parent)

    with pytest.raises(FileNotFoundError):
        local.keeper.tidy()


def test_a_folder_of_a_later_version_is_refused_and_keeps_its_keys(local):
    name, _ = register(local)
    local.folder.close()
    database = sqlite3.connect(local.path / "registrations.sqlite")
    database.execute(f"PRAGMA user_version = {VERSION + 1}")
    database.close()

    with pytest.raises(PanstreamError, match="from a newer panstream"):
        Folder(local.path)
    assert key_files(local) == [name]
