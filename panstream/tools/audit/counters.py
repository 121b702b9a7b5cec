"""The audit's game against the counters of events.

One stream has an event before a snapshot and another after it; the other stream has neither. The
snapshot is judged on the first, and what the release adds to the snapshot on the second.
"""

import numpy as np
from msgspec.structs import replace

from panstream.config.query import QueryConfig
from panstream.config.values import Span
from panstream.core.cells.counters import BLOCK_STEPS
from panstream.core.ledger import Ledger
from panstream.core.samplers import Entropy
from panstream.planning.planner import make_plan
from panstream.windows.batch import Batch
from panstream.windows.counting import OpenEventWindow

# The last step of the only block, and the tree's only node.
_WATCHED = slice(BLOCK_STEPS - 1, None)


class CountersGame:
    def __init__(self, epsilon: float, entropy: Entropy) -> None:
        span = Span(0, 1000 * BLOCK_STEPS)
        settings = {"unit": "event", "window": f"{BLOCK_STEPS}s", "publish_every": "1s"}
        query = QueryConfig.model_validate(settings | {"name": "audit", "epsilon": epsilon})
        plan = make_plan(query, span, entropy)
        with_tree = replace(plan.layout.sketches[0], size=BLOCK_STEPS + 1)
        layout = replace(plan.layout, sketches=(with_tree,))
        self._plan, self._entropy = plan.narrowed(replace(plan.groups[0], layout=layout)), entropy
        times_ms = np.array([span.end_ms - 1])
        self._event = Batch(np.zeros(1, np.uint8), times_ms, np.zeros(1, np.uint64))

    def play(self, *, present: bool) -> list[int]:
        """Whether the step and the node are above zero, then whether the release raised them."""
        window = OpenEventWindow.start(self._plan, self._entropy, Ledger(), ())
        window.skip_to(BLOCK_STEPS - 1)
        window.add(self._event, np.arange(int(present)))
        snapshot = window.arrays[0][_WATCHED].astype(np.int64)
        window.add(self._event, np.arange(int(present)))
        (sums,) = window.close(self._plan.end_ms, (), Ledger())[0].sums
        assert sums is not None
        step, _, node, _ = sums.values
        return [*map(int, snapshot > 0), *map(int, np.array([step, node]) > snapshot)]
