"""How far one output is from its reference, measured against the reference's own scale."""

from collections.abc import Sequence

import numpy as np

from mobilepack.core.signature import Array

_SENTINEL = 1e30  # masks fill with the lowest float, which is no scale to measure the rest by
_SMALLEST_SHARE = 0.01  # below this share of the whole output's scale, a difference is rounding
_SMALLEST_MAP_SHARE = 0.1  # a feature map has almost dead channels, which hold little but rounding
_CHANNEL_SAMPLES = 4


def ordinary(array: Array) -> Array:
    """The values as floats, with zero in place of NaN, infinities and mask values."""
    values = array.astype(np.float64 if array.dtype.itemsize > 4 else np.float32)
    return np.where(np.abs(values) < _SENTINEL, values, 0)


class Scale:
    """The scale of one output, learnt from its reference values in all cases.

    A channel is measured by its own size, so scores in 0..1 cannot hide beside boxes in 0..320; and an output
    that varies little around a large value is measured by how much it varies.
    """

    def __init__(self, references: Sequence[Array]) -> None:
        peaks: list[float] = []
        low, high = np.inf, -np.inf
        self._channels: dict[tuple[int, int], tuple[Array, int]] = {}
        for reference in references:
            if not reference.size:
                continue
            values = ordinary(reference)
            sizes = np.abs(values)
            peaks.append(float(sizes.max()))
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            for axis in _channel_axes(values):
                length = values.shape[axis]
                own = sizes.max(axis=tuple(other for other in range(values.ndim) if other != axis))
                known, count = self._channels.get((axis, length), (own, 0))
                self._channels[axis, length] = (np.maximum(known, own), count + values.size // length)
        self.references = references
        self.varies = len({reference.shape for reference in references}) > 1
        self.peak = max(peaks, default=0.0)
        self._typical = float(np.median(peaks)) if peaks else 0.0
        self._spread = high - low if high > low else np.inf

    def of(self, expected: Array) -> Array:
        """What to divide each element's difference by."""
        # An answer that happens to be near zero in one case is judged by the size of the usual answer.
        whole = max(float(np.abs(ordinary(expected)).max(initial=0)), self._typical / 10) or 1.0
        least = whole * (_SMALLEST_MAP_SHARE if expected.ndim > 3 else _SMALLEST_SHARE)
        scale = np.asarray(max(min(whole, self._spread), least))
        for axis in _channel_axes(expected):
            peaks, count = self._channels.get((axis, expected.shape[axis]), (scale, 0))
            if count >= _CHANNEL_SAMPLES:
                shape = [-1 if other == axis else 1 for other in range(expected.ndim)]
                scale = np.minimum(scale, np.maximum(peaks, least).reshape(shape))
        return scale

    def error(self, expected: Array, actual: Array) -> float:
        """For floats the largest scaled difference; for other types the share of elements that differ."""
        if not expected.size:
            return 0.0
        if expected.dtype.kind != "f":
            return float(np.mean(expected != actual))
        if not np.array_equal(_kinds(expected), _kinds(actual)):
            return float("inf")
        return float((np.abs(ordinary(actual) - ordinary(expected)) / self.of(expected)).max())


def relative_error(expected: Array, actual: Array) -> float:
    """The error of one tensor on its own; infinite if the shapes differ."""
    return Scale([expected]).error(expected, actual) if expected.shape == actual.shape else float("inf")


def _channel_axes(array: Array) -> set[int]:
    return {1, array.ndim - 1} if array.ndim > 1 else set(range(array.ndim))


def _kinds(array: Array) -> Array:
    """0 for an ordinary value, -1 and 1 for mask values and infinities, 2 for NaN."""
    huge = np.abs(array) >= np.float32(_SENTINEL)
    return np.where(np.isnan(array), 2, np.sign(array) * huge)
