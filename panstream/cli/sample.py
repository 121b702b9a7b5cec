"""`panstream check --sample`: how a file's records are read.

It shows the traffic's shape and the types of fields. It shows no value, and counts no match.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panstream.cli.replay import input_of, label
from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS, now_ms, to_text
from panstream.config.model import Config
from panstream.config.values import DecimalMark
from panstream.errors import PanstreamError
from panstream.input import advice
from panstream.input.checking.builder import CheckingBuilder
from panstream.input.checking.check import Severity
from panstream.input.decoder import Decoder
from panstream.input.files.reading import read_batches
from panstream.input.values import Float32, first_of, without_union
from panstream.windows.batch import Batch, Needs, Reason, Tally, Times
from panstream.windows.engine import Engine

_ENOUGH_RECORDS = 100_000
_MOST_PLACES = 3
_ONE_RECORD = "one Kafka record"
_TYPES = {str: "text", int: "numbers", float: "numbers", Float32: "numbers", bool: "booleans"}


class _SampleScan(CheckingBuilder):
    def __init__(self, config: Config) -> None:
        needs = Engine(config.queries).needs
        self.fields = sorted(needs.paths)
        wrapper = frozenset(filter(None, [config.events.batch]))
        super().__init__(config.events, needs | Needs(wrapper, optional=wrapper), config.queries)
        self.kind = _ONE_RECORD
        self.tally = Tally()
        self.types: dict[str, set[type]] = defaultdict(set)
        self.places: dict[Reason, list[int]] = defaultdict(list)
        self.earliest_ms, self.latest_ms = NEVER_MS, MIN_MS

    def build(
        self,
        columns: Mapping[str, Sequence[Any]],
        reasons: NDArray[np.uint8],
        record_times_ms: Times | None = None,
        mark: DecimalMark = ".",
    ) -> Batch:
        for path in self.paths:
            values = map(without_union, first_of(columns[path]))
            self.types[path] |= set(map(type, values)) - {type(None)}
        return super().build(columns, reasons, record_times_ms, mark)

    def note_kind(self, kind: str) -> None:
        self.kind = kind

    def take(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            for reason in Reason:
                rows = np.flatnonzero(batch.reasons == reason)[:_MOST_PLACES]
                self.places[reason] += (rows + self.tally.records + 1).tolist()
            times_ms = batch.times_ms[batch.reasons == 0]
            self.earliest_ms = int(times_ms.min(initial=self.earliest_ms))
            self.latest_ms = int(times_ms.max(initial=self.latest_ms))
            self.tally.count(batch)
            batch.wipe()
            if self.tally.records >= _ENOUGH_RECORDS:
                return


def show_sample(config: Config, name: str) -> None:
    scan = _SampleScan(config)
    try:
        scan.take(read_batches(input_of(name), label(name), scan, on_kind=scan.note_kind))
    except PanstreamError:
        if scan.tally.records or not (batch := _as_one_record(name, scan)):
            raise
        scan.take([batch])
    print(f"{label(name)} is {scan.kind}", *_findings(scan), sep="\n", flush=True)
    if scan.tally.records == scan.tally.rejected.total():
        raise PanstreamError(f"{label(name)}: no record would be counted")


def _as_one_record(name: str, scan: _SampleScan) -> Batch | None:
    # Avro and Protobuf have no lines, so a sample of them is the value of a single record.
    if scan.events.format == "json" or name == "-" or Path(name).is_dir():
        return None
    with Path(name).open("rb") as file:
        values = [file.read(scan.events.max_record_bytes + 1)]
    decoder = Decoder(scan)
    for lookup in decoder.lookups(values):
        lookup.run()
    batch = decoder.decode(values).batch
    return None if batch.reasons[0] in (Reason.MALFORMED, Reason.TOO_LARGE) else batch


def _findings(scan: _SampleScan) -> Iterator[str]:
    events, tally = scan.events, scan.tally
    hints = advice.ADVICE if scan.kind == _ONE_RECORD else advice.FILE_ADVICE
    stopped = ", and stopped there" if tally.records >= _ENOUGH_RECORDS else ""
    yield advice.summary(tally) + stopped
    for reason, _ in tally.rejected.most_common():
        places = ", ".join(map(str, scan.places[reason][:_MOST_PLACES]))
        yield f"  {reason.label}, first at record {places}: {hints[reason]}"
    for index, path in enumerate(events.user):
        yield f"{'fall-back' if index else 'user'} {_field(scan, path)}"
    if not events.time:
        yield "time: the Kafka record's, which a file does not have"
    else:
        yield f"time {_field(scan, events.time)}"
        if scan.earliest_ms <= scan.latest_ms:
            yield f"  read as {to_text(scan.earliest_ms)} to {to_text(scan.latest_ms)}"
        if scan.latest_ms > now_ms() + UNIT_MS["h"]:
            yield f"  run would reject the latest as future: {advice.ADVICE[Reason.FUTURE]}"
    if events.batch:
        yield f"batch {_field(scan, events.batch)}"
    yield from (f"field {_field(scan, path)}" for path in scan.fields)
    remarks = scan.remarks(Severity.UNREADABLE, Severity.DOUBTFUL)
    yield from (f"warning: {text}" for text in (*scan.warnings.values(), *remarks))


def _field(scan: _SampleScan, path: str) -> str:
    types = sorted({_TYPES.get(kind, "lists or objects") for kind in scan.types[path]})
    if types:
        return f"{path!r}: {', '.join(types)}"
    if path in scan.key_paths:
        return f"{path!r}: a file has no keys"
    return f"{path!r}: not found; check its spelling and letter case{advice.about_lists(path)}"
