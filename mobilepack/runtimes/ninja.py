"""Compile C and C++ through ninja, into objects named for what went into them.

An object's name covers its files, flags and preamble, so objects of every manifest live side by side in one
folder and a build compiles only what no earlier one did. ninja adds header tracking, resuming and progress.
"""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_RULES = """\
rule compile
  command = $compiler $flags -MMD -MF $out.d -c $in -o $out
  depfile = $out.d
  deps = gcc
  description = $title
"""
_PRECOMPILED = "obj/prelude.pch"


@dataclass(frozen=True)
class Unit:
    """Files compiled as one, which spares parsing their common headers again. Paths are relative to the build."""

    files: tuple[str, ...]
    flags: tuple[str, ...] = ()
    prelude: bool = False
    preamble: str = ""
    """Source that comes before the files."""

    @property
    def object(self) -> str:
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:12]
        return f"obj/{PurePosixPath(self.files[0]).stem}-{digest}.o"


@dataclass(frozen=True)
class Compilers:
    """Command lines up to the per-file flags, and the header to precompile with the flags it needs."""

    c: tuple[str, ...]
    cxx: tuple[str, ...]
    prelude: str
    prelude_flags: tuple[str, ...]


def write_if_changed(path: Path, content: bytes) -> None:
    """Leave an equal file untouched, because ninja goes by modification times."""
    if not path.is_file() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def write_build(work: Path, compilers: Compilers, units: Sequence[Unit]) -> None:
    """Write `work/build.ninja`, whose default target is every unit's object."""
    header_flags = (*compilers.prelude_flags, "-x", "c++-header", "-fpch-instantiate-templates")
    text = [
        _RULES,
        _statement(_PRECOMPILED, compilers.prelude, compilers.cxx, header_flags, "shared headers"),
    ]
    for unit in dict.fromkeys(units):
        first = PurePosixPath(unit.files[0])
        source = unit.files[0]
        if len(unit.files) > 1 or unit.preamble:
            source = str(PurePosixPath(unit.object).with_suffix(first.suffix))
            includes = "".join(f'#include "../{file}"\n' for file in unit.files)
            write_if_changed(work / source, (unit.preamble + includes).encode())
        flags = unit.flags
        if unit.prelude:
            source, flags = f"{source} | {_PRECOMPILED}", (*flags, "-include-pch", _PRECOMPILED)
        compiler = compilers.c if first.suffix in {".c", ".S"} else compilers.cxx
        title = first.name + (f" and {len(unit.files) - 1} more" if len(unit.files) > 1 else "")
        text.append(_statement(unit.object, source, compiler, flags, title))
    write_if_changed(work / "build.ninja", "".join(text).encode())


def _statement(output: str, inputs: str, compiler: Sequence[str], flags: Sequence[str], title: str) -> str:
    values = {"compiler": shlex.join(compiler), "flags": shlex.join(flags), "title": title}
    lines = "".join(f"  {name} = {value.replace('$', '$$')}\n" for name, value in values.items())
    return f"build {output}: compile {inputs}\n{lines}"
