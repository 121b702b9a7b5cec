"""The plans that all shards obey, in the shared state folder. Nothing in them is private.

The index is replaced whole, under a lock, so the first plan written for a stretch is the only one.
"""

import bisect
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from panstream.clock import DAWN_MS
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.spending import Spending
from panstream.core.ledger import Ledger
from panstream.core.plan import Plan
from panstream.errors import PanstreamError
from panstream.planning.budget.arcs import Hold
from panstream.sharding.windows.plans import Entry, QueryPlans, Shared, calendars_of
from panstream.state.fence import Fence, FencedError
from panstream.state.lock import Lock
from panstream.state.sealing import DamagedError, require_version
from panstream.state.snapshot import PlansMark
from panstream.windows.sizing import Sizes

VERSION = 2
_PATIENCE_SECONDS = 5.0


class PlansUnavailableError(Exception):
    """A later attempt may get past it."""


class Index(msgspec.Struct, frozen=True, kw_only=True):
    version: int
    id: str
    generation: int
    # The ids of lost plans that these took over from.
    replaces: frozenset[str]
    # How many partitions there were at the first start.
    first_shards: int
    pages: dict[str, QueryPlans]
    # An id changes shard when partitions are added, so all shards spend from this one.
    ledger: Ledger | None = None
    holds: tuple[Hold, ...] = ()

    @property
    def shared_ledger(self) -> Ledger:
        """Version 1 recorded nothing of the time that its plans had reached."""
        times = [item.start_ms for page in self.pages.values() for item in page.entries]
        times += [page.barred_until_ms - 1 for page in self.pages.values()]
        return self.ledger or Ledger(unknown_until_ms=max([DAWN_MS, *times]))


class _Versioned(msgspec.Struct):
    version: int


class _Filed(msgspec.Struct):
    version: int
    plan: Plan


class PlanBook:
    """Every method blocks. `begin` or `follow` comes before any use of the plans."""

    def __init__(
        self, folder: Path, erased_through_ms: Callable[[int], int] = lambda _: DAWN_MS
    ) -> None:
        """`erased_through_ms` says, of a shard, that it has no table that closes by that time."""
        self.folder = folder
        self._erased_through_ms = erased_through_ms
        self._path = folder / "index.json"
        self._seen: Index | None = None
        self._last_read: dict[int, Plan] = {}
        # The fence is that of the thread whose turn it is.
        self._turn, self._fence = threading.Lock(), Fence(folder)

    def load(self) -> Index | None:
        try:
            text = self._path.read_bytes()
            require_version(msgspec.json.decode(text, type=_Versioned).version, self._path, VERSION)
            return msgspec.json.decode(text, type=Index)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            raise DamagedError(f"the index of plans {self._path} is damaged") from None

    def follow(self, index: Index) -> None:
        self._seen = index

    def begin(
        self,
        shards: int,
        pages: dict[str, QueryPlans],
        replaces: frozenset[str],
        ledger: Ledger,
        holds: tuple[Hold, ...] = (),
    ) -> None:
        """The caller holds the lock."""
        name = os.urandom(16).hex()
        self._save(
            Index(
                version=VERSION,
                id=name,
                generation=0,
                replaces=replaces,
                first_shards=shards,
                pages=pages,
                ledger=ledger,
                holds=holds,
            )
        )

    def index(self) -> Index:
        """As it is now. Going on with other or older plans could put a user in two shards."""
        assert self._seen
        seen, index = self._seen, None
        with self._unavailable_on_error(), contextlib.suppress(DamagedError):
            index = self.load()
        if index is None or index.id != seen.id or index.generation < seen.generation:
            raise PanstreamError(f"{self._path} was removed, damaged or replaced while in use")
        self._seen = index
        return index

    def mark(self, queries: Iterable[QueryConfig]) -> PlansMark:
        index = self.index()
        return PlansMark(index.id, index.generation, calendars_of(queries))

    def page(self, query: str) -> QueryPlans:
        return self.index().pages.get(query, QueryPlans())

    def read(self, entry: Entry) -> Plan | None:
        if entry.salt not in self._last_read:
            path = self._plan_path(entry)
            try:
                with self._unavailable_on_error(), contextlib.suppress(FileNotFoundError):
                    text = path.read_bytes()
                    version = msgspec.json.decode(text, type=_Versioned).version
                    require_version(version, path, VERSION)
                    self._last_read = {entry.salt: msgspec.json.decode(text, type=_Filed).plan}
            except msgspec.DecodeError:
                raise PanstreamError(f"the plan {path} is damaged") from None
        plan = self._last_read.get(entry.salt)
        if plan is None and any(entry in page.entries for page in self.index().pages.values()):
            raise PanstreamError(f"the plan {self._plan_path(entry)} is missing")
        return plan

    def spending(self) -> Spending:
        return self.index().shared_ledger.spending

    def elsewhere(self, shards: int) -> tuple[Hold, ...]:
        holds = self.index().holds
        last = max((at for at, hold in enumerate(holds) if hold.shards == shards), default=0)
        with self._unavailable_on_error():
            return self._unerased(tuple(hold for hold in holds[:last] if hold.shards != shards))

    def write(self, query: str, stretch: Span, make: Callable[[Shared], Plan]) -> None:
        with self.locked():
            index = self.index()
            page, ledger = index.pages.get(query, QueryPlans()), index.shared_ledger
            if not page.has_room(stretch):
                return
            holds = self._unerased(index.holds)
            sizes = {name: item.sizes for name, item in index.pages.items() if item.sizes}
            plan = make(Shared(ledger, holds, sizes))
            ledger.reserve(plan)
            holds += (Hold.of(plan),) * plan.draws
            entry = Entry.of(plan)
            self._fence.replace(self._plan_path(entry), msgspec.json.encode(_Filed(VERSION, plan)))
            entries = list(page.entries)
            bisect.insort(entries, entry, key=lambda item: item.start_ms)
            page = replace(page, entries=tuple(entries))
            self._save(
                replace(index, pages=index.pages | {query: page}, ledger=ledger, holds=holds)
            )

    def _unerased(self, holds: tuple[Hold, ...]) -> tuple[Hold, ...]:
        shards = max((hold.shards for hold in holds), default=0)
        times = list(map(self._erased_through_ms, range(shards)))
        return tuple(hold for hold in holds if min(times[: hold.shards]) < hold.closes_ms)

    def retire(self, through_ms: Mapping[str, int], sizes: Mapping[str, Sizes]) -> None:
        """These queries have been released so far, and expect so many users from now on."""
        with self.locked():
            index = self.index()
            pages = dict(index.pages)
            for name, until_ms in through_ms.items():
                page = pages.get(name, QueryPlans())
                pages[name] = QueryPlans(
                    entries=tuple(item for item in page.entries if item.start_ms >= until_ms),
                    barred_until_ms=max(page.barred_until_ms, until_ms),
                    merged_through_ms=max(page.merged_through_ms, until_ms),
                    sizes=sizes.get(name, page.sizes),
                )
            if pages == index.pages:
                return
            self._save(replace(index, pages=pages))
            kept = {self._plan_path(item) for page in pages.values() for item in page.entries}
            for path in set(self.folder.glob("plan.*")) - kept:
                self._fence.remove(path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock, deadline = Lock(self.folder), time.monotonic() + _PATIENCE_SECONDS
        with self._turn, self._unavailable_on_error():
            while not lock.try_acquire():
                if time.monotonic() > deadline:
                    raise PlansUnavailableError(f"another process holds {self.folder}")
                time.sleep(0.005)
            try:
                self._fence = lock.fence
                yield
            finally:
                lock.release()

    def _save(self, index: Index) -> None:
        index = replace(
            index, version=VERSION, generation=index.generation + 1, ledger=index.shared_ledger
        )
        self._fence.replace(self._path, msgspec.json.encode(index))
        self._seen = index

    def _plan_path(self, entry: Entry) -> Path:
        return self.folder / f"plan.{entry.salt:016x}.json"

    @contextlib.contextmanager
    def _unavailable_on_error(self) -> Iterator[None]:
        try:
            yield
        except FencedError as error:
            raise PlansUnavailableError(str(error)) from None
        except OSError as error:
            raise PlansUnavailableError(f"cannot use {self.folder}: {error.strerror}") from None
