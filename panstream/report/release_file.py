"""The format of release files: how to read one, and the JSON Schema of its lines."""

import gzip
import io
import json
import math
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from panstream.clock import to_datetime
from panstream.config.schema.document import DIALECT
from panstream.config.values import zone_name
from panstream.errors import PanstreamError
from panstream.release import SCHEMA, UNITS, Difference, Estimate, Events, Privacy, Release, Window
from panstream.report.days import instant_ms, local_window

_MOST_K: float = 100_000
_MOST_NUMBER = 1e30
_MOST_COUNT = 10**15
_A_LIST = "this is a JSON list, not one release per line; convert it with: jq -c '.[]'"


class ReleaseFile(NamedTuple):
    releases: list[Release]
    # A sink that is writing, or that crashed, leaves a release cut short.
    cut_lines: list[int]


def parse_releases(data: bytes, name: str) -> ReleaseFile:
    result = ReleaseFile([], [])
    try:
        for number, line in enumerate(_lines(data), 1):
            try:
                if line:
                    result.releases.append(_release(line))
            except ValueError as error:
                if not _is_cut(line):
                    raise PanstreamError(f"{name}: line {number}: {error}") from None
                result.cut_lines.append(number)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise PanstreamError(f"{name}: the gzip data is cut off or damaged") from None
    return result


def _lines(data: bytes) -> Iterator[bytes]:
    """The file's lines in UTF-8, which is not what PowerShell's `>` writes."""
    raw = io.BytesIO(data)
    stream = gzip.GzipFile(fileobj=raw) if data.startswith(b"\x1f\x8b") else raw
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    for line in io.TextIOWrapper(stream, encoding=encoding, errors=errors):
        # Files that were joined bring their byte order marks along.
        yield line.lstrip("\ufeff").strip().encode(errors="surrogateescape")


def _is_cut(line: bytes) -> bool:
    try:
        # Half of a number would count as malformed.
        msgspec.json.decode(line.rstrip(b".eE+-"), type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return line.startswith(b"{") and "truncated" in str(error)
    return False


def _release(line: bytes) -> Release:
    try:
        release = Release.from_json(line.decode())
    except msgspec.ValidationError as error:
        raise ValueError(_why_not(line) or f"not a release: {error}") from None
    except UnicodeError:
        raise ValueError("the text is not UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        if line == b"[":
            raise ValueError(_A_LIST) from None
        cause = str(error).removeprefix("JSON is malformed: ")
        raise ValueError(
            f"not one whole JSON object: {cause}; each line must hold one release, "
            "as `jq -c` writes them"
        ) from None
    if release.schema > SCHEMA:
        raise ValueError(_why_not(line))
    _check_times(release)
    _check_numbers(release, "")
    if release.events:
        _check_events(release.events)
    return release


def _why_not(line: bytes) -> str | None:
    match msgspec.json.decode(line):
        case {"schema": int(schema)} if schema > SCHEMA:
            return f"this release has schema {schema}, and needs a newer panstream"
        case {"releases": list()}:
            return "this is a page of /api/v1/releases; convert it with: jq -c '.releases[]'"
        case [{"schema": _}, *_]:
            return _A_LIST
        case dict(fields) if "schema" not in fields:
            return "not a release; `panstream replay` makes releases from events"
    return None


def _check_times(release: Release) -> None:
    window = release.window
    times = {"window.start": window.start, "window.end": window.end, "as_of": release.as_of}
    if release.events:
        step = release.events.step
        times |= {"events.step.start": step.start, "events.step.end": step.end}
    for key, text in times.items():
        try:
            if text is not None:
                to_datetime(instant_ms(text))
        except (ValueError, OverflowError):
            raise ValueError(f"{key} is not a time such as 2026-03-01T00:00:00Z") from None
    if (window.start is None) != (window.end is None):
        raise ValueError("window.start and window.end must both be times, or both be null")
    if window.start and window.end and instant_ms(window.end) <= instant_ms(window.start):
        raise ValueError("window.end is not after window.start")
    _check_days(window, release.as_of, "window")
    if release.events:
        _check_days(release.events.step, release.as_of, "events.step")


def _check_days(window: Window, as_of: str | None, key: str) -> None:
    try:
        if window.timezone is not None:
            zone_name(window.timezone)
    except ValueError:
        raise ValueError(
            f"{key}.timezone is not an IANA time zone that this machine knows, such as Europe/Paris"
        ) from None
    try:
        local = local_window(window, as_of)
        for at_ms in (*local.span, local.as_of_ms) if window.start and window.end else ():
            to_datetime(at_ms)
    except OverflowError:
        raise ValueError(f"{key} reaches beyond the years 1 to 9999") from None


def _check_events(events: Events) -> None:
    start, end = events.step.start, events.step.end
    if start is None or end is None or instant_ms(end) <= instant_ms(start):
        raise ValueError("events.step needs a start, and an end after it")
    if not all(rate > 0 for rate in events.noise_rates):
        raise ValueError("events.noise_rates holds a rate that is not above 0")


def _check_numbers(record: msgspec.Struct, path: str) -> None:
    for key in record.__struct_fields__:
        value = getattr(record, key)
        if isinstance(value, int | float):
            least: float
            if key == "k":
                least, most = (0 if "pmf" in path else 1), _MOST_K
            elif key == "noisy_count":
                least, most = -_MOST_COUNT, _MOST_COUNT
            else:
                least = -_MOST_NUMBER if isinstance(record, Difference) else 0
                most = math.inf if key == "high" and value == math.inf else _MOST_NUMBER
            if not least <= value <= most:
                raise ValueError(f"{path}{key} is not between {least} and {most:g}")
        elif isinstance(value, msgspec.Struct):
            _check_numbers(value, f"{path}{key}.")
        elif isinstance(value, list):
            for place, item in enumerate(value):
                if isinstance(item, msgspec.Struct):
                    _check_numbers(item, f"{path}{key}[{place}].")


def release_schema() -> dict[str, Any]:
    _, records = msgspec.json.schema_components([Release], ref_template="#/$defs/{name}")
    estimates: list[type[Estimate]] = [Estimate, *Estimate.__subclasses__()]
    for estimate in estimates:
        least = {} if estimate is Difference else {"minimum": 0}
        records[estimate.__name__]["properties"] |= {
            "value": {"type": "number", **least},
            "low": {"type": "number", **least},
            # JSON has no infinity.
            "high": {"type": ["number", "null"], **least},
        }
    instant = {"type": ["string", "null"], "format": "date-time"}
    records[Window.__name__]["properties"] |= {"start": instant, "end": instant}
    records[Privacy.__name__]["properties"]["unit"]["enum"] = list(UNITS)
    records[Events.__name__]["properties"]["noise_rates"]["items"]["exclusiveMinimum"] = 0
    release = records.pop(Release.__name__)
    release["properties"] |= {"schema": {"const": SCHEMA}, "as_of": instant}
    return {"$schema": DIALECT, **release, "title": "panstream release", "$defs": records}
