"""From a file's bytes to its text, whatever the compression and the encoding."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from panstream.errors import PanstreamError

PARQUET_MAGIC = b"PAR1"
# Real logs shrink 5 to 50 times. One short line, repeated, shrinks about 350 times.
MOST_EXPANSION = 500
EXPANSION_FREE_BYTES = 32 << 20

_CHUNK_CHARACTERS = 1 << 19
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
}
_UNREADABLE = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unzip it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    PARQUET_MAGIC: "Parquet, which can be read only from an uncompressed file, not from a pipe",
    b"Obj\x01": "an Avro container file; convert it to JSON Lines, such as with `fastavro FILE`",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it in with `zstd -dc FILE`",
}
_TAR_MAGIC = slice(257, 262)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Text:
    """`on_read` is told of the bytes taken from `file`, for a progress bar."""

    def __init__(self, file: Readable, on_read: Callable[[int], None]) -> None:
        self._on_read = on_read
        self._packed_bytes = self._unpacked_bytes = 0
        self.compression: str | None = None
        source = _buffered(file.read, self._count_packed)
        for name, (magic, opener) in _COMPRESSIONS.items():
            if self.compression is None and re.match(magic, source.peek(16)):
                self.compression, self._unpacker = name, opener(source)
                source = _buffered(self._unpack, self._count_unpacked)
        head = source.peek(512)
        if head[:4] in _UNREADABLE:
            raise PanstreamError(f"this is {_UNREADABLE[head[:4]]}")
        if head[_TAR_MAGIC] == b"ustar" and b"\0" in head[:100]:
            raise PanstreamError("this is a tar archive; unpack it, and name its files")
        self.encoding = json.detect_encoding(head[:4])
        errors = "panstream-windows-1252" if self.encoding.startswith("utf-8") else "replace"
        self._text = io.TextIOWrapper(source, encoding=self.encoding, errors=errors)

    def chunks(self) -> Iterator[str]:
        """Every kind of line end comes out as a line feed."""
        while chunk := self._text.read(_CHUNK_CHARACTERS):
            yield chunk

    def _unpack(self, size: int) -> bytes:
        try:
            data: bytes = self._unpacker.read(size)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):
                raise
            raise PanstreamError(f"the {self.compression} data is cut off or damaged") from None
        return data

    def _count_packed(self, size: int) -> None:
        self._packed_bytes += size
        self._on_read(size)

    def _count_unpacked(self, size: int) -> None:
        self._unpacked_bytes += size
        if self._unpacked_bytes > max(EXPANSION_FREE_BYTES, MOST_EXPANSION * self._packed_bytes):
            raise PanstreamError(
                f"the {self.compression} data expands over {MOST_EXPANSION} times, as a "
                "compression bomb does; if you trust it, pipe it in with "
                f"`{self.compression} -dc FILE`"
            )


def line_blocks(chunks: Iterator[str], most_characters: int) -> Iterator[str]:
    """Whole lines, each with its end. One over the limit may be cut, but stays over it."""
    pieces: list[str] = []
    size = 0
    for chunk in chunks:
        first_end, rest_start = chunk.find("\n"), chunk.rfind("\n") + 1
        if rest_start:
            first = "".join([*pieces, chunk[:first_end]])[: most_characters + 1]
            pieces, size = [], 0
            yield first + chunk[first_end:rest_start]
        if size <= most_characters:
            pieces.append(chunk[rest_start:])
            size += len(pieces[-1])
    if size:
        yield "".join(pieces)[: most_characters + 1] + "\n"


def line_groups(chunks: Iterator[str], most_characters: int) -> Iterator[list[str]]:
    """The same lines, without their ends."""
    return (block.split("\n")[:-1] for block in line_blocks(chunks, most_characters))


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 are nearly always a Windows export."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "surrogateescape"), error.end


codecs.register_error("panstream-windows-1252", _as_windows_1252)


def _buffered(read: Callable[[int], bytes], on_read: Callable[[int], None]) -> io.BufferedReader:
    """A reader whose `peek` sees a whole buffer, however a pipe or gzip parcels out its bytes."""

    class Source(io.RawIOBase):
        def readable(self) -> bool:
            return True

        def readinto(self, buffer: Any) -> int:
            data = read(len(buffer))
            buffer[: len(data)] = data
            on_read(len(data))
            return len(data)

    return io.BufferedReader(Source(), 1 << 16)
