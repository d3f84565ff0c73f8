"""The sections and exports of a Mach-O file, as <mach-o/loader.h> and <mach-o/fat.h> lay them out."""

import struct

from mobilepack.binary.blob import Blob, Damaged
from mobilepack.binary.library import MOST_TEXT, Library, Section

MAGIC = b"\xcf\xfa\xed\xfe"
_FAT_MAGIC = b"\xca\xfe\xba\xbe"
_ABIS = {0x0100000C: "arm64", 0x01000007: "x86_64", 12: "armv7", 7: "i386"}
_SEGMENT, _SYMTAB, _DYSYMTAB = 0x19, 0x2, 0xB
_ZERO_FILLED = (0x1, 0xC, 0x12)
_SYMBOL_BYTES = 16


def slices(blob: Blob) -> list[tuple[str, Blob]]:
    """Each architecture of a universal binary; none for any other file."""
    head = blob.head(8)
    count = int.from_bytes(head[4:], "big")
    if not head.startswith(_FAT_MAGIC) or count >= 45:  # a Java class has the same magic, then its version
        return []
    found = [blob.unpack(">I4xII4x", 8 + 20 * n) for n in range(count)]
    return [(_abi(cpu), blob.window(offset, size)) for cpu, offset, size in found]


def _abi(cpu: int) -> str:
    return _ABIS.get(cpu, f"CPU {cpu:#x}")


def _name(field: bytes) -> str:
    return field.rstrip(b"\0").decode(errors="replace")


def read(blob: Blob) -> Library:
    cpu, count = blob.unpack("<4xI8xI", 0)
    library = Library("Mach-O", _abi(cpu), blob.size)
    commands: dict[int, int] = {}
    position, linkedit = 32, 0
    for _ in range(count):
        command, length = blob.unpack("<II", position)
        if length < 8:
            raise Damaged("its Mach-O headers are corrupt")
        commands[command] = position
        if command == _SEGMENT:
            linkedit += _add_segment(library, blob, position)
        position += length
    local = _add_symbols(library, blob, commands) if {_SYMTAB, _DYSYMTAB} <= commands.keys() else 0
    local = min(local, linkedit)
    library.sections += [
        Section("__LINKEDIT", linkedit - local),
        Section("__LINKEDIT (local symbols)", local, True),
    ]
    return library


def _add_segment(library: Library, blob: Blob, position: int) -> int:
    """Returns the segment's size if it is `__LINKEDIT`, which has no sections."""
    field, start, size, count = blob.unpack("<8x16s16xQQ8xI", position)
    blob.require(start, size)
    segment = _name(field)
    if segment == "__TEXT":
        library.text_bytes = size
    for n in range(count):
        title, length, offset, flags = blob.unpack("<16s24xQI12xI", position + 72 + 80 * n)
        if offset and flags & 0xFF not in _ZERO_FILLED:
            library.sections.append(Section(f"{segment},{_name(title)}", length, segment == "__DWARF"))
            if segment == "__DWARF":
                library.debug.append(blob.window(offset, length))
            elif _name(title) == "__cstring":
                library.add_constants(blob.window(offset, length))
    return size if segment == "__LINKEDIT" else 0


def _add_symbols(library: Library, blob: Blob, commands: dict[int, int]) -> int:
    """Returns about how many bytes the local symbols take: they share their string table with the others."""
    table, total, names, names_size = blob.unpack("<8xIIII", commands[_SYMTAB])
    local, first, defined = blob.unpack("<12xIII", commands[_DYSYMTAB])
    library.names = blob.window(names, names_size).head(MOST_TEXT)
    library.debug += (
        [blob.window(table, local * _SYMBOL_BYTES), blob.window(names, names_size)] if local else []
    )
    symbols = blob.window(table + first * _SYMBOL_BYTES, defined * _SYMBOL_BYTES).head(MOST_TEXT)
    library.export_names_at(at + 1 for (at,) in struct.iter_unpack("<I12x", symbols))  # past C's underscore
    return int(local * (_SYMBOL_BYTES + names_size / max(total, 1)))
