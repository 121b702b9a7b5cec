"""Squares the checkpoint's offsets with what the log holds now."""

import logging
from collections.abc import Mapping

from panstream.config.model import DaemonConfig
from panstream.daemon.kafka.source import Extent
from panstream.errors import PanstreamError
from panstream.windows.engine import Gap
from panstream.windows.stream import Partition, Progress, Stream

log = logging.getLogger(__name__)


def reconcile(
    config: DaemonConfig,
    stream: Stream,
    extents: Mapping[Partition, Extent],
    resume_at: Mapping[Partition, int],
    now_ms: int,
) -> None:
    """Give every partition a valid offset, and flag the windows that miss records by it.

    `resume_at` holds offsets to use where the checkpoint has none.
    """
    from_latest = not stream.progress and config.kafka.start_from == "latest"
    for partition, extent in extents.items():
        if partition not in stream.progress:
            progress = Progress(partition, extent.first)
            stream.progress[partition] = progress
            if partition in resume_at:
                progress.offset = resume_at[partition]
            elif from_latest:
                progress.offset = extent.end
                stream.engine.note_gap(Gap("partial", now_ms))
            elif extent.first:
                progress.gap_flag = "partial"

        progress = stream.progress[partition]
        if progress.offset > extent.end:
            restart_replaced(config, progress, extent)
        elif progress.offset < extent.first:
            log.warning(
                "%s: offsets %d to %d were deleted before they were read; "
                "the windows they fell in will be flagged data_loss",
                *(partition, progress.offset, extent.first - 1),
            )
            progress.offset, progress.gap_flag = extent.first, "data_loss"
    stream.read(extents)


def restart_replaced(config: DaemonConfig, progress: Progress, extent: Extent) -> None:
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
    progress.offset, progress.gap_flag, progress.landmark = extent.first, "data_loss", None
