"""Turns a file's bytes into lines of text, whatever the compression and the encoding."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any

import lz4.frame

from panstream.errors import PanstreamError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Real logs shrink 5 to 50 times. One short line, repeated, shrinks about 350 times.
_MOST_EXPANSION = 500
_EXPANSION_FREE_BYTES = 32 << 20
_CHUNK_CHARACTERS = 1 << 19
_KEPT_END_CHARACTERS = 200
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[P-_]\x2a\x4d\x18", zstd.open),
    "lz4": (rb"\x04\x22\x4d\x18", lz4.frame.open),
}


def _as_windows_1252(bad: Any) -> tuple[str, int]:
    # Bytes that are not UTF-8 are nearly always a Windows export.
    return bad.object[bad.start : bad.end].decode("cp1252", "backslashreplace"), bad.end


codecs.register_error("windows-1252", _as_windows_1252)


class _Counted(io.RawIOBase):
    """A raw stream under which `peek` sees far, however a pipe or a codec parcels out bytes."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._count = read, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._count

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        self._count += len(data)
        return len(data)


def unpacked(file: IO[bytes], on_read: Callable[[int], None]) -> tuple[Any, str | None]:
    """A buffered reader of the bytes, and the name of the compression that they were in."""

    def read(size: int) -> bytes:
        on_read(len(data := file.read(size)))
        return data

    def unpack(size: int) -> bytes:
        refuse_bombs(name, unpacker.tell(), packed.raw.tell())
        try:
            return bytes(unpacker.read(size))
        except Exception as error:  # each codec has errors of its own
            if getattr(error, "errno", None):
                raise
            raise PanstreamError(f"the {name} data is cut off or damaged") from None

    packed = io.BufferedReader(_Counted(read), 1 << 16)
    for name, (magic, opener) in _COMPRESSIONS.items():
        if re.match(magic, packed.peek()):
            unpacker = opener(packed)
            return io.BufferedReader(_Counted(unpack), 1 << 16), name
    return packed, None


def text_of(data: Any) -> tuple[Iterator[str], str]:
    """Chunks of text in which every line ends with a line feed, and the name of the encoding."""
    encoding = json.detect_encoding(data.peek()[:4])
    text = io.TextIOWrapper(data, encoding, "windows-1252" if "8" in encoding else "replace")
    return iter(lambda: text.read(_CHUNK_CHARACTERS), ""), encoding.upper().removesuffix("-SIG")


def line_blocks(
    chunks: Iterator[str], most_characters: int, broken: Callable[[str], str] = str
) -> Iterator[str]:
    """Whole lines, once `broken` has added line ends. One over the limit is cut, but stays over."""
    rest = ""
    for chunk in chunks:
        block, end, rest = broken(rest + chunk).rpartition("\n")
        if len(rest) > most_characters + _KEPT_END_CHARACTERS:
            # Whether a quoted cell is open at the line's end must survive the cut.
            marks = rest.count('"', most_characters + 1, -_KEPT_END_CHARACTERS) % 2
            rest = rest[: most_characters + 1] + '"' * marks + rest[-_KEPT_END_CHARACTERS:]
        if end:
            yield block + end
    if rest:
        yield rest + "\n"


def starts_with(file: IO[bytes], magic: bytes) -> bool:
    """Whether a file has this magic. A pipe never has: these formats keep an index at the end."""
    if not file.seekable():
        return False
    start, found = file.tell(), file.read(len(magic))
    file.seek(start)
    return found == magic


def refuse_bombs(name: str, unpacked_bytes: int, packed_bytes: int) -> None:
    if unpacked_bytes > max(_EXPANSION_FREE_BYTES, _MOST_EXPANSION * packed_bytes):
        way = f"pipe it in with `{name} -dc FILE`" if name in _COMPRESSIONS else "unpack it first"
        raise PanstreamError(
            f"the {name} data expands over {_MOST_EXPANSION} times, as a compression bomb does; "
            f"if you trust it, {way}"
        )
