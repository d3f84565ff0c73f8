"""Random access to bytes that are too many to hold: a file, a part of one, or a deflate stream."""

import io
import os
import struct
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zlib_ng import zlib_ng

CHUNK = 1 << 20
_PAGE = 4096
_MOST_CHECKPOINTS = 512  # each holds a 32 KB window


class Damaged(Exception):
    """The bytes are not what their own headers promise. The message completes "the file is damaged: ..."."""


class Blob(ABC):
    size: int

    @abstractmethod
    def _read(self, offset: int, length: int) -> bytes: ...

    def require(self, offset: int, length: int) -> None:
        if offset < 0 or length < 0:
            raise Damaged("it points outside itself")
        if offset + length > self.size:
            raise Damaged(f"it is cut short, with {self.size:,} bytes of at least {offset + length:,}")

    def read(self, offset: int, length: int) -> bytes:
        self.require(offset, length)
        return self._read(offset, length)

    def head(self, length: int) -> bytes:
        return self._read(0, min(length, self.size))

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def window(self, offset: int, size: int) -> "Blob":
        self.require(offset, size)
        return _Window(self, offset, size)

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK):
            yield self._read(offset, min(CHUNK, self.size - offset))

    def crc32(self) -> int:
        crc = 0
        for chunk in self.chunks():
            crc = zlib_ng.crc32(chunk, crc)
        return crc

    def stream(self) -> io.BufferedReader:
        return io.BufferedReader(_Stream(self))


class _File(Blob):
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.size = descriptor, os.fstat(descriptor).st_size

    def _read(self, offset: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, offset)


@contextmanager
def open_blob(path: Path) -> Iterator[Blob]:
    with path.open("rb", buffering=0) as file:
        yield _File(file.fileno())


class Memory(Blob):
    def __init__(self, data: bytes) -> None:
        self._data, self.size = data, len(data)

    def _read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]


class _Window(Blob):
    def __init__(self, whole: Blob, start: int, size: int) -> None:
        self._whole, self._start, self.size = whole, start, size

    def _read(self, offset: int, length: int) -> bytes:
        return self._whole._read(self._start + offset, length)

    def window(self, offset: int, size: int) -> Blob:
        self.require(offset, size)
        return _Window(self._whole, self._start + offset, size)


class Inflated(Blob):
    """A deflate stream. The inflater's state is kept at each block's start, so going back costs one block."""

    def __init__(self, packed: Blob, size: int) -> None:
        self._packed, self.size = packed, size
        self._block_size = CHUNK * (1 + size // (CHUNK * _MOST_CHECKPOINTS))
        self._checkpoints: list[tuple[Any, int]] = [(zlib_ng.decompressobj(-zlib_ng.MAX_WBITS), 0)]
        self._crc = 0
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        # Headers are small and scattered between the weights; pages keep them when their blocks have gone.
        self._pages: OrderedDict[int, bytes] = OrderedDict()

    def _read(self, offset: int, length: int) -> bytes:
        page, within = divmod(offset, _PAGE)
        if length and within + length <= _PAGE:
            data = _recall(self._pages, page, 2048, lambda n: self._gather(n * _PAGE, _PAGE))
            return data[within : within + length]
        return self._gather(offset, length)

    def crc32(self) -> int:
        """Summed as each block is first inflated, so what has been read is not inflated again."""
        while (len(self._checkpoints) - 1) * self._block_size < self.size:
            self._inflate(len(self._checkpoints) - 1)
        return self._crc

    def _gather(self, offset: int, length: int) -> bytes:
        parts, end = [], min(offset + length, self.size)
        while offset < end:
            index, within = divmod(offset, self._block_size)
            while len(self._checkpoints) <= index:
                self._inflate(len(self._checkpoints) - 1)
            parts.append(_recall(self._blocks, index, 6, self._inflate)[within : within + end - offset])
            offset += len(parts[-1])
        return b"".join(parts)

    def _inflate(self, index: int) -> bytes:
        saved, position = self._checkpoints[index]
        inflater, parts = saved.copy(), []
        missing = min(self._block_size, self.size - index * self._block_size)
        while missing:
            fed = self._packed.read(position, min(CHUNK // 4, self._packed.size - position))
            try:
                parts.append(inflater.decompress(fed, missing))
            except zlib_ng.error:  # type: ignore[misc]  # its stub calls the class an instance
                raise Damaged("its compressed data is corrupt") from None
            position += len(fed) - len(inflater.unconsumed_tail)
            missing -= len(parts[-1])
            if missing and (inflater.eof or not fed):
                raise Damaged("its compressed data ends early")
        block = b"".join(parts)
        if index + 1 == len(self._checkpoints):
            self._checkpoints.append((inflater, position))
            self._crc = zlib_ng.crc32(block, self._crc)
        return block


def _recall(cache: OrderedDict[int, bytes], key: int, most: int, make: Callable[[int], bytes]) -> bytes:
    if key in cache:
        cache.move_to_end(key)
    else:
        cache[key] = make(key)
        if len(cache) > most:
            cache.popitem(last=False)
    return cache[key]


class _Stream(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob, self._position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._blob.size - self._position))
        buffer[:length] = self._blob._read(self._position, length) if length else b""
        self._position += length
        return length
