"""FlatBuffers tables by slot number. The vendors' generated readers need the whole file in memory."""

import struct
from typing import Any

from mobilepack.binary.blob import Blob


class Table:
    def __init__(self, blob: Blob, position: int) -> None:
        self._blob, self._position = blob, position
        vtable = position - blob.unpack("<i", position)[0]
        vtable_bytes, table_bytes = blob.unpack("<HH", vtable)
        blob.require(position, table_bytes)
        self._slots = blob.unpack(f"<{max(0, vtable_bytes // 2 - 2)}H", vtable + 4)

    @classmethod
    def root(cls, blob: Blob) -> "Table":
        return cls(blob, blob.unpack("<I", 0)[0])

    def number(self, slot: int, code: str, default: int = 0) -> int:
        """`code` is the field's type, as `struct` writes it."""
        at = self._field(slot)
        return self._blob.unpack(f"<{code}", at)[0] if at else default

    def table(self, slot: int) -> "Table | None":
        at = self._field(slot)
        return Table(self._blob, self._follow(at)) if at else None

    def data(self, slot: int) -> Blob:
        return self._blob.window(*self._vector(slot))

    def text(self, slot: int) -> str:
        return self._blob.read(*self._vector(slot)).decode(errors="replace")

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        start, count = self._vector(slot)
        return struct.unpack(f"<{count}{code}", self._blob.read(start, count * struct.calcsize(code)))

    def tables(self, slot: int) -> list["Table"]:
        return [Table(self._blob, at) for at in self._targets(slot)]

    def texts(self, slot: int) -> list[str]:
        spans = ((at + 4, self._blob.unpack("<I", at)[0]) for at in self._targets(slot))
        return [self._blob.read(*span).decode(errors="replace") for span in spans]

    def _field(self, slot: int) -> int:
        offset = self._slots[slot] if slot < len(self._slots) else 0
        return offset and self._position + offset

    def _follow(self, at: int) -> int:
        return at + int(self._blob.unpack("<I", at)[0])

    def _vector(self, slot: int) -> tuple[int, int]:
        if not (at := self._field(slot)):
            return 0, 0
        start = self._follow(at)
        return start + 4, self._blob.unpack("<I", start)[0]

    def _targets(self, slot: int) -> list[int]:
        start, _ = self._vector(slot)
        return [start + 4 * n + offset for n, offset in enumerate(self.numbers(slot, "I"))]
