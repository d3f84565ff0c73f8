"""The user's cache, and files as wholes: hashes, download sizes, folders that appear complete."""

import hashlib
import os
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

_CHUNK = 1 << 20


def cache_dir(*parts: str) -> Path:
    import platformdirs

    path = Path(os.environ.get("MOBILEPACK_CACHE") or platformdirs.user_cache_dir("mobilepack"), *parts)
    path.mkdir(parents=True, exist_ok=True)
    return path.resolve()


def cached_folder(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """A folder in the cache that `fill` makes once, however many processes ask, and again if it was cut short."""
    folder = cache_dir(kind) / key
    done = folder / ".complete"
    if not done.exists():
        from filelock import FileLock

        with FileLock(f"{folder}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
    return folder


def files_under(path: Path) -> list[Path]:
    """A file, or the files of a folder such as an .mlpackage, in a fixed order."""
    found = (file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return sorted(found, key=Path.as_posix)


def sha256(path: Path) -> str:
    """Of a file; of a folder, the hash of its lines "HASH  RELATIVE/PATH\\n", sorted by path."""
    if path.is_dir():
        lines = (f"{sha256(file)}  {file.relative_to(path).as_posix()}\n" for file in files_under(path))
        return hashlib.sha256("".join(lines).encode()).hexdigest()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def total_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in files_under(path))


def deflated_bytes(path: Path) -> int:
    """What a store delivers: each file deflated at zlib's default level."""
    total = 0
    for file in files_under(path):
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        with file.open("rb") as stream:
            while chunk := stream.read(_CHUNK):
                total += len(deflater.compress(chunk))
        total += len(deflater.flush())
    return total
