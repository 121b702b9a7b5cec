"""Finds the records in JSON that is not one to a line: a large array, or indented objects."""

import json
import re
from collections.abc import Iterator

from panstream.errors import PanstreamError

_BETWEEN = re.compile(r"[\s,\[\]]*")
# Only the ends of values are wanted, and converting a number can fail or be slow.
_SCANNER = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)


def is_document(head: str) -> bool:
    """`head` is the start of a file. One damaged first line does not make JSON Lines a document."""
    first, _, rest = head.lstrip().partition("\n")
    if first.startswith("["):
        return bool(re.match(r"\[\s*[{\]]", head.lstrip())) and not (rest.strip() and _whole(first))
    return first.startswith("{") and not _whole(first) and bool(re.match(r'\s*["}]|\s+\{', rest))


def record_groups(chunks: Iterator[str], most_characters: int) -> Iterator[list[str]]:
    """Nothing marks where the next record starts, so a bad one ends the reading."""
    text, opened, records = "", 0, 0
    for chunk in chunks:
        text, place, group = text + chunk, 0, []
        while between := _BETWEEN.match(text, place):
            opened += between[0].count("[") - between[0].count("]")
            place = between.end()
            end = _end(text, place)
            # A number at the very end may go on in the next chunk.
            if end is None or (end == len(text) and not text.endswith("}")):
                break
            group.append(text[place:end])
            place = end
        text, records = text[place:], records + len(group)
        if group:
            yield group
        if len(text) > most_characters:
            break
    if text or opened:
        raise PanstreamError(
            f"record {records + 1:,} of this JSON document is cut off, is not valid JSON, or is "
            "over events.max_record_size; if one object holds all the events, list them with "
            "`jq -c '.FIELD[]'`"
        )


def _end(text: str, place: int) -> int | None:
    try:
        return _SCANNER.raw_decode(text, place)[1]
    except (ValueError, RecursionError):
        return None


def _whole(line: str) -> bool:
    return _end(line, 0) is not None
