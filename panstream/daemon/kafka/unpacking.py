"""Decompresses a batch of records a step at a time, so that a small one cannot fill the memory."""

import functools
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import cramjam
import lz4.frame
from aiokafka.errors import CorruptRecordException, UnsupportedCodecError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LEAST_STEP_BYTES, _MOST_STEP_BYTES = 4 << 10, 1 << 20
# Java frames its Snappy blocks, after this mark and two version numbers. librdkafka does not.
_XERIAL_MARK, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16
# Snappy's densest element makes 64 bytes of 3.
_MOST_SNAPPY_EXPANSION = 22
_DAMAGE = (
    *(EOFError, RuntimeError, gzip.BadGzipFile),
    *(zlib.error, zstd.ZstdError, cramjam.DecompressionError),
)


def steps(codec: int, packed: memoryview) -> Iterator[bytes]:
    """Decompresses in steps, each of at most 1 MiB or of one Snappy block."""
    if codec not in _CODECS:
        raise UnsupportedCodecError(f"no compression has the number {codec}")
    # Some libraries allocate a whole step ahead, and the wiping allocator then wipes all of it.
    step_bytes = min(max(8 * len(packed), _LEAST_STEP_BYTES), _MOST_STEP_BYTES)
    try:
        yield from _CODECS[codec](packed, step_bytes)
    except _DAMAGE:
        raise CorruptRecordException("a batch cannot be decompressed") from None


def as_file(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(filter(None, chunks)))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def _gzip(packed: memoryview, step_bytes: int) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
        while step := file.read(step_bytes):
            yield step


def _snappy(packed: memoryview, _step_bytes: int) -> Iterator[bytes]:
    for block in _snappy_blocks(packed):
        if cramjam.snappy.decompress_raw_len(block) > _MOST_SNAPPY_EXPANSION * len(block):
            raise EOFError
        yield bytes(cramjam.snappy.decompress_raw(block))


def _snappy_blocks(packed: memoryview) -> Iterator[memoryview]:
    if packed[: len(_XERIAL_MARK)] != _XERIAL_MARK:
        yield packed
        return
    rest = packed[_XERIAL_HEADER_BYTES:]
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        yield rest[4:end]
        rest = rest[end:]


def _frames(decompressor: Callable[[], Any], packed: Any, step_bytes: int) -> Iterator[bytes]:
    while packed:
        frame = decompressor()
        yield frame.decompress(packed, step_bytes)
        while not frame.eof:
            step = frame.decompress(b"", step_bytes)
            if not (step or frame.eof):
                raise EOFError
            yield step
        packed = frame.unused_data


_CODECS: dict[int, Callable[[memoryview, int], Iterator[bytes]]] = {
    1: _gzip,
    2: _snappy,
    3: functools.partial(_frames, lz4.frame.LZ4FrameDecompressor),
    4: functools.partial(_frames, zstd.ZstdDecompressor),
}
