"""Lets a backfill spend from the daemon's ledger, with the checks and the commit of a daemon."""

import asyncio

from panstream.config.model import DaemonConfig
from panstream.daemon.kafka.connection import KafkaUnavailableError
from panstream.daemon.kafka.group import joined_group
from panstream.daemon.positions import recover_shard
from panstream.daemon.publish.sinks import read_published
from panstream.daemon.source import Committed
from panstream.errors import PanstreamError
from panstream.state.receipt import Receipt
from panstream.state.recovery import LostStateError, strictly
from panstream.state.snapshot import Outbox, capture
from panstream.state.store import Store
from panstream.windows.partitions import Partition


class BackfillState:
    """The checkpoint in a locked store. It refuses one that Kafka or a sink shows to be stale."""

    def __init__(self, config: DaemonConfig, store: Store, *, has_kafka: bool) -> None:
        self._config, self._store, self._has_kafka = config, store, has_kafka
        self._committed = asyncio.run(self._read_committed()) if has_kafka else {}
        metadata = [entry.metadata for entry in self._committed.values()]
        published = asyncio.run(read_published(config, metadata))
        # Starting fresh here would disown the daemon's folder, and with it the open windows.
        rules = strictly(config) if has_kafka else config
        try:
            recovered = recover_shard(rules, store, self._committed, published=published)
        except LostStateError as error:
            hint = ". Where the config has a `kafka` section, only `run` starts fresh" * has_kafka
            raise PanstreamError(f"{error}{hint}") from None
        self.stream, self.outbox = recovered.stream, recovered.outbox

    def commit(self, outbox: Outbox) -> None:
        """To the disk and then to Kafka. Only after this may the outbox go to the sinks."""
        if self._has_kafka:
            asyncio.run(self._commit_to_both(outbox))
        else:
            self.save(outbox)

    def save(self, outbox: Outbox) -> Receipt:
        """To the disk alone, which is enough where nothing more has been spent."""
        self.stream.engine.honour(self._store.announcements())
        return self._store.commit(capture(self.stream, self._config.events.id_rules, outbox))

    async def _read_committed(self) -> dict[Partition, Committed]:
        try:
            async with joined_group(self._config.kafka) as (_, commits):
                return await commits.committed()
        except KafkaUnavailableError as error:
            raise PanstreamError(
                f"{error}. Nothing was spent: a backfill must first see the ledger's copy in Kafka"
            ) from None

    async def _commit_to_both(self, outbox: Outbox) -> None:
        """The group's offsets are the checkpoint's, or the start of a partition that it lacks."""
        kafka, stream = self._config.kafka, self.stream
        try:
            async with joined_group(kafka) as (source, commits):
                if await commits.committed() != self._committed:
                    raise PanstreamError(
                        f"another process used the group {kafka.group_id} while the files were "
                        "read. Nothing was spent; run this again on the current state folder"
                    )
                offsets = {part: extent.first for part, extent in (await source.extents()).items()}
                offsets |= {part: item.offset for part, item in stream.progress.items()}
                receipt = await asyncio.to_thread(self.save, outbox)
                metadata = receipt.to_metadata(stream.engine.queries)
                await commits.commit(offsets, {p: metadata for p in offsets if p.partition == 0})
        except KafkaUnavailableError as error:
            raise PanstreamError(f"{error}. No release was sent; run this again") from None
