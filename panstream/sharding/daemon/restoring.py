"""Brings a worker's shards back from their checkpoints."""

import functools
from collections.abc import Mapping

from panstream.clock import MIN_MS, SYSTEM_CLOCK, Clock
from panstream.config.model import DaemonConfig
from panstream.daemon.positions import reconcile, recover_shard
from panstream.daemon.scale import Restored
from panstream.daemon.source import Committed, Extent
from panstream.errors import PanstreamError
from panstream.sharding.state.plan_book import Index, PlanBook
from panstream.sharding.windows.engine import ShardEngine, WorkerSettings
from panstream.sharding.windows.plans import Entry, QueryPlans, calendar_of
from panstream.state.recovery import require_keeper
from panstream.state.snapshot import Outbox
from panstream.state.store import Store
from panstream.windows.completeness.coverage import Gap
from panstream.windows.engine import Engine
from panstream.windows.needs import plan_needs
from panstream.windows.partitions import Partition
from panstream.windows.stream import Stream


def restore(
    config: DaemonConfig,
    book: PlanBook,
    count: int,
    stores: Mapping[int, Store],
    committed: Mapping[Partition, Committed],
    extents: Mapping[Partition, Extent],
    clock: Clock = SYSTEM_CLOCK,
) -> Restored:
    """Restores the shards of these locked stores, out of `count` shards in all."""
    settings = WorkerSettings(book, count, config.kafka.partitioner, config.events.id_rules)
    streams: dict[int, Stream] = {}
    outboxes: dict[int, Outbox] = {}
    try:
        for number, store in stores.items():
            own = {part: entry for part, entry in committed.items() if part.partition == number}
            make_engine = functools.partial(ShardEngine, settings, number)
            recovered = recover_shard(config, store, own, make_engine, clock=clock)
            stream, outboxes[number], _, mark = recovered
            streams[number] = stream
            index = book.index()
            _require_planned(stream.engine, index, store)
            if index.replaces and (mark is None or mark.id != index.id):
                for name, page in index.pages.items():
                    stream.engine.coverage.note_gap(Gap("data_loss", page.barred_until_ms, name))
            if mark:
                _note_edits(stream, mark.calendars)
            reconcile(
                config if number < index.first_shards else _from_earliest(config),
                recovered,
                own,
                {part: extent for part, extent in extents.items() if part.partition == number},
                clock,
            )
        entries = [entry for page in book.index().pages.values() for entry in page.entries]
        for stream in streams.values():
            settings.needs |= stream.engine.needs
        for plan in filter(None, map(book.read, entries)):
            require_keeper(config, plan)
            settings.needs |= plan_needs(plan)
    except BaseException:
        for stream in streams.values():
            stream.wipe()
        raise
    return Restored(streams, outboxes)


def _require_planned(engine: Engine, index: Index, store: Store) -> None:
    """Refuses a window that the plans lack, which another shard could open under another plan."""
    for window in engine.windows:
        entry, page = Entry.of(window.plan), index.pages.get(window.plan.query, QueryPlans())
        if entry not in page.entries and entry.next_ms > page.barred_until_ms:
            raise PanstreamError(
                f"{store.folder} holds a window that the shared plans do not know. Remove that "
                "folder and set state.on_missing: start_fresh, which flags its windows data_loss"
            )


def _note_edits(stream: Stream, calendars: Mapping[str, str]) -> None:
    """Flags the windows that the shard, under its old calendar, may have let pass."""
    engine = stream.engine
    for name, query in engine.queries.items():
        if calendars.get(name) == calendar_of(query):
            continue
        plans = [window.plan for window in engine.windows if window.plan.query == name]
        firsts = [MIN_MS, *(plan.next_ms for plan in plans)]
        ends = [*(plan.start_ms for plan in plans), stream.read_through_ms + 1]
        for from_ms, until_ms in zip(firsts, ends, strict=True):
            if from_ms < until_ms:
                engine.coverage.note_gap(Gap("partial", until_ms, name, from_ms))


def _from_earliest(config: DaemonConfig) -> DaemonConfig:
    """The config for a partition added since the first start, where `start_from` has no say."""
    kafka = config.kafka.model_copy(update={"start_from": "earliest"})
    return config.model_copy(update={"kafka": kafka})
