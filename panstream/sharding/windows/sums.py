"""Adds up the noisy sums of several shards. It is post-processing, and costs no privacy.

Shards hold different users in tables of one layout. Laid end to end they are one larger table, in
which the partition is part of the hash, and whose sums hold one draw of noise for each shard.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace
from scipy.linalg import circulant

from panstream.core.plan import AnySketch, Measurement
from panstream.core.prices import NoisySums


def merge(parts: Sequence[Measurement], flags: Iterable[str] = ()) -> Measurement:
    """One group of one window, from different shards. It covers the users of these shards alone.

    The same parts and flags give the same id.
    """
    first, count = parts[0], len(parts)
    sketches, sums = [], []
    for place in range(len(first.sums)):
        rules = [part.plan.layout.sketches[place] for part in parts]
        common = max(rules, key=lambda sketch: sketch.intrusions)
        sketches.append(replace(common, size=common.size * count))
        sums.append(_added(common, rules, [part.sums[place] for part in parts]))
    (group,) = first.plan.groups
    layout = replace(group.layout, slots=group.layout.slots * count, sketches=tuple(sketches))
    all_flags = tuple(sorted({*flags, *(flag for part in parts for flag in part.flags)}))
    subject = [*sorted(part.id for part in parts), str(first.sequence), *all_flags]
    return replace(
        first,
        id=hashlib.sha256(" ".join(subject).encode()).hexdigest()[:32],
        plan=replace(first.plan, groups=(replace(group, layout=layout),), sharding=None),
        sums=tuple(sums),
        as_of_ms=min(part.as_of_ms for part in parts),
        # A user is in one shard, and loses what that one has spent.
        spent_nanos=max(part.spent_nanos for part in parts),
        intrusions=max(part.intrusions for part in parts),
        flags=all_flags,
    )


def _added(
    common: AnySketch, rules: Sequence[AnySketch], sums: Sequence[NoisySums | None]
) -> NoisySums | None:
    read = [item for item in sums if item is not None]
    if len(read) < len(sums) or not common.sound:
        return None
    rows = [
        _rerandomised(sketch, item.values, common.intrusions - sketch.intrusions)
        for sketch, item in zip(rules, read, strict=True)
    ]
    values = tuple(map(sum, zip(*rows, strict=True)))
    return replace(read[0], values=values, draws=sum(item.draws for item in read))


def _rerandomised(sketch: AnySketch, values: tuple[int, ...], times: int) -> tuple[int, ...]:
    """What the sums would be on average, had the shard honoured so many more intrusions.

    It may have closed the window before one, or opened it after. The average varies less than the
    real thing would, so the interval errs on the wide side.
    """
    if not times:
        return values
    start = np.array(sketch.start_weights, float) / sum(sketch.start_weights)
    bits = len(values) == 1
    histogram = np.array([sketch.size - values[0], values[0]] if bits else values, float)
    histogram = np.linalg.matrix_power(circulant(start), times) @ histogram
    return tuple(map(round, histogram[bits:].tolist()))
