"""Lets an old torch wheel load without its GPU libraries, which are most of the download and are never called.

On x86-64 Linux, torch names cuDNN, cuBLAS and others as dependencies of its GPU library. Each gets a stand-in
that defines the same functions, all of which answer "not initialized". The CPU library is left as it is.
"""

import re
import struct
from pathlib import Path

_LEFT_OUT = re.compile(r"lib(cublas|cudnn|cufft|curand|cusparse|nccl)\w*\.so\.\d+")
_RETURN_ONE = bytes.fromhex("b801000000c3")  # mov eax, 1; ret
_PAGE = 4096


def add_stubs(venv: Path) -> None:
    from elftools.elf.elffile import ELFFile

    for folder in venv.glob("lib/python*/site-packages/torch/lib"):
        strings: set[str] = set()
        for library in folder.glob("libtorch*.so"):
            with library.open("rb") as stream:
                if table := ELFFile(stream).get_section_by_name(".dynstr"):
                    strings.update(table.data().decode().split("\0"))
        for name in strings:
            if match := _LEFT_OUT.fullmatch(name):
                functions = sorted(text for text in strings if text.startswith(match[1]))
                (folder / name).write_bytes(_library(name, functions))


def _library(name: str, functions: list[str]) -> bytes:
    """An x86-64 shared object. As in NVIDIA's own, its symbols carry the library's name as their version."""
    count = len(functions)
    strings, symbols = f"\0{name}\0".encode(), bytes(24)
    for function in functions:
        symbols += struct.pack("<IBBHQQ", len(strings), 0x12, 0, 1, _PAGE, len(_RETURN_ONE))
        strings += f"{function}\0".encode()
    versions = b"".join(
        struct.pack("<4H5I", 1, index == 1, index, 1, _elf_hash(name), 20, following, 1, 0)
        for index, following in ((1, 28), (2, 0))
    )
    tables = {
        4: struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count)),  # DT_HASH: one chain
        5: strings,  # DT_STRTAB
        6: symbols,  # DT_SYMTAB
        0x6FFFFFF0: struct.pack(f"<{count + 1}H", 0, *[2] * count),  # DT_VERSYM
        0x6FFFFFFC: versions,  # DT_VERDEF
    }
    tags = {10: len(strings), 11: 24, 14: 1, 0x6FFFFFFD: 2}  # DT_STRSZ, DT_SYMENT, DT_SONAME, DT_VERDEFNUM
    data = b""
    for tag, table in tables.items():
        tags[tag] = 2 * _PAGE + len(data)
        data += table + bytes(-len(table) % 8)
    dynamic = b"".join(struct.pack("<QQ", *entry) for entry in (*tags.items(), (0, 0)))
    segments = (  # type, permissions, address, size
        (1, 5, 0, 2 * _PAGE),
        (1, 6, 2 * _PAGE, len(data) + len(dynamic)),
        (2, 6, 2 * _PAGE + len(data), len(dynamic)),
        (0x6474E551, 6, 0, 0),  # PT_GNU_STACK: without it, the library would ask for an executable stack
    )
    header = struct.pack(
        "<16sHHI3QI6H", b"\x7fELF\2\1\1", 3, 62, 1, 0, 64, 0, 0, 64, 56, len(segments), 64, 0, 0
    )
    for kind, permissions, address, size in segments:
        header += struct.pack("<II6Q", kind, permissions, address, address, address, size, size, _PAGE)
    return header.ljust(_PAGE, b"\0") + _RETURN_ONE.ljust(_PAGE, b"\0") + data + dynamic


def _elf_hash(name: str) -> int:
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value
