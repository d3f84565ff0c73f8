"""A zip archive's entries, read in place."""

import io
import zipfile
from dataclasses import dataclass

from mobilepack.binary.blob import Blob, Damaged, Inflated

MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
MOST_ENTRIES = 150_000
_LONGEST_DIRECTORY = 64 << 20
_LOCAL_HEADER = 30


class Refused(Exception):
    """An archive that may be sound, but is past a limit. The message completes "it ..."."""


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    size: int
    crc: int
    compressed: bool
    offset: int
    """Where its data starts in the archive."""
    packed: Blob

    def open(self) -> Blob:
        return Inflated(self.packed, self.size) if self.compressed else self.packed


class _Counting(io.BufferedReader):
    """zipfile reads the directory in one call, and then spends seconds on a million entries. Count first."""

    def read(self, size: int | None = -1, /) -> bytes:
        if (size or 0) <= _LONGEST_DIRECTORY and (data := super().read(size)).count(
            b"PK\x01\x02"
        ) <= MOST_ENTRIES:
            return data
        raise Refused(f"lists more than the limit of {MOST_ENTRIES:,} entries, or of 64 MiB for their names")


def entries(blob: Blob) -> list[Entry]:
    """The files, in the order in which they lie."""
    try:
        with zipfile.ZipFile(_Counting(blob.stream().detach())) as archive:
            listed = sorted(archive.infolist(), key=lambda info: info.header_offset)
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError):
        raise Damaged("it is cut short, or its list of entries is corrupt") from None
    if not listed and blob.head(4) == MAGIC[0]:
        raise Damaged("it is cut short")
    found, end = [], 0
    for info in listed:
        if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Damaged(
                "its entries are encrypted, or compressed by another method than deflate, which no phone reads"
            )
        magic, name_bytes, extra_bytes = blob.unpack("<4s22xHH", info.header_offset)
        compressed = info.compress_type == zipfile.ZIP_DEFLATED
        if (
            magic != MAGIC[0]
            or info.header_offset < end
            or not (compressed or info.file_size == info.compress_size)
        ):
            raise Damaged("its entries overlap, or are not where its list says")
        offset = info.header_offset + _LOCAL_HEADER + name_bytes + extra_bytes
        end = offset + info.compress_size
        if not info.filename.endswith("/") or info.file_size:
            packed = blob.window(offset, info.compress_size)
            found.append(Entry(info.filename, info.file_size, info.CRC, compressed, offset, packed))
    if listed and listed[0].header_offset and blob.head(4) == MAGIC[0] and _is_tail_of_inner(blob, listed[0]):
        raise Damaged("it is cut short")
    return found


def _is_tail_of_inner(blob: Blob, first: zipfile.ZipInfo) -> bool:
    """An archive that has lost its end can show the list of one stored inside it, which starts as an entry's data."""
    before = blob.read(start := max(0, first.header_offset - (1 << 17)), first.header_offset - start)
    header = start + before.rfind(MAGIC[0])
    return (
        header >= start and header + _LOCAL_HEADER + sum(blob.unpack("<26xHH", header)) == first.header_offset
    )
