"""The states of a partition and of a window, and every transition between them.

A partition's records are fetched, queued, and counted up to the next *deadline*: a time at which
some release may be due. The rest stays queued until the partition's watermark has passed it.

A window is new until a record, or a silence, asks for it. It then opens, unless its turn on the
budget's circle has not come, other tables hold its arcs, or the budget has no room for it. A list's
window stays new until its survey is over, and its records stay queued.
"""

from enum import Enum, auto


class PartitionState(Enum):
    # Every record that was fetched has been counted.
    DRAINED = auto()
    # Records are queued. They wait for their turn, for other partitions or for a release.
    QUEUED = auto()
    # The queued records are past a deadline, but too few to be believed. More must be fetched.
    UNSURE = auto()


class PartitionEvent(Enum):
    FETCHED = auto()
    COUNTED_ALL = auto()
    STOPPED = auto()
    DOUBTED = auto()
    DROPPED = auto()


class WindowState(Enum):
    NEW = auto()
    # A record came before the window's turn. It was rejected as `future`.
    EARLY = auto()
    # Other tables hold its arcs, so its records go uncounted.
    BLOCKED = auto()
    # It was blocked, and a table has closed since. Its next record tries again.
    RETRYING = auto()
    # It will have no release.
    SKIPPED = auto()
    OPEN = auto()
    # Its records are `late`.
    CLOSED = auto()


class WindowEvent(Enum):
    CAME_EARLY = auto()
    FOUND_ARCS_HELD = auto()
    ARCS_FREED = auto()
    REFUSED = auto()
    OPENED = auto()
    GRACE_ENDED = auto()


_P, _PE, _W, _WE = PartitionState, PartitionEvent, WindowState, WindowEvent

_HOLDING = {
    _PE.FETCHED: _P.QUEUED,
    _PE.COUNTED_ALL: _P.DRAINED,
    _PE.STOPPED: _P.QUEUED,
    _PE.DOUBTED: _P.UNSURE,
    _PE.DROPPED: _P.DRAINED,
}
PARTITION_TRANSITIONS = {
    _P.DRAINED: {_PE.FETCHED: _P.QUEUED},
    _P.QUEUED: _HOLDING,
    _P.UNSURE: _HOLDING,
}

_ASKED_FOR = {_WE.FOUND_ARCS_HELD: _W.BLOCKED, _WE.REFUSED: _W.SKIPPED, _WE.OPENED: _W.OPEN}
WINDOW_TRANSITIONS = {
    _W.NEW: _ASKED_FOR | {_WE.CAME_EARLY: _W.EARLY},
    _W.EARLY: _ASKED_FOR | {_WE.CAME_EARLY: _W.EARLY, _WE.GRACE_ENDED: _W.CLOSED},
    _W.BLOCKED: {_WE.ARCS_FREED: _W.RETRYING, _WE.GRACE_ENDED: _W.SKIPPED},
    _W.RETRYING: _ASKED_FOR | {_WE.CAME_EARLY: _W.RETRYING, _WE.GRACE_ENDED: _W.SKIPPED},
    _W.SKIPPED: {_WE.GRACE_ENDED: _W.CLOSED},
    _W.OPEN: {_WE.GRACE_ENDED: _W.CLOSED},
    _W.CLOSED: {},
}
