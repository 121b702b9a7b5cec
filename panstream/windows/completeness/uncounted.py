"""Charges the records that went uncounted to the windows that they came during.

A rejected record may have no time of its own, and a late one has that of a window that is closed.
So each takes the time of a record beside it that was counted.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from panstream.clock import DAWN_MS
from panstream.config.calendar import stretch_from
from panstream.config.query import QueryConfig
from panstream.core.names import Role
from panstream.windows.batch import Batch, Reason, Times
from panstream.windows.completeness.records import WindowRecords
from panstream.windows.filters import Mask
from panstream.windows.window import Rows

Kind = Literal["uncounted", "anonymous"]

# In a file, so many rejected rows in a row may be a part of their own, from any time.
_BLOCK_ROWS = 20


def by_kind(reasons: NDArray[np.uint8]) -> dict[Kind, Rows]:
    """The rows that were rejected. Those with no user are normal on many topics."""
    rows = np.flatnonzero(reasons)
    own = reasons[rows]
    is_anonymous = (own == Reason.NO_USER) | (own == Reason.TOMBSTONE)
    return {"uncounted": rows[~is_anonymous], "anonymous": rows[is_anonymous]}


def times_in_topic(batch: Batch, counted: Rows, rows: Rows, written_ms: Times) -> Times:
    """For each row, the time of a counted one, moved on by how much later Kafka got this one.

    That is the last before it, or else the first. There must be one.
    """
    beside = counted[np.maximum(counted.searchsorted(rows) - 1, 0)]
    later_ms = np.maximum(written_ms[rows] - written_ms[beside], 0)
    times_ms: Times = batch.times_ms[beside] + later_ms
    return times_ms


def times_in_file(batch: Batch, counted: Mask, rows: Rows) -> Times:
    """For each row, its own time if it only lacks an id, or else that of a counted neighbour.

    It is DAWN_MS for a block of rows that the file's order gives no place in time.
    """
    beside = np.flatnonzero(counted)
    places = beside.searchsorted(rows)
    known_ms = np.concatenate([[DAWN_MS], batch.times_ms[beside], [DAWN_MS]])
    before_ms, after_ms = known_ms[places], known_ms[places + 1]
    # By turns, so that in a file of any order each window gets its share.
    times_ms = np.where(rows % 2, before_ms, after_ms)
    times_ms = np.where(times_ms == DAWN_MS, np.maximum(before_ms, after_ms), times_ms)
    is_block = np.diff(beside, prepend=-1, append=len(batch))[places] > _BLOCK_ROWS
    times_ms[is_block & ((before_ms == DAWN_MS) | (after_ms < before_ms))] = DAWN_MS
    lacks_id = np.isin(batch.reasons[rows], [Reason.NO_USER, Reason.ROUNDED_ID])
    own_ms = batch.times_ms[rows]
    return np.where(lacks_id & (own_ms > 0), own_ms, times_ms)


def charge(
    records: WindowRecords,
    queries: Iterable[QueryConfig],
    kind: Kind,
    times_ms: Times,
    each: int = 1,
) -> None:
    """Each time stands for `each` records. DAWN_MS stands for none."""
    times_ms = np.sort(times_ms[times_ms > DAWN_MS])
    for query in queries:
        first = 0 if query.role is Role.MAIN else times_ms.size
        while first < times_ms.size and (stretch := stretch_from(query, int(times_ms[first]))):
            first, end = times_ms.searchsorted(stretch).tolist()
            if first < end:
                own = records.of(query.name, stretch.start_ms)
                setattr(own, kind, getattr(own, kind) + each * (end - first))
            first = end


def charge_turned_away(
    records: WindowRecords,
    queries: Mapping[str, QueryConfig],
    turned_away: Mapping[str, list[Rows]],
    times_of: Callable[[Rows], Times],
) -> None:
    """The rows that were late or early for a query weigh on that query's windows alone."""
    for name in turned_away.keys() & queries.keys():
        rows = np.unique(np.concatenate(turned_away[name]))
        charge(records, [queries[name]], "uncounted", times_of(rows))
