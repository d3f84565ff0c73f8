"""The sections, exports and page alignment of an ELF file."""

import struct
from typing import Any

from mobilepack.binary.blob import Blob, Damaged
from mobilepack.binary.library import MOST_TEXT, Library, Section

MAGIC = b"\x7fELF"
_ABIS = {"EM_AARCH64": "arm64-v8a", "EM_ARM": "armeabi-v7a", "EM_X86_64": "x86_64", "EM_386": "x86"}
_STRIPPED = (".debug", ".zdebug", ".symtab", ".strtab")


def read(blob: Blob) -> Library:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        elf = ELFFile(blob.stream())
        # Only the raw headers: pyelftools' section objects parse whole hash tables, which takes seconds.
        segments = _headers(blob, elf.structs.Elf_Phdr, elf["e_phoff"], elf["e_phnum"])
        sections = _headers(blob, elf.structs.Elf_Shdr, elf["e_shoff"], elf["e_shoff"] and elf.num_sections())
        library = Library("ELF", _ABIS.get(elf["e_machine"], elf.get_machine_arch()), blob.size)
        loaded = [segment for segment in segments if segment.p_type == "PT_LOAD"]
        for segment in loaded:
            blob.require(segment.p_offset, segment.p_filesz)
        library.page_alignment = min((segment.p_align for segment in loaded), default=None)
        if sections:
            symbol = "<I2xH16x" if elf.elfclass == 64 else "<I10xH"
            _add_sections(library, blob, sections, sections[elf.get_shstrndx()], symbol)
        return library
    except (ELFError, LookupError, OverflowError, struct.error):
        raise Damaged("its ELF headers are cut short or corrupt") from None


def _headers(blob: Blob, layout: Any, start: int, count: int) -> list[Any]:
    step = layout.sizeof()
    table = blob.read(start, step * count)
    return [layout.parse(table[at : at + step]) for at in range(0, len(table), step)]


def _add_sections(library: Library, blob: Blob, sections: list[Any], titles: Any, symbol: str) -> None:
    def content(section: Any) -> Blob:
        return blob.window(section.sh_offset, section.sh_size)

    names = content(titles).head(MOST_TEXT)
    for section in sections:
        if section.sh_type in ("SHT_NULL", "SHT_NOBITS"):
            continue
        name = names[section.sh_name : names.find(b"\0", section.sh_name)][:256].decode(errors="replace")
        library.sections.append(Section(name, content(section).size, name.startswith(_STRIPPED)))
        library.android |= name == ".note.android.ident"
        if name.startswith(_STRIPPED):
            library.debug.append(content(section))
        elif name == ".rodata":
            library.add_constants(content(section))
        elif section.sh_type == "SHT_DYNSYM":
            library.names = content(sections[section.sh_link]).head(MOST_TEXT)
            symbols = struct.iter_unpack(symbol, content(section).head(MOST_TEXT))
            library.export_names_at(at for at, defined_in in symbols if defined_in)
