"""How long a reader that has caught up leaves new records in Kafka, since each turn has a cost.

A watermark never passes the present, so no record can bring a release before its time has come.
"""

from panstream.config.model import DaemonConfig

# A turn costs something for each open window, of which a worker with many shards has hundreds.
_MS_PER_WINDOW, _LEAST_MS, _MOST_MS = 25, 2000, 10_000
# Beside so many records that cost is small.
_ENOUGH_RECORDS = 50_000
# With the broker's own wait, this makes a second.
_BRIEF_MS = 500


def rest_ms(config: DaemonConfig, windows: int, records_per_ms: float, calm_ms: int) -> int:
    """`calm_ms` is how long it is until a release could be due."""
    usual_ms = min(max(_MS_PER_WINDOW * windows, _LEAST_MS), _MOST_MS)
    if records_per_ms * usual_ms > _ENOUGH_RECORDS:
        usual_ms = int(_ENOUGH_RECORDS / records_per_ms)
    # A partition's silence counts from when its last record is read, and a release may wait for it.
    harmless_ms = max(calm_ms - config.kafka.idle_after_ms, _BRIEF_MS)
    return max(min(usual_ms, harmless_ms, calm_ms, config.state.checkpoint_every_ms // 3), 0)
