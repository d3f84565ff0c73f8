"""What a store delivers for each file: its bytes deflated at zlib's default level."""

import math
import zlib
from collections.abc import Sequence

from zlib_ng import zlib_ng

from mobilepack.binary.blob import Blob
from mobilepack.sizing.results import File
from mobilepack.sizing.scan import each

SAMPLE_BYTES = 12_000_000
"""Deflating takes about a second for each 25 MB, so past a limit only this much of an app is deflated."""
_WINDOW = 1 << 15  # as far as deflate looks back
_PROBE = 1 << 11
_FEWEST_SAMPLES = 4

Known = dict[tuple[int, int], tuple[int, bool]]
"""Each result by checksum and size. Shared with a baseline, it gives an unchanged file an unchanged estimate."""


def fill_in(files: Sequence[File], exact_up_to: float, known: Known) -> None:
    waiting = []
    for file in files:
        if file.ships and file.compressed:
            file.download_bytes = file.packed_bytes
        elif file.ships and file.open:
            waiting.append(file)
    total = sum(file.unpacked_bytes for file in waiting)
    share = 1 if total <= exact_up_to else SAMPLE_BYTES / total

    def weigh(file: File) -> None:
        assert file.open
        key = (file.crc, file.unpacked_bytes)
        if key not in known or (share == 1 and known[key][1]):
            with file.open() as blob:
                known[key] = (deflated(blob), False) if share == 1 else (_estimate(blob, share), True)
        file.download_bytes, file.estimated = known[key]

    each(weigh, waiting)


def deflated(blob: Blob) -> int:
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return min(
        blob.size, sum(len(deflater.compress(chunk)) for chunk in blob.chunks()) + len(deflater.flush())
    )


def _estimate(blob: Blob, share: float) -> int:
    if blob.size <= 2 * _FEWEST_SAMPLES * _WINDOW:
        return _estimate_small(blob)
    count = max(_FEWEST_SAMPLES, math.ceil(blob.size * share / _WINDOW))
    packed = 0
    for n in range(count):
        start = int((n + 0.5) / count * (blob.size - _WINDOW))
        # With what came before as its dictionary, a sample deflates as it does in its place.
        before = blob.read(max(0, start - _WINDOW), min(start, _WINDOW))
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=before)
        packed += len(deflater.compress(blob.read(start, _WINDOW)) + deflater.flush())
    return min(blob.size, round(packed * blob.size / (count * _WINDOW)))


def _estimate_small(blob: Blob) -> int:
    """Most small stored files are pictures and sounds, which do not shrink. zlib-ng is quicker on the rest."""

    def packed(data: bytes) -> int:
        return min(len(data), len(zlib_ng.compress(data, wbits=-zlib.MAX_WBITS)))

    if blob.size > 2 * _PROBE and packed(blob.read(blob.size // 2, _PROBE)) > 0.99 * _PROBE:
        return blob.size
    return packed(blob.read(0, blob.size))
