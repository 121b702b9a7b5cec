"""What a checkpoint holds. New fields need defaults: older checkpoints must go on opening."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from panstream.clock import MIN_MS
from panstream.config.values import Span
from panstream.core.cells.sketch import Cells
from panstream.core.keeper.window import Masking
from panstream.core.ledger import Ledger
from panstream.core.plan import AnySketch, Measurement, Plan
from panstream.core.samplers import Entropy
from panstream.questions.shared.counts import Counts
from panstream.state.sealing import Bytes
from panstream.windows.completeness.coverage import Files, Gap
from panstream.windows.completeness.records import WindowRecords
from panstream.windows.engine import Pending, Repeats
from panstream.windows.lists.choosing import Surveyed
from panstream.windows.partitions import Progress
from panstream.windows.sizing import Sizes
from panstream.windows.stream import Stream
from panstream.windows.window import OpenMaskedWindow, OpenWindow, window_class

_LENGTH_BYTES = 8


class Unsent(msgspec.Struct, frozen=True):
    """A finished release, as the very text that every retry sends."""

    line: str
    delivered_to: tuple[str, ...] = ()


class Outbox(msgspec.Struct, frozen=True):
    measurements: tuple[Measurement, ...] = ()
    unsent: tuple[Unsent, ...] = ()
    # The newest published release of each query, for the metrics.
    latest: tuple[str, ...] = ()
    figures: Counts = msgspec.field(default_factory=Counts)


class SavedWindow(msgspec.Struct, frozen=True, omit_defaults=True):
    plan: Plan
    sequence: int
    masking: Masking | None = None

    @classmethod
    def of(cls, window: OpenWindow) -> "SavedWindow":
        masking = window.masking if isinstance(window, OpenMaskedWindow) else None
        return cls(window.plan, window.sequence, masking)

    @property
    def sketches(self) -> list[AnySketch]:
        """Those whose cells are saved. A masked window has none but under a pad."""
        has_cells = self.masking is None or self.masking.sealed_seeds
        return [item for group in self.plan.groups if has_cells for item in group.layout.sketches]

    def resumed(self, cells: list[Cells], entropy: Entropy) -> OpenWindow:
        if self.masking:
            return OpenMaskedWindow.restore(self.plan, self.masking, cells, self.sequence, entropy)
        return window_class(self.plan).resume(self.plan, cells, self.sequence, entropy)


class PlansMark(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which state of the shared plans a shard has gone by, and which calendars of its own."""

    id: str
    generation: int
    calendars: dict[str, str] = {}


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    # The paths of the id, and the other rules that decide it where they are not the defaults.
    user_paths: tuple[str, ...]
    # Each configured query, with the only span that it counts if its window is a fixed one.
    queries: dict[str, Span | None]
    windows: tuple[SavedWindow, ...]
    ledger: Ledger
    gaps: tuple[Gap, ...]
    progress: tuple[Progress, ...]
    watermark_ms: int
    outbox: Outbox
    announcements: frozenset[str]
    sizes: dict[str, Sizes]
    plans: PlansMark | None = None
    latest_ms: int | None = None
    repeats_through_ms: int = MIN_MS
    covered_from_ms: int = MIN_MS
    # None in version 1, whose ledger did not record what was spent.
    records: WindowRecords | None = msgspec.field(default=None, name="lateness")
    # Watermarks are rounded down, and this is the latest of them rounded up.
    rounded_up_ms: int = MIN_MS
    # Where the topic began, strays aside. In older checkpoints `covered_from_ms` stands for it.
    topic_from_ms: int | None = None
    # While that rests on only a few records, their rounded number.
    few_first_records: int = 0
    files: Files = msgspec.field(default_factory=Files)
    # The rounded number of records in each quarter of an hour that had any.
    traffic: dict[int, int] = {}
    # Older checkpoints name the unopened windows that had records, which `records` now counts.
    turned_away: frozenset[tuple[str, int]] = frozenset()
    pending: Pending | UnsetType = UNSET
    surveyed: dict[str, Surveyed] = {}

    @property
    def read_through_ms(self) -> int:
        return max([self.rounded_up_ms, *(item.watermark_ms for item in self.progress)])


class Snapshot(NamedTuple):
    manifest: Manifest
    # For each window of the manifest, one array per sketch of each group.
    cells: list[list[Cells]]

    def parts(self) -> Iterator[Bytes]:
        text = msgspec.json.encode(self.manifest)
        yield np.frombuffer(len(text).to_bytes(_LENGTH_BYTES, "little") + text, np.uint8)
        for arrays in self.cells:
            yield from (array.view(np.uint8) for array in arrays)

    def wipe(self) -> None:
        for arrays in self.cells:
            for array in arrays:
                array.fill(0)


def capture(
    stream: Stream, user_paths: tuple[str, ...], outbox: Outbox, plans: PlansMark | None = None
) -> Snapshot:
    """Takes a snapshot that shares the live state, which must stand still until it is committed.

    Records' times and the windows' numbers of records are rounded on the way.
    """
    engine, watermark_ms = stream.engine, stream.rounded_ms(stream.watermark_ms)
    coverage, repeats = engine.coverage, engine.repeats or Repeats()
    manifest = Manifest(
        user_paths=user_paths,
        queries={name: query.fixed_span for name, query in engine.queries.items()},
        windows=tuple(map(SavedWindow.of, engine.windows)),
        ledger=engine.ledger,
        gaps=tuple(coverage.gaps),
        progress=tuple(
            replace(item, watermark_ms=stream.rounded_ms(item.watermark_ms))
            for item in stream.progress.values()
        ),
        watermark_ms=watermark_ms,
        outbox=outbox,
        announcements=engine.announcements,
        sizes=engine.sizes,
        plans=plans,
        latest_ms=repeats.latest_ms,
        repeats_through_ms=repeats.through_ms,
        covered_from_ms=coverage.earliest_ms,
        records=coverage.records.rounded(watermark_ms),
        rounded_up_ms=stream.read_through_ms,
        topic_from_ms=coverage.topic_from_ms,
        few_first_records=coverage.few_first_records,
        files=coverage.files,
        traffic=coverage.traffic.rounded(),
        pending=engine.pending or UNSET,
        surveyed=engine.surveyed,
    )
    return Snapshot(manifest, [window.arrays for window in engine.windows])


def parse(plain: Bytes) -> Snapshot:
    """Takes the cells out of `plain`, and wipes it."""
    try:
        offset = _LENGTH_BYTES + int.from_bytes(plain[:_LENGTH_BYTES].tobytes(), "little")
        manifest = msgspec.json.decode(plain[_LENGTH_BYTES:offset].data, type=Manifest)
        cells: list[list[Cells]] = []
        for window in manifest.windows:
            cells.append([])
            for sketch in window.sketches:
                stored = np.frombuffer(plain.data, sketch.dtype, sketch.size, offset)
                cells[-1].append(stored.copy())
                offset += stored.nbytes
        return Snapshot(manifest, cells)
    finally:
        plain.fill(0)
