"""`panstream check --sample`: how a file's records are read.

It shows the traffic's shape and the types of fields. It shows no value, and counts no match.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panstream.cli.replay import input_of, label
from panstream.clock import MIN_MS, NEVER_MS, UNIT_MS, now_ms, to_text
from panstream.config.model import Config
from panstream.config.values import NESTED, is_nothing
from panstream.errors import PanstreamError
from panstream.input import advice
from panstream.input.columns import BatchBuilder, ranged_paths
from panstream.input.decoder import Decoder
from panstream.input.files.reading import read_batches
from panstream.input.values import Float32, without_union
from panstream.windows.batch import Batch, Reason, Tally, Times
from panstream.windows.engine import Engine
from panstream.windows.filters import number_of

_ENOUGH_RECORDS = 100_000
_MOST_PLACES = 3
_ONE_RECORD = "one Kafka record"
_TYPES = {str: "text", int: "numbers", float: "numbers", Float32: "numbers", bool: "booleans"}
_BASE64 = re.compile(r"(?:[\w+/]{4})*(?:[\w+/]{4}|[\w+/]{3}=|[\w+/]{2}==)", re.ASCII)


class _SampleSurvey(BatchBuilder):
    def __init__(self, config: Config) -> None:
        super().__init__(config.events, Engine(config.queries).needs, ranged_paths(config.queries))
        self.kind = _ONE_RECORD
        self.tally = Tally()
        self.types: dict[str, set[type]] = defaultdict(set)
        self.texts: dict[str, set[str]] = defaultdict(set)
        # For each field, the values that a filter or a group asks it to equal or not to equal.
        self.compared: dict[str, set[str]] = defaultdict(set)
        for path, item in (pair for query in config.queries for pair in query.conditions):
            self.compared[path] |= {*(item.one_of or ()), *(item.none_of or ())}
        self.places: dict[Reason, list[int]] = defaultdict(list)
        self.earliest_ms, self.latest_ms = NEVER_MS, MIN_MS

    def build(
        self,
        columns: Mapping[str, Sequence[Any]],
        reasons: NDArray[np.uint8],
        record_times_ms: Times | None = None,
    ) -> Batch:
        for path in self.paths:
            self.types[path] |= set(map(type, map(without_union, columns[path]))) - {type(None)}
        return super().build(columns, reasons, record_times_ms)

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
            for path, cells in batch.fields.items():
                self.texts[path] |= {str(text) for text in cells.distinct if not is_nothing(text)}
            self.tally.count(batch)
            batch.wipe()
            if self.tally.records >= _ENOUGH_RECORDS:
                return


def show_sample(config: Config, name: str) -> None:
    survey = _SampleSurvey(config)
    try:
        survey.take(read_batches(input_of(name), label(name), survey, on_kind=survey.note_kind))
    except PanstreamError:
        if survey.tally.records or not (batch := _as_one_record(name, survey)):
            raise
        survey.take([batch])
    print(f"{label(name)} is {survey.kind}", *_findings(survey), sep="\n", flush=True)
    if survey.tally.records == survey.tally.rejected.total():
        raise PanstreamError(f"{label(name)}: no record would be counted")


def _as_one_record(name: str, survey: _SampleSurvey) -> Batch | None:
    # Avro and Protobuf have no lines, so a sample of them is the value of a single record.
    if survey.events.format == "json" or name == "-" or Path(name).is_dir():
        return None
    with Path(name).open("rb") as file:
        values = [file.read(survey.events.max_record_bytes + 1)]
    decoder = Decoder(survey)
    for lookup in decoder.lookups(values):
        lookup.run()
    batch = decoder.decode(values).batch
    return None if batch.reasons[0] in (Reason.MALFORMED, Reason.TOO_LARGE) else batch


def _findings(survey: _SampleSurvey) -> Iterator[str]:
    events, tally = survey.events, survey.tally
    hints = advice.ADVICE if survey.kind == _ONE_RECORD else advice.FILE_ADVICE
    stopped = ", and stopped there" if tally.records >= _ENOUGH_RECORDS else ""
    yield advice.summary(tally) + stopped
    for reason, _ in tally.rejected.most_common():
        places = ", ".join(map(str, survey.places[reason][:_MOST_PLACES]))
        yield f"  {reason.label}, first at record {places}: {hints[reason]}"
    for index, path in enumerate(events.user):
        yield f"{'fall-back' if index else 'user'} {_field(survey, path)}"
    if not events.time:
        yield "time: the Kafka record's, which a file does not have"
    else:
        yield f"time {_field(survey, events.time)}"
        if survey.earliest_ms <= survey.latest_ms:
            yield f"  read as {to_text(survey.earliest_ms)} to {to_text(survey.latest_ms)}"
        if survey.latest_ms > now_ms() + UNIT_MS["h"]:
            yield f"  run would reject the latest as future: {advice.ADVICE[Reason.FUTURE]}"
    for path in sorted(survey.needs.fields):
        yield f"field {_field(survey, path)}"
        yield from (f"  {text}" for text in _mismatches(survey, path))
    yield from (f"warning: {text}" for text in survey.warnings.values())


def _mismatches(survey: _SampleSurvey, path: str) -> Iterator[str]:
    """Explain where the type of a field's values keeps them from meeting its conditions."""
    texts, wanted = survey.texts[path], survey.compared[path]
    ranged = path in survey.ranged
    others = {text for text in texts - {NESTED} if math.isnan(number_of(text))}
    if NESTED in texts and (wanted or ranged):
        yield (
            "an object or a list can never match a value, a group or a range; "
            f"name what is inside, as in {path}.NAME or {path}.0"
        )
    if ranged and others:
        yield "text that is not a number can never match a range"
        if all(map(_BASE64.fullmatch, others)):
            yield (
                "if it is a decimal in base64, as Debezium writes one, "
                "set the connector's decimal.handling.mode to string or double"
            )
    kinds = {_kind(text) for text in texts - {NESTED}}
    if wanted and kinds and "text" not in kinds and kinds.isdisjoint(map(_kind, wanted)):
        yield f"{' and '.join(sorted(kinds))} can never match the values that the config lists"


def _kind(text: str) -> str:
    if text.lower() in ("true", "false"):
        return "booleans"
    return "text" if math.isnan(number_of(text)) else "numbers"


def _field(survey: _SampleSurvey, path: str) -> str:
    types = sorted({_TYPES.get(kind, "lists or objects") for kind in survey.types[path]})
    if types:
        return f"{path!r}: {', '.join(types)}"
    if path in survey.key_paths:
        return f"{path!r}: a file has no keys"
    return f"{path!r}: not found; check its spelling and letter case"
