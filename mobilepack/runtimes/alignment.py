"""Google Play's 16 KB page rule, checked on what a build produced."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

from mobilepack.core.errors import CheckFailed

_PAGE = 16384


def check_pages(product: Path) -> None:
    """Raises CheckFailed if the library, or one inside the AAR, would not load with 16 KB pages."""
    short = [
        name
        for name, data in _libraries(product)
        if any(segment["p_align"] < _PAGE for segment in ELFFile(io.BytesIO(data)).iter_segments("PT_LOAD"))
    ]
    if short:
        raise CheckFailed(
            f"The build left {', '.join(short)} aligned for pages under 16 KB, which Google Play rejects. "
            "Libraries that are copied from the NDK need r28 or later: install it and build again."
        )


def _libraries(product: Path) -> Iterator[tuple[str, bytes]]:
    if product.suffix == ".so":
        yield product.name, product.read_bytes()
    elif product.suffix == ".aar":
        with zipfile.ZipFile(product) as archive:
            yield from ((name, archive.read(name)) for name in archive.namelist() if name.endswith(".so"))
