"""Android packs a library's relocations in a form (APS2) that glibc does not read."""

import struct
from collections.abc import Iterator

from elftools.elf.elffile import ELFFile

_ANDROID_RELA, _ANDROID_RELASZ, _RELA, _RELASZ = 0x60000011, 0x60000012, 7, 8
_SHARED_INFO, _SHARED_STEP, _SHARED_ADDEND, _HAS_ADDEND = 1, 2, 4, 8
_PAGE = 1 << 16


def unpack(elf: ELFFile, data: bytearray) -> None:
    """Append the plain table as a new segment, which takes the header of the note segment."""
    dynamic = elf.get_section_by_name(".dynamic")
    places = range(dynamic["sh_offset"], dynamic["sh_offset"] + dynamic["sh_size"], 16)
    tags = {struct.unpack_from("<q", data, at)[0]: at for at in places}
    if _ANDROID_RELA not in tags:
        return
    table = b"".join(_entries(_numbers(elf.get_section_by_name(".rela.dyn").data()[4:])))
    segments = list(elf.iter_segments())
    address = (max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments) // _PAGE + 1) * _PAGE
    data += bytes(-len(data) % _PAGE)
    note = max(index for index, segment in enumerate(segments) if segment["p_type"] == "PT_NOTE")
    header = (1, 4, len(data), address, address, len(table), len(table), _PAGE)
    struct.pack_into("<2I6Q", data, elf["e_phoff"] + note * elf["e_phentsize"], *header)
    struct.pack_into("<2q", data, tags[_ANDROID_RELA], _RELA, address)
    struct.pack_into("<2q", data, tags[_ANDROID_RELASZ], _RELASZ, len(table))
    data += table


def _numbers(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value - ((byte & 64) << (shift - 6))
            value = shift = 0


def _entries(numbers: Iterator[int]) -> Iterator[bytes]:
    left, offset, addend = next(numbers), next(numbers), 0
    while left:
        size, flags = next(numbers), next(numbers)
        step = next(numbers) if flags & _SHARED_STEP else None
        info = next(numbers) if flags & _SHARED_INFO else None
        if not flags & _HAS_ADDEND:
            addend = 0
        elif flags & _SHARED_ADDEND:
            addend += next(numbers)
        for _ in range(size):
            offset += next(numbers) if step is None else step
            kind = next(numbers) if info is None else info
            if flags & _HAS_ADDEND and not flags & _SHARED_ADDEND:
                addend += next(numbers)
            yield struct.pack("<3q", offset, kind, addend)
        left -= size
