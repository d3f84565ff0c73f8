"""A native library or executable, whatever its container."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mobilepack.binary.blob import Blob

_OVERLAP = 256  # longer than any text that is looked for


@dataclass(frozen=True)
class Section:
    name: str
    bytes: int
    debug: bool = False
    """Whether stripping removes it."""


@dataclass
class Library:
    container: str
    abi: str
    size: int
    sections: list[Section] = field(default_factory=list)
    symbols: list[Blob] = field(default_factory=list)
    """The tables that name what it exports and imports."""
    constants: list[Blob] = field(default_factory=list)
    """The sections that hold its string literals."""
    page_alignment: int | None = None
    """The smallest alignment of a loaded segment. ELF only."""
    android: bool = False
    executable: bool = False
    text_bytes: int = 0
    """The size of `__TEXT`, which the App Store limits."""

    def names(self, text: bytes) -> bool:
        return any(text in chunk for chunk in _overlapping(self.symbols))

    def holds(self, text: bytes) -> bool:
        return any(text in chunk for chunk in _overlapping(self.constants))

    def matches(self, pattern: bytes, tables: list[Blob]) -> Iterator[str]:
        """The first group of each match."""
        for chunk in _overlapping(tables):
            yield from (match[1].decode() for match in re.finditer(pattern, chunk))


def _overlapping(tables: list[Blob]) -> Iterator[bytes]:
    for table in tables:
        carried = b""
        for chunk in table.chunks():
            yield carried + chunk
            carried = chunk[-_OVERLAP:]
