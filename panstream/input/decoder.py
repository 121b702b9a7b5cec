"""Decodes Kafka records, in the formats that the config names for their values and keys."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from panstream.config.events import EventsConfig
from panstream.config.paths import steps_of
from panstream.errors import ConfigError
from panstream.input.columns import BatchBuilder, Rows, build_rows, value_paths
from panstream.input.formats.json_records import json_parser
from panstream.input.formats.parsing import Parser, SchemaError, needing_extra
from panstream.input.native.json_scanner import JsonScanner
from panstream.input.native.spans import Spans, pick
from panstream.input.registry.client import forget_lookups, shared_registry
from panstream.input.registry.parser import Registered, Values, schema_format
from panstream.input.times import every_zone
from panstream.input.values import Parts, as_text, places_of
from panstream.windows.batch import Batch, Reason, Times

_WITH_SCHEMAS = ("avro", "protobuf")
# As Python objects, records take many times their own size.
_PARSED_AT_ONCE = 8192


class Lookup(NamedTuple):
    # The first record that needs the schema, or the two of its key and its value.
    place: int
    # Blocks, and raises `RegistryUnavailableError` unless it settles what the record's ids mean.
    # Returns whether each stands for anything.
    run: Callable[[], bool]


class Decoder:
    """Decodes records without waiting. The caller first runs the `lookups` for them."""

    def __init__(self, builder: BatchBuilder, topics: tuple[str, ...] = ()) -> None:
        events, paths = builder.events, value_paths(builder)
        key_paths = [parts for path in builder.key_paths for parts in places_of(steps_of(path)[1:])]
        self._builder = builder
        if events.time or builder.needs.times:
            every_zone()  # or their being loaded would tell that a record had named one
        self._registered_values = _registered(events, topics, events.format, paths)
        self._registered_keys = _registered(events, topics, events.key_format, key_paths)
        values, keys = self._registered_values, self._registered_keys
        self._values = Parser(values.parse) if values else _value_parser(events, paths)
        self._keys = Parser(keys.parse) if keys else _key_parser(events.key_format, key_paths)
        self._scanner = JsonScanner(builder) if events.format == "json" else None
        self.reads_keys = bool(key_paths)
        self.registry = next((item.registry for item in (values, keys) if item), None)
        parts = {"value": (values, events.format), "key": (keys, events.key_format)}
        self._formats = {part: name for part, (registered, name) in parts.items() if registered}

    def keep_fresh(self) -> None:
        """Refresh the prefetched schemas if that is due, without waiting. Call it often."""
        if self.registry:
            self.registry.prefetched.keep_fresh(self._formats)

    def forget(self) -> None:
        """Drop all that records have left here. Never call it between `lookups` and `decode`."""
        for registered in filter(None, [self._registered_values, self._registered_keys]):
            registered.forget()
        forget_lookups()
        self._builder.forget()

    def lookups(self, values: Values, keys: Values | None = None) -> list[Lookup]:
        """The schemas that these records need and that are not at hand, in the records' order."""
        steps = defaultdict(list)
        for registered, items in (self._registered_values, values), (self._registered_keys, keys):
            if registered and items:
                for place, id_ in registered.unknown(items):
                    steps[place].append(functools.partial(registered.learn, id_))
        return [Lookup(place, functools.partial(_run_all, steps[place])) for place in sorted(steps)]

    def decode(
        self, values: Values, keys: Values | None = None, record_times_ms: Times | None = None
    ) -> Rows:
        events = self._builder.events
        typed = events.format in _WITH_SCHEMAS or events.key_format in _WITH_SCHEMAS
        parsed_keys = None
        if self.reads_keys and keys:
            parsed = self._keys.parse_all(keys, events.max_record_bytes)
            parsed_keys = [None if type(key) is Reason else key for key in parsed]

        def parsed_rows(places: NDArray[np.intp]) -> Rows:
            times_ms = None if record_times_ms is None else record_times_ms[places]
            their_keys = None if parsed_keys is None else pick(parsed_keys, places)
            records = self._values.parse_all(pick(values, places), events.max_record_bytes)
            return build_rows(self._builder, records, their_keys, times_ms, typed=typed)

        def plainly(places: NDArray[np.intp]) -> Rows:
            if places.size <= _PARSED_AT_ONCE:
                return parsed_rows(places)
            firsts = range(0, places.size, _PARSED_AT_ONCE)
            parts = {at: parsed_rows(places[at : at + _PARSED_AT_ONCE]) for at in firsts}
            origins = np.concatenate([at + part.origins for at, part in parts.items()])
            batches = [part.batch for part in parts.values()]
            return Rows(Batch.merged(batches, np.arange(origins.size)), origins)

        if self._scanner and self._scanner.usable:
            spans = Spans.of(values)
            return self._scanner.rows(spans, plainly, parsed_keys, record_times_ms, typed=typed)
        return plainly(np.arange(len(values)))


def _run_all(steps: Sequence[Callable[[], bool]]) -> bool:
    found = [step() for step in steps]
    return all(found)


def _registered(
    events: EventsConfig, topics: tuple[str, ...], name: str, paths: Sequence[Parts]
) -> Registered | None:
    if paths and events.registry and name in _WITH_SCHEMAS:
        with needing_extra(name):
            return Registered(shared_registry(events.registry, topics), name, paths)
    return None


def _value_parser(events: EventsConfig, paths: Sequence[Parts]) -> Parser:
    if events.format == "json":
        return json_parser(paths)
    try:
        return Parser(schema_format(events.format).from_file(paths, events))
    except (OSError, SchemaError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"events.schema_file: {events.schema_file}: {cause}") from None


def _key_parser(name: str, paths: Sequence[Parts]) -> Parser:
    if name == "json":
        return json_parser(paths)
    return Parser(_integer if name == "integer" else as_text)


def _integer(key: bytes) -> int | None:
    """Read a key as Kafka's IntegerSerializer and LongSerializer write one."""
    return int.from_bytes(key, signed=True) if len(key) in (4, 8) else None
