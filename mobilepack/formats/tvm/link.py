"""Linking TVM's objects for any system, with the lld inside the ziglang package: no toolchain to install."""

import os
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from mobilepack.core.errors import ConversionFailed
from mobilepack.core.process import run_tool

_EMULATIONS = {"aarch64": "aarch64linux", "x86_64": "elf_x86_64"}
_SYSTEM_LIBRARIES = {"android": ("libm.so", "libc.so"), "linux": ("libm.so.6", "libc.so.6")}
_FLAGS = ("--gc-sections", "--icf=all", "--strip-all", "-z", "max-page-size=16384", "-z", "noexecstack")


def link(objects: Sequence[Path], system: str, library: Path) -> None:
    kernel, machine = system.split("-")
    zig = Path(str(metadata.distribution("ziglang").locate_file("ziglang/zig")))

    def lld(output: Path, name: str, *arguments: str | Path) -> Path:
        command = [
            zig,
            "ld.lld",
            "-shared",
            "-m",
            _EMULATIONS[machine],
            "-soname",
            name,
            "-o",
            output,
            *arguments,
        ]
        run_tool(command, failure="Linking the TVM library failed", error=ConversionFailed)
        return output

    # The code calls only the C and maths libraries. Empty stand-ins record their names, in place of a sysroot.
    stubs = [
        lld(objects[0].with_name(name), name, "-b", "binary", os.devnull)
        for name in _SYSTEM_LIBRARIES[kernel]
    ]
    lld(library, library.name, *_FLAGS, *objects, *stubs)
