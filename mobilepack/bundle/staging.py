"""A bundle appears whole or not at all: it is written beside its place, then swapped in by one rename."""

import contextlib
import ctypes
import json
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from mobilepack.bundle.folder import RECORD_FILE
from mobilepack.core import progress
from mobilepack.core.errors import MobilepackError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True)
class Stage:
    destination: Path
    work: Path

    @property
    def folder(self) -> Path:
        """Where the new bundle is written."""
        return self.work / "bundle"

    @property
    def scratch(self) -> Path:
        return self.work / "scratch"

    @property
    def failed(self) -> Path:
        return self.destination.with_name(f"{self.destination.name}.failed")

    @property
    def has_previous(self) -> bool:
        return (self.destination / RECORD_FILE).exists()

    def publish(self) -> None:
        _replace(self.destination.resolve(), self.folder)
        if (self.failed / RECORD_FILE).exists():
            _remove_own_files(self.failed)

    def keep_failed(self) -> Path | None:
        """Put the attempt apart for diagnosis, unless that name is taken by someone else's files."""
        try:
            check_destination(self.failed)
        except MobilepackError:
            return None
        _replace(self.failed.resolve(), self.folder)
        return self.failed


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Stage]:
    """Builds for one destination take turns, so what a killed one left behind is safe to clear."""
    if not destination.name or destination.name == "..":
        destination = destination.resolve()
    place = destination.resolve()
    check_destination(destination)
    place.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(place.with_name(f".{place.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        progress.report(f"Waiting for another build of {destination}")
        lock.acquire()
    stage = Stage(destination, place.with_name(f".{place.name}.partial"))
    try:
        if (stage.work / "previous").exists() and not place.exists():
            (stage.work / "previous").rename(place)
        shutil.rmtree(stage.work, ignore_errors=True)
        stage.folder.mkdir(parents=True)
        stage.scratch.mkdir()
        yield stage
    finally:
        shutil.rmtree(stage.work, ignore_errors=True)
        lock.release()


def check_destination(destination: Path) -> None:
    if destination.exists() and not destination.is_dir():
        raise MobilepackError(f"{destination} is a file. Pass -o with a folder for the bundle.")
    if destination.is_mount():
        raise MobilepackError(
            f"{destination} is a mount point, which cannot be swapped whole. Pass -o {destination / 'bundle'}"
        )
    if destination.is_dir() and _own_files(destination) is None:
        names = [path.name for path in destination.iterdir() if not path.name.startswith(".")]
        if names:
            raise MobilepackError(
                f"{destination} is not a bundle, and holds files that mobilepack did not write ({names[0]}). "
                "Pass -o with a new or empty folder."
            )


def _own_files(folder: Path) -> set[str] | None:
    try:
        record = json.loads((folder / RECORD_FILE).read_bytes())
        return {RECORD_FILE, *record["files"]} if "format_version" in record else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _entries(folder: Path) -> Iterator[tuple[Path, bool]]:
    """All that is under a folder, parents first, and whether mobilepack wrote it."""
    own = _own_files(folder) or set()
    own |= {parent.as_posix() for name in own for parent in Path(name).parents}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            yield path, path.relative_to(folder).as_posix() in own


def _remove_own_files(folder: Path) -> None:
    for path in reversed([folder, *(path for path, own in _entries(folder) if own)]):
        with contextlib.suppress(OSError):  # a folder that still holds the user's files stays
            path.rmdir() if path.is_dir() else path.unlink()


def _replace(destination: Path, new: Path) -> None:
    for path in new.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)  # a full disk may show only now
        os.close(descriptor)
    if not destination.exists():
        new.rename(destination)
        return
    check_destination(destination)
    for path in [path for path, own in _entries(destination) if not own]:
        _carry_over(path, new / path.relative_to(destination))
    standing_inside = Path.cwd().is_relative_to(destination) and Path.cwd()
    if not _exchange(new, destination):
        previous = new.with_name("previous")
        destination.rename(previous)
        try:
            new.rename(destination)
        except BaseException:
            previous.rename(destination)
            raise
    if standing_inside:
        os.chdir(standing_inside)


def _carry_over(path: Path, target: Path) -> None:
    """Keep a file that the user put in the old bundle."""
    if path.is_dir() and not path.is_symlink():
        target.mkdir(parents=True, exist_ok=True)
        return
    if target.exists():
        raise MobilepackError(
            f"{path} was not written by mobilepack, and the new bundle needs its name. Move it."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(path, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(path, target, follow_symlinks=False)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically. False where the file system cannot."""
    libc = ctypes.CDLL(None)
    if sys.platform == "darwin":
        return bool(libc.renamex_np(bytes(first), bytes(second), _RENAME_EXCHANGE) == 0)
    swap = getattr(libc, "renameat2", None)
    return bool(swap and swap(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0)
