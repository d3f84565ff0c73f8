"""Compilers are slow, so what they make is kept in the cache under a hash of its sources."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from mobilepack.core.files import cached_folder


def built(name: str, sources: Iterable[Path], build: Callable[[Path], None]) -> Path:
    digest = hashlib.sha256(
        b"\0".join(file.read_bytes() for file in sorted(sources, key=lambda file: file.name))
    )
    return cached_folder("test-rigs", f"{name}-{digest.hexdigest()[:16]}", build)
