"""The keeper's folder: a file for each private key, and a database of all that outlives a key.

A key has a file to itself so that erasing it overwrites its one copy. Nothing in the database is
secret. docs/internals/keeper.md gives the layout.
"""

import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from panstream.core.keeper.seals import KEY_BYTES
from panstream.errors import PanstreamError
from panstream.state import disk
from panstream.state.disk import Lock
from panstream.state.sealing import require_version

VERSION = 1
_MOST_DATABASE_BYTES, _PAGE_BYTES = 4 << 30, 4096

_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS registrations (
    name TEXT PRIMARY KEY,
    public_key BLOB NOT NULL,
    due_ms INTEGER NOT NULL,
    contact_ms INTEGER NOT NULL,
    erased_ms INTEGER,
    terms BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS by_erasure ON registrations (erased_ms);
CREATE TABLE IF NOT EXISTS answers (
    name TEXT NOT NULL REFERENCES registrations ON DELETE CASCADE,
    number INTEGER NOT NULL,
    digest BLOB NOT NULL,
    answer BLOB NOT NULL,
    PRIMARY KEY (name, number)
);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Record(NamedTuple):
    terms: bytes
    public_key: bytes
    has_key: bool


class StoredAnswer(NamedTuple):
    digest: bytes
    answer: bytes


class Folder:
    """One process's hold on the folder. Every write is on the disk when its method returns.

    Methods raise OSError or sqlite3.Error, and only one thread may be in them at a time.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._keys, self._lock = path, path / "keys", Lock(path)
        disk.make_private_folder(path)
        if not self._lock.try_acquire():
            raise PanstreamError(f"another keeper is using {path}")
        disk.make_private_folder(self._keys)
        database = self._database_path = path / "registrations.sqlite"
        database.touch(0o600)
        self._database = sqlite3.connect(database, check_same_thread=False)
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        require_version(version, database, VERSION)
        self._database.executescript(
            "PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;"
            f"PRAGMA max_page_count = {_MOST_DATABASE_BYTES // _PAGE_BYTES};{_SCHEMA}"
        )
        disk.sync(path)
        # How many registrations have a key. Any thread may read this.
        self.keys = len(self._live())

    def close(self) -> None:
        self._database.close()
        self._lock.release()

    def check(self) -> None:
        """Raises unless the folder is whole, and is still this process's own."""
        self._lock.fence.check()
        for path in (self._keys, self._database_path):
            path.stat()

    def try_writing(self) -> None:
        """Raises if the database takes no write, as on a full disk, where empty files still fit."""
        self._database.execute(f"PRAGMA user_version = {VERSION}")

    def record(self, name: str) -> Record | None:
        query = "SELECT terms, public_key, erased_ms IS NULL FROM registrations WHERE name = ?"
        row = self._database.execute(query, [name]).fetchone()
        return Record(*row) if row else None

    def add(self, name: str, record: Record, key: bytearray, due_ms: int, now_ms: int) -> None:
        self.check()
        with disk.durable(self._key_path(name), truncate=False) as file:
            disk.write_all(file, key)
        with self._database:
            row = name, record.public_key, due_ms, now_ms, record.terms
            self._database.execute("INSERT INTO registrations VALUES (?, ?, ?, ?, NULL, ?)", row)
        self.keys += 1

    def private_key(self, name: str) -> bytearray | None:
        """The key, which the caller wipes, or None if its file is gone."""
        key = bytearray(KEY_BYTES)
        try:
            with self._key_path(name).open("rb", buffering=0) as file:
                file.readinto(key)
        except FileNotFoundError:
            return None
        return key

    def answer(self, name: str, number: int) -> StoredAnswer | None:
        query = "SELECT digest, answer FROM answers WHERE name = ? AND number = ?"
        row = self._database.execute(query, [name, number]).fetchone()
        return StoredAnswer(*row) if row else None

    def store(self, name: str, number: int, stored: StoredAnswer, erased_ms: int | None) -> None:
        """Stores an answer. With a time, it was the last, and the key is erased."""
        self.check()
        with self._database:
            self._database.execute(
                "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", [name, number, *stored]
            )
            update = "UPDATE registrations SET erased_ms = ? WHERE name = ? AND erased_ms IS NULL"
            changed = self._database.execute(update, [erased_ms, name]).rowcount
        if erased_ms is not None:
            self.keys -= changed
            self.erase_key(name)

    def note_contact(self, names: Iterable[str], now_ms: int, stale_ms: int) -> list[str]:
        """Notes the time where the last one is before `stale_ms`. Returns the names with no key."""
        known, unknown = self._live(), []
        with self._database:
            for name in names:
                if name not in known or not self._key_path(name).exists():
                    unknown.append(name)
                elif known[name] < stale_ms:
                    update = "UPDATE registrations SET contact_ms = ? WHERE name = ?"
                    self._database.execute(update, [now_ms, name])
        return unknown

    def expire(self, before_ms: int, now_ms: int) -> int:
        """Erases the keys whose last reading and last contact were both before this time."""
        with self._database:
            expired = self._database.execute(
                "UPDATE registrations SET erased_ms = ? "
                "WHERE erased_ms IS NULL AND max(due_ms, contact_ms) < ?",
                [now_ms, before_ms],
            )
        self.keys -= expired.rowcount
        self.erase_unused_keys()
        return expired.rowcount

    def forget(self, before_ms: int) -> None:
        """Drops the registrations whose keys were erased before this time, with their answers."""
        with self._database:
            self._database.execute("DELETE FROM registrations WHERE erased_ms < ?", [before_ms])

    def erase_unused_keys(self) -> None:
        """Finishes what a crash or a failed write left: keys that no live registration has."""
        for name in {path.stem for path in self._keys.glob("*.key")} - self._live().keys():
            self.erase_key(name)

    def erase_key(self, name: str) -> None:
        if (path := self._key_path(name)).exists():
            with disk.durable(path, truncate=False) as file:
                disk.write_all(file, bytes(os.fstat(file.fileno()).st_size))
            path.unlink()

    def _live(self) -> dict[str, int]:
        query = "SELECT name, contact_ms FROM registrations WHERE erased_ms IS NULL"
        return dict(self._database.execute(query))

    def _key_path(self, name: str) -> Path:
        return self._keys / f"{name}.key"
