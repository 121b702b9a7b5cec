"""Finds the records in JSON: one to a line, back to back, in a large array, or indented."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence

import numpy as np

from panstream.errors import PanstreamError
from panstream.input.files.unpacking import line_blocks
from panstream.input.native.spans import lines_of

RECORD_START = re.compile(r'[\x1e\s]*"?(\[\s*"?)?\{')

# Valid JSON never has this, not even in a string: a closing quotation mark comes before , : ] or }
_SEAM = re.compile(r'\}[ \t]*(?=\{[ \t]*"[ \t]*[^\s,:\]}])')
_BETWEEN = re.compile(r"[\s,\[\]]*")
_MARKS = re.compile(r'\\.?|["\[\]{}]', re.DOTALL)
_NO_END_OF_A_VALUE = re.compile(r"\s*[^\s,:\]}]")
# Only the ends of values are wanted, and converting a number can fail or be slow.
_SCANNER = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)
# An error this near the end of the text may mean only that the value goes on.
_LONGEST_WORD = 12


def is_document(head: str) -> bool:
    """Whether a file that starts so is one JSON document, not JSON Lines with a bad first line."""
    first, _, rest = head.lstrip().partition("\n")
    if first.startswith("["):
        listed = re.match(r'\[\s*("?\{|\])', head.lstrip())
        return bool(listed) and not (rest.strip() and _is_whole(first))
    indented = re.match(r'\s*("[^{]|\})|\s+\{', rest)
    return first.startswith("{") and bool(indented) and not _is_whole(first)


def line_records(chunks: Iterator[str], most_characters: int) -> Iterator[Sequence[str]]:
    for block in line_blocks(chunks, most_characters, lambda text: _SEAM.sub("}\n", text)):
        lines = lines_of(block)
        if (np.frombuffer(lines.data, np.uint8)[lines.spans["start"]] == ord("{")).all():
            yield lines
        else:
            yield [line for line in lines if line.strip() or len(line) > most_characters]


def document_records(chunks: Iterator[str], most_characters: int) -> Iterator[list[str]]:
    # Nothing marks where the next record starts, so one that is not JSON ends the reading.
    text, opened, records = "", 0, 0
    try:
        for chunk in itertools.chain(chunks, [" "]):
            text, place, group = text + chunk, 0, []
            while between := _BETWEEN.match(text, place):
                opened += between[0].count("[") - between[0].count("]")
                place = between.end()
                try:
                    end = _SCANNER.raw_decode(text, place)[1]
                except (json.JSONDecodeError, RecursionError) as error:
                    if isinstance(error, json.JSONDecodeError):
                        if error.pos < len(text) - _LONGEST_WORD and "Unterm" not in error.msg:
                            raise
                        if len(text) - place <= most_characters:
                            break
                    record, text = _pass_over(text[place:], chunks, most_characters)
                    group.append(record)
                    place, records = 0, records + 1
                    continue
                # A number at the very end may go on in the next chunk.
                if end == len(text):
                    break
                group.append(text[place:end])
                place, records = end, records + 1
            text = text[place:]
            yield group
    except ValueError:
        opened = 1
    if text or opened:
        raise PanstreamError(
            f"record {records + 1:,} of this JSON document is cut off, or is not valid JSON"
        )


def _pass_over(text: str, chunks: Iterator[str], most_characters: int) -> tuple[str, str]:
    """The start of a record too large or too deep for the parser, and the text after its end.

    A mark that is out of place is an error, or a later one could close it over other records.
    """
    kept, depth, quoted, skip, ended = "", 0, False, 0, False
    for chunk in itertools.chain([text], chunks):
        start, skip = skip, 0
        after = 0
        for mark in _MARKS.finditer(chunk, start):
            if ended and _NO_END_OF_A_VALUE.match(chunk, after):
                raise ValueError
            skip = mark[0] == "\\"
            quoted ^= mark[0] == '"'
            depth += 0 if quoted else (mark[0] in "[{") - (mark[0] in "]}")
            if not depth and not quoted:
                return kept + chunk[: mark.end()], chunk[mark.end() :]
            ended, after = not quoted and mark[0] in '"]}', mark.end()
        if ended and _NO_END_OF_A_VALUE.match(chunk, after):
            raise ValueError
        ended = ended and not chunk[after:].strip()
        kept = (kept + chunk)[: most_characters + 1]
    raise ValueError


def _is_whole(line: str) -> bool:
    try:
        return bool(_SCANNER.raw_decode(line))
    except (ValueError, RecursionError):
        return False
