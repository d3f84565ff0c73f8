"""A native library or executable, whatever its container."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from mobilepack.binary.blob import Blob

MOST_TEXT = 24 << 20
"""How much of a table of names or constants is searched. Runtimes have a few megabytes; more is data."""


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
    debug: list[Blob] = field(default_factory=list)
    """The contents of the sections that stripping removes."""
    names: bytes = b""
    """The string table of the symbols that it exports and imports."""
    exported: bytes = b""
    """The names that it defines for others, each after a zero byte."""
    constants: bytes = b""
    """The sections that hold its string literals."""
    page_alignment: int | None = None
    """The smallest alignment of a loaded segment, for an ELF shared library."""
    android: bool = False
    text_bytes: int = 0
    """The size of `__TEXT`, which the App Store limits."""

    def export_names_at(self, offsets: Iterable[int]) -> None:
        self.exported = b"".join(b"\0" + self.names[at : self.names.find(b"\0", at)] for at in offsets)

    def add_constants(self, section: Blob) -> None:
        self.constants += section.head(MOST_TEXT - len(self.constants))

    def exports(self, *prefixes: bytes) -> bool:
        return any(b"\0" + prefix in self.exported for prefix in prefixes)

    def sole_constant(self, pattern: bytes) -> str | None:
        """The string literal that matches, if just one does. Runtimes keep their version so."""
        matches = re.finditer(pattern + b"\0", self.constants)
        whole = {match[0] for match in matches if self.constants[match.start() - 1] == 0}
        return whole.pop()[:-1].decode() if len(whole) == 1 else None
