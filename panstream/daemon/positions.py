"""Recovers a shard, and checks its checkpoint's offsets against what the log holds now."""

import logging
from collections.abc import Collection, Mapping

from panstream.clock import SYSTEM_CLOCK, Clock
from panstream.config.model import DaemonConfig
from panstream.daemon.source import Committed, Extent
from panstream.errors import PanstreamError
from panstream.state.published import Published
from panstream.state.recovery import MakeEngine, Recovered, recover
from panstream.state.store import Store
from panstream.windows.completeness.coverage import Gap
from panstream.windows.engine import Engine
from panstream.windows.partitions import Partition, Progress
from panstream.windows.stream import Stream

log = logging.getLogger(__name__)


def recover_shard(
    config: DaemonConfig,
    store: Store,
    committed: Mapping[Partition, Committed],
    make_engine: MakeEngine = Engine,
    published: Collection[Published] = (),
    clock: Clock = SYSTEM_CLOCK,
) -> Recovered:
    metadata = [entry.metadata for entry in committed.values()]
    recovered = recover(
        config, store, metadata, clock.now_ms(), make_engine=make_engine, published=published
    )
    if recovered.loss:
        log.warning("%s; starting fresh, and flagging its windows data_loss", recovered.loss)
    return recovered


def reconcile(
    config: DaemonConfig,
    recovered: Recovered,
    committed: Mapping[Partition, Committed],
    extents: Mapping[Partition, Extent],
    clock: Clock,
) -> None:
    """Gives every partition a valid offset, and flags the windows that miss records by it.

    The group's offsets are used only where the checkpoint was lost.
    """
    stream = recovered.stream
    from_latest = not stream.progress and config.kafka.start_from == "latest"
    for partition, extent in extents.items():
        if partition not in stream.progress:
            progress = Progress(partition, extent.first)
            stream.progress[partition] = progress
            if recovered.loss and partition in committed:
                progress.offset = committed[partition].offset
            elif from_latest:
                progress.offset = extent.end
                stream.engine.coverage.note_gap(Gap("partial", clock.now_ms()))
            elif extent.first:
                progress.gap_flag = "partial"

        progress = stream.progress[partition]
        if progress.offset > extent.end:
            restart_replaced(config, stream, partition, extent, clock)
        elif progress.offset < extent.first:
            log.warning(
                "%s: offsets %d to %d were deleted before they were read; "
                "the windows they fell in will be flagged data_loss",
                *(partition, progress.offset, extent.first - 1),
            )
            progress.offset, progress.gap_flag = extent.first, "data_loss"
    stream.read(extents)


def restart_replaced(
    config: DaemonConfig, stream: Stream, partition: Partition, extent: Extent, clock: Clock
) -> None:
    progress = stream.progress[partition]
    problem = (
        f"{progress.partition} is no longer the log that was read up to offset {progress.offset}: "
        "the topic was recreated or truncated"
    )
    if config.state.on_missing == "fail":
        raise PanstreamError(
            f"{problem}. Set state.on_missing: start_fresh to read it from its start; "
            "the open windows will be flagged data_loss"
        )
    log.warning("%s; reading it from its start", problem)
    stream.engine.expect_repeats(clock.now_ms())
    progress.offset, progress.gap_flag, progress.last_record = extent.first, "data_loss", None
