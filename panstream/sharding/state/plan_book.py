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
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from panstream.clock import MIN_MS
from panstream.config.model import StateConfig
from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.budget.spending import Spending
from panstream.core.ledger import Ledger, RefusedError
from panstream.core.plan import Plan
from panstream.errors import PanstreamError
from panstream.planning.budget.arcs import HeldArcs
from panstream.sharding.windows.plans import Entry, MakePlan, QueryPlans, calendars_of
from panstream.state.disk import Fence, FencedError, Lock
from panstream.state.sealing import DamagedError, read_json
from panstream.state.snapshot import PlansMark
from panstream.state.store import Store
from panstream.windows.lists.surveyor import Amendment
from panstream.windows.sizing import Sizes

_ROOT = "shards"
VERSION = 2
_PATIENCE_SECONDS = 5.0


class ShardFolders:
    """Where a sharded deployment keeps things. A shard's folder is laid out like a single one."""

    def __init__(self, config: StateConfig) -> None:
        self._config = config
        self.root = config.dir / _ROOT
        self.plans = self.root / "plans"
        self.merger = self.root / "merger"

    def store(self, shard: int) -> Store:
        keys = self._config.key_dir
        folders = {"dir": self.root / str(shard), "key_dir": keys and keys / _ROOT / str(shard)}
        return Store(self._config.model_copy(update=folders))

    def existing(self) -> list[Store]:
        names = [path.name for path in self.root.glob("*")]
        return [self.store(shard) for shard in sorted(map(int, filter(str.isdecimal, names)))]

    def erased_through_ms(self, shard: int) -> int:
        """The time by which no table of the shard closes, according to its last receipt."""
        with contextlib.suppress(DamagedError):
            if (receipt := self.store(shard).load_receipt()) and receipt.shard:
                return receipt.shard.erased_through_ms
        return MIN_MS


class PlansUnavailableError(Exception):
    """The shared plans cannot be used just now, but a later attempt may succeed."""


class Index(msgspec.Struct, frozen=True):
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
    holds: tuple[HeldArcs, ...] = ()
    # For a masked plan, by its salt: each shard's losses of state, after which it registers anew.
    # The plan has been charged again as often as the shard with the most has had one.
    retaken: dict[int, dict[int, set[str]]] | UnsetType = UNSET

    def page(self, query: str) -> QueryPlans:
        return self.pages.get(query, QueryPlans())

    @property
    def shared_ledger(self) -> Ledger:
        """The ledger. Version 1 had none, so the time that its plans had reached is unknown."""
        times = [item.start_ms for page in self.pages.values() for item in page.entries]
        times += [page.barred_until_ms - 1 for page in self.pages.values()]
        return self.ledger or Ledger(unknown_until_ms=max([MIN_MS, *times]))


class _Filed(msgspec.Struct):
    version: int
    plan: Plan


class PlanBook:
    """Reads and writes the shared plans. Every method blocks. `begin` or `follow` comes first."""

    def __init__(
        self, folder: Path, erased_through_ms: Callable[[int], int] = lambda _: MIN_MS
    ) -> None:
        self.folder = folder
        self._erased_through_ms = erased_through_ms
        self._path = folder / "index.json"
        self._seen: Index | None = None
        self._last_read: dict[int, Plan] = {}
        # The fence is that of the thread whose turn it is.
        self._turn, self._fence = threading.Lock(), Fence(folder)

    def load(self) -> Index | None:
        return read_json(self._path, Index, "the index of plans", VERSION)

    def follow(self, index: Index) -> None:
        self._seen = index

    def begin(
        self,
        shards: int,
        pages: dict[str, QueryPlans],
        replaces: frozenset[str],
        ledger: Ledger,
        holds: tuple[HeldArcs, ...] = (),
    ) -> None:
        """Starts a new index. The caller holds the lock."""
        self._save(Index(VERSION, os.urandom(16).hex(), 0, replaces, shards, pages, ledger, holds))

    def index(self) -> Index:
        """The current index. Going on with other or older plans could put a user in two shards."""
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
        return self.index().page(query)

    def read(self, entry: Entry) -> Plan | None:
        if entry.salt not in self._last_read:
            try:
                with self._unavailable_on_error():
                    if filed := read_json(self._plan_path(entry), _Filed, "the plan", VERSION):
                        self._last_read = {entry.salt: filed.plan}
            except DamagedError as error:
                raise PanstreamError(str(error)) from None
        plan = self._last_read.get(entry.salt)
        if plan is None and any(entry in page.entries for page in self.index().pages.values()):
            raise PanstreamError(f"the plan {self._plan_path(entry)} is missing")
        return plan

    def spending(self) -> Spending:
        return self.index().shared_ledger.spending

    def elsewhere(self, shards: int) -> tuple[HeldArcs, ...]:
        holds = self.index().holds
        last = max((at for at, hold in enumerate(holds) if hold.shards == shards), default=0)
        with self._unavailable_on_error():
            return self._unerased(tuple(hold for hold in holds[:last] if hold.shards != shards))

    def write(self, query: str, stretch: Span, make: MakePlan) -> None:
        with self.locked():
            index = self.index()
            page, ledger = index.page(query), index.shared_ledger
            if not page.has_room(stretch):
                return
            holds = self._unerased(index.holds)
            sizes = {name: item.sizes for name, item in index.pages.items() if item.sizes}
            plan = make(ledger, holds, sizes)
            ledger.reserve(plan)
            holds += (HeldArcs.of(plan),) * plan.shares_circle
            entry = Entry.of(plan)
            self._fence.replace(self._plan_path(entry), msgspec.json.encode(_Filed(VERSION, plan)))
            entries = list(page.entries)
            bisect.insort(entries, entry, key=lambda item: item.start_ms)
            pages = index.pages | {query: replace(page, entries=tuple(entries))}
            self._save(replace(index, pages=pages, ledger=ledger, holds=holds))

    def amend(self, query: str, amendment: Amendment) -> None:
        with self.locked():
            index = self.index()
            page, ledger = index.page(query), index.shared_ledger
            page = replace(page, surveyed=amendment(page.surveyed, ledger))
            self._save(replace(index, pages=index.pages | {query: page}, ledger=ledger))

    def charge_again(self, shard: int, loss: str) -> dict[str, int]:
        with self.locked():
            index = self.index()
            ledger, retaken, refused = index.shared_ledger, {}, {}
            for entry in (entry for page in index.pages.values() for entry in page.entries):
                if not ((plan := self.read(entry)) and plan.masked):
                    continue
                losses = retaken[entry.salt] = (index.retaken or {}).get(entry.salt, {})
                own = losses.get(shard, set()) | {loss}
                try:
                    if len(own) > max(map(len, losses.values()), default=0):
                        ledger.reserve(plan)
                    losses[shard] = own
                except RefusedError:
                    refused[plan.query] = plan.next_ms
            if retaken:
                self._save(replace(index, ledger=ledger, retaken=retaken))
            return refused

    def _unerased(self, holds: tuple[HeldArcs, ...]) -> tuple[HeldArcs, ...]:
        shards = max((hold.shards for hold in holds), default=0)
        times = list(map(self._erased_through_ms, range(shards)))
        return tuple(hold for hold in holds if min(times[: hold.shards]) < hold.closes_ms)

    def retire(self, through_ms: Mapping[str, int], sizes: Mapping[str, Sizes]) -> None:
        """Drops the plans that have been released, and notes the sizes to expect from now on."""
        with self.locked():
            index = self.index()
            pages = dict(index.pages)
            for name, until_ms in through_ms.items():
                page = index.page(name)
                pages[name] = QueryPlans(
                    entries=tuple(item for item in page.entries if item.start_ms >= until_ms),
                    barred_until_ms=max(page.barred_until_ms, until_ms),
                    merged_through_ms=max(page.merged_through_ms, until_ms),
                    sizes=sizes.get(name, page.sizes),
                    surveyed=page.surveyed,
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
        generation = index.generation + 1
        index = replace(index, version=VERSION, generation=generation, ledger=index.shared_ledger)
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
