"""A runtime build as data, so that the same commands can be run here or printed for another machine.

Commands name places only through ${WORK}, ${SOURCE}, ${PYTHON}, ${JOBS}, ${NDK} and ${SDK}. They therefore hold
none of the user's text, and mean the same on every machine.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mobilepack.core.errors import MobilepackError
from mobilepack.runtimes.targets import Target
from mobilepack.runtimes.tools import Need

_SHELL_VALUES = {
    "PYTHON": '"${PYTHON:-python3}"',
    "JOBS": '"${JOBS:-$(getconf _NPROCESSORS_ONLN)}"',
    "NDK": '"${ANDROID_NDK_HOME:?set it to the Android NDK}"',
    "SDK": '"${ANDROID_HOME:?set it to the Android SDK}"',
}


@dataclass(frozen=True)
class Request:
    manifest: str
    """Merged, in the vendor's own syntax."""
    models: tuple[Path, ...]
    version: str
    """Of the runtime that the bundles were built for."""
    target: Target
    source: Path | None

    def source_version(self, file: str, project: str) -> str | None:
        """The first version in that file of the user's checkout, or None when the vendor's release is used."""
        if self.source is None:
            return None
        path = self.source / file
        found = re.search(rb"\d+\.\d+\.\d+", path.read_bytes()) if path.is_file() else None
        if found is None:
            raise MobilepackError(
                f"{self.source} is not the source of {project}: there is no version in its {file}. "
                "Name a checkout, or leave out --source."
            )
        return found[0].decode()


@dataclass(frozen=True)
class Step:
    """Run again after an interrupt, so it must pick up where it stopped, or at least do no harm."""

    title: str
    command: tuple[str, ...]
    cwd: str = "${WORK}"
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Release:
    """Where the vendor publishes the source."""

    repository: str
    tag: str
    submodules: bool = False

    @property
    def folder(self) -> str:
        """The repository's own name, which ExecuTorch's includes depend on."""
        return Path(self.repository).stem

    def clone(self, destination: str) -> tuple[str, ...]:
        nested = ("--recurse-submodules", "--shallow-submodules") if self.submodules else ()
        return ("git", "clone", "--depth=1", f"--branch={self.tag}", *nested, self.repository, destination)


@dataclass(frozen=True)
class Plan:
    version: str
    """Of the runtime that comes out, which is the source's."""
    release: Release
    needs: tuple[Need, ...]
    files: Mapping[str, str | Path]
    """Written into ${WORK} first: a text, or a file to copy."""
    steps: tuple[Step, ...]
    product: str
    """The file or folder that ships, relative to ${WORK}."""
    notes: tuple[str, ...] = ()


class Reducer(Protocol):
    """A format's `reduce` module. It may also have `prepare_source(folder)`, which fills a --source folder."""

    def plan(self, request: Request) -> Plan:
        """Imports no framework, and runs no tool."""


def script(plan: Plan, source: Path | None) -> str:
    """The plan as a POSIX shell script."""
    return "\n".join(_lines(plan, source)) + "\n"


def _lines(plan: Plan, source: Path | None) -> Iterator[str]:
    yield "#!/bin/sh"
    yield from (f"# {note}" for note in plan.notes)
    yield from dict.fromkeys(f"# Needs {need.what}: {need.how}" for need in plan.needs)
    yield 'set -eu\nWORK="${WORK:-$PWD/runtime-build}"\nmkdir -p "$WORK"'
    used = repr(plan.steps)
    yield from (f"{name}={value}" for name, value in _SHELL_VALUES.items() if f"${{{name}}}" in used)
    if source:
        yield f'[ -n "${{SOURCE:-}}" ] || SOURCE={shlex.quote(str(source))}'
    else:
        yield f'SOURCE="${{SOURCE:-$WORK/{plan.release.folder}}}"'
        yield f'[ -d "$SOURCE" ] || {_command(plan.release.clone("${SOURCE}"))}'
    for name, content in plan.files.items():
        fill = (
            f"cp {shlex.quote(str(content))}"
            if isinstance(content, Path)
            else f"printf %s {shlex.quote(content)} >"
        )
        yield f'\n{fill} "$WORK/{name}"'
    for step in plan.steps:
        settings = "".join(f"{name}={_word(value)} " for name, value in step.env.items())
        yield f"\n# {step.title}\n(cd {_word(step.cwd)} && {settings}{_command(step.command)})"
    yield f'\necho "Built $WORK/{plan.product}"'


def _command(words: tuple[str, ...]) -> str:
    return " ".join(map(_word, words))


def _word(word: str) -> str:
    pieces = re.split(r"(\$\{[A-Z]+\})", word)
    return (
        "".join(
            f'"{piece}"' if index % 2 else shlex.quote(piece) for index, piece in enumerate(pieces) if piece
        )
        or "''"
    )
