"""Reading every file of an archive or a folder once, in place: its checksum, and what it is."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from mobilepack.binary import archive, macho
from mobilepack.binary.archive import MOST_ENTRIES, Entry, Refused
from mobilepack.binary.blob import Blob, Damaged, Memory, open_blob
from mobilepack.core.errors import MobilepackError
from mobilepack.formats import facts
from mobilepack.sizing import contents
from mobilepack.sizing.results import File
from mobilepack.sizing.units import printable, readable

MOST_NESTING = 4
MOST_EXPANSION = 100
FREE_EXPANSION_BYTES = 10**9
"""Any archive may unpack to this much, however small it is."""
_SMALL = 1 << 17
_THREADS = 2  # each holds tens of megabytes; inflating is done without the interpreter's lock
_CODE_MAGIC = (
    b"dex\n",
    b"\xca\xfe\xba\xbe",
    b"!<arch>\n",
    b"MZ\x90\0",
    b"\xc6\x1f\xbc\x03",
    b"\xce\xfa\xed\xfe",
)
_RESOURCE_MAGIC = (
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"\x03\0\x08\0",
    b"RIFF",
    b"OggS",
    b"bpli",
)  # most files of an app
_SOURCE = re.compile(r"\.(kt|java|swift|cc|py|js|jsbundle)$")


def archive_files(entries: Sequence[Entry]) -> list[File]:
    def opened(entry: Entry) -> nullcontext[Blob]:
        return nullcontext(entry.open())

    return [
        File(
            e.name,
            e.size,
            e.packed.size,
            partial(opened, e),
            compressed=e.compressed,
            offset=e.offset,
            crc=e.crc,
        )
        for e in entries
    ]


def disk_file(path: Path, name: str) -> File:
    size = path.stat().st_size
    return File(os.fsencode(name).decode(errors="replace"), size, size, partial(open_blob, path))


def folder_files(folder: Path) -> list[File]:
    files, root = [], folder.resolve()
    for path in folder.rglob("*"):
        # A framework links to its own files, which are stored once.
        if path.is_file() and not (path.is_symlink() and path.resolve().is_relative_to(root)):
            files.append(disk_file(path, path.relative_to(folder).as_posix()))
        if len(files) > MOST_ENTRIES:
            raise Refused(f"holds more than the limit of {MOST_ENTRIES:,} files")
    return sorted(files, key=lambda file: file.name)


def each(work: Callable[[File], None], files: Sequence[File]) -> None:
    """Large files go to threads. Small ones would only fight over the interpreter's lock."""
    large = sorted((f for f in files if f.unpacked_bytes > _SMALL), key=lambda f: -f.unpacked_bytes)
    pool = ThreadPoolExecutor(_THREADS)
    try:
        pending = pool.map(work, large)
        for file in files:
            if file.unpacked_bytes <= _SMALL:
                work(file)
        list(pending)
    finally:
        pool.shutdown(cancel_futures=True)


class Scan:
    """Counts entries and bytes over all nested archives, against the limits."""

    def __init__(self, packed_bytes: int) -> None:
        self._most_bytes = max(FREE_EXPANSION_BYTES, MOST_EXPANSION * packed_bytes)
        self._entries = self._bytes = 0
        self._lock = threading.Lock()

    def examine_all(self, files: Sequence[File]) -> None:
        self._admit(files, 1)
        each(partial(self._examine, depth=1), files)

    def _admit(self, files: Sequence[File], depth: int) -> None:
        with self._lock:
            self._entries += len(files)
            self._bytes += sum(file.unpacked_bytes for file in files)
        if depth > MOST_NESTING:
            raise Refused(f"nests archives deeper than the limit of {MOST_NESTING}")
        if self._entries > MOST_ENTRIES:
            raise Refused(f"holds more than the limit of {MOST_ENTRIES:,} entries")
        if self._bytes > self._most_bytes:
            raise Refused(
                f"would expand to {readable(self._bytes)}, past the limit of {MOST_EXPANSION} times its size "
                f"(or {readable(FREE_EXPANSION_BYTES)}, if that is more)"
            )

    def _examine(self, file: File, depth: int) -> None:
        assert file.open
        with file.open() as blob:
            try:
                blob = Memory(blob.read(0, blob.size)) if blob.size <= _SMALL else blob
                if file.ships and not blob.head(4).startswith(_RESOURCE_MAGIC):
                    self._try_to_recognize(file, blob, depth)
                listed, file.crc = file.crc, blob.crc32()
                if file.offset is not None and file.crc != listed:
                    raise Damaged("the checksum does not match")
            except Damaged as damage:
                raise Damaged(f"in '{printable(file.name)}', {damage}") from None
        if file.model or (file.damage and contents.named_as_model(file.name)):
            file.category = "models"

    def _try_to_recognize(self, file: File, blob: Blob, depth: int) -> None:
        """A broken file in a sound archive is a problem to report, not a reason to refuse the archive."""
        try:
            self._recognize(file, blob, depth)
        except Damaged as damage:
            if blob.head(4) not in archive.MAGIC or contents.named_as_model(file.name):
                file.damage = f"It is damaged: {damage}. Copy it into the app again."
        except MobilepackError as error:
            file.damage = str(error)

    def _recognize(self, file: File, blob: Blob, depth: int) -> None:
        if library := contents.read_library(blob):
            file.library, file.model = contents.summarize(library), facts.read_library(library)
            own = any(runtime.role != "linked in" for runtime in file.library.runtimes)
            file.category = "runtime" if own else "code"
        elif slices := macho.slices(blob):
            file.members = [File(abi, part.size, part.size, abi=abi) for abi, part in slices]
            for member, (_, part) in zip(file.members, slices, strict=True):
                member.category = "code"
                if part.head(4) == macho.MAGIC:
                    self._recognize(member, part, depth)
            file.category = file.members[0].category
        elif blob.head(8).startswith(_CODE_MAGIC) or _SOURCE.search(file.name):
            file.category = "code"
        elif model := contents.read_model_in_app(blob, file.name):
            file.model = model
        elif blob.head(4) in archive.MAGIC:
            self._descend(file, archive_files(archive.entries(blob)), depth + 1)

    def _descend(self, file: File, members: list[File], depth: int) -> None:
        if {member.name.partition("/")[0] for member in members if member.name.endswith(".npy")} == {
            "input",
            "output",
        }:
            file.test_case = True
            return
        self._admit(members, depth)
        for member in members:
            self._examine(member, depth)
            member.open = None  # the archive around it is about to close
        if any(member.category == "code" for member in members):
            file.category = "code"
        if any(m.model or m.library or m.members or m.test_case for m in members):
            file.members = members
