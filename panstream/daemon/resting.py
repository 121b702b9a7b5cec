"""How long a reader that has caught up leaves new records in Kafka, since each turn has a cost.

A watermark never passes the present, so no record can bring a release before its time has come.
"""

from panstream.daemon.kafka.source import LONGEST_REST_MS

# A turn costs something for each open table, of which a worker with many shards has hundreds.
_MS_PER_TABLE, _LEAST_MS = 150, 2000
# Beside so many records that cost is small.
_ENOUGH_RECORDS = 50_000
# With the broker's own wait, this makes a second.
_BRIEF_MS = 500


def rest_ms(tables: int, records_per_ms: float, calm_ms: int, idle_after_ms: int) -> int:
    """`calm_ms` is how long it is until a release could be due."""
    usual_ms = min(max(_MS_PER_TABLE * tables, _LEAST_MS), LONGEST_REST_MS)
    if records_per_ms * usual_ms > _ENOUGH_RECORDS:
        usual_ms = int(_ENOUGH_RECORDS / records_per_ms)
    # A partition's silence counts from when its last record is read, and a release may wait for it.
    # Half of the time until then is left for reading a burst.
    harmless_ms = max((calm_ms - idle_after_ms) // 2, _BRIEF_MS)
    return max(min(usual_ms, harmless_ms, calm_ms), 0)
