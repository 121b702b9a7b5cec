"""What the status page shows: the recent releases, and the daemon's health in words."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from panstream.clock import to_text
from panstream.daemon.publish.history import History, Selection
from panstream.daemon.status import Ownership, Sharded, Status
from panstream.errors import PanstreamError
from panstream.release import Release
from panstream.report.page import render_page

# For each query, and for all of them together.
_MOST_RELEASES = 5000
_MOST_BYTES = 4 << 20


def health(status: Status) -> dict[str, str]:
    ownership = status.ownership
    role = "Reading" if ownership else "Standing by"
    rejected = ", ".join(
        f"{count:,} {reason.label}" for reason, count in status.tally.rejected.most_common()
    )
    loaded = f"loaded at {_second(status.loaded_at)}"
    return {
        "Status": f"Not ready: {status.problem}" if status.problem else role,
        "Records read": f"{status.tally.records:,}",
        "Rejected": rejected or "none",
        **(_shards(status.sharded) if status.sharded else {}),
        **(_progress(ownership) if ownership else {}),
        **({"Releases unsent": f"{status.publishing.unsent:,}"} if status.publishing else {}),
        "Config": loaded if status.reload_succeeded else f"{loaded}; a later reload was refused",
    }


def page(
    history: History, queries: Sequence[str], selection: Selection, health: Mapping[str, str]
) -> bytes:
    """Blocks. Each query gets an equal share of the page."""
    names = queries if selection.query is None else [selection.query]
    lines: list[str] = []
    try:
        for name in names:
            chosen = replace(selection, query=name)
            lines += reversed(history.select(chosen, _MOST_RELEASES, _MOST_BYTES // len(names))[0])
    except PanstreamError as error:
        health = {**health, "History": str(error)}
    return render_page([Release.from_json(line) for line in lines], health).encode()


def _progress(ownership: Ownership) -> dict[str, str]:
    watermark_ms, saved_at = ownership.watermark_ms, ownership.checkpointed_at
    return {
        "Lag": f"{sum(ownership.lag.values()):,} records",
        "Watermark": "none yet" if watermark_ms is None else _second(watermark_ms / 1000),
        "Last checkpoint": f"{time.time() - saved_at:,.0f} s ago" if saved_at else "none yet",
    }


def _shards(sharded: Sharded) -> dict[str, str]:
    merger = "another worker"
    if sharded.merger:
        silences = [(seconds, shard) for shard, seconds in sharded.silence_seconds.items()]
        seconds, shard = max(silences, default=(0, 0))
        merger = f"this worker; shard {shard} is the quietest, at {seconds:,.0f} s"
    return {"Shards": ", ".join(map(str, sharded.held)) or "none", "Merger": merger}


def _second(seconds: float) -> str:
    return to_text(int(seconds) * 1000)
