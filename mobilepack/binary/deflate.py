"""The size of bytes once deflated at zlib's default level: measured, or estimated from samples."""

import math
import zlib

from zlib_ng import zlib_ng

from mobilepack.binary.blob import Blob

_WINDOW = 1 << 15  # as far as deflate looks back
_PROBE = 1 << 11
_FEWEST_SAMPLES = 4


def measure(blob: Blob) -> int:
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return min(
        blob.size, sum(len(deflater.compress(chunk)) for chunk in blob.chunks()) + len(deflater.flush())
    )


def estimate(blob: Blob, share: float) -> int:
    """From evenly spaced samples that make up `share` of it."""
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
