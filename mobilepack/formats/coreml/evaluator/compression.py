"""Constants, compressed weights and quantization."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .saved import unpack


def _along(values: Any, axis: Any, rank: int) -> Any:
    shape = [1] * rank
    if np.size(values) > 1:
        shape[int(axis)] = -1
    return np.asarray(values, np.float32).reshape(shape)


def _dequantize(input: Any, scale: Any, zero_point: Any = 0, axis: Any = 0) -> Any:
    return (input - _along(zero_point, axis, input.ndim)) * _along(scale, axis, input.ndim)


def _quantize(input: Any, scale: Any, output_dtype: str, zero_point: Any = 0, axis: Any = 0) -> Any:
    steps = np.rint(input / _along(scale, axis, input.ndim)) + _along(zero_point, axis, input.ndim)
    return np.clip(steps, np.iinfo(output_dtype).min, np.iinfo(output_dtype).max)


def _per_block(values: Any, shape: tuple[int, ...]) -> Any:
    for axis, size in enumerate(shape):
        if values.shape[axis] > 1:
            values = np.repeat(values, size // values.shape[axis], axis)
    return values


def _shift_scale(data: Any, scale: Any, offset: Any = None) -> Any:
    shifted = data.astype(np.float32) - (0 if offset is None else _per_block(offset, data.shape))
    return shifted * _per_block(scale, data.shape)


def _look_up(indices: Any, lut: Any, shape: Any = None) -> Any:
    if shape is not None:  # before iOS 18: one table, and indices packed into bytes
        return lut[unpack(indices, int(math.log2(lut.size)), int(shape.prod()))].reshape(shape)
    if lut.shape[-1] > 1:
        raise NotImplementedError("the evaluator lacks palettes of vectors")
    tables = np.arange(math.prod(lut.shape[:-2])).reshape(lut.shape[:-2])
    return lut.reshape(tables.size, -1)[_per_block(tables, indices.shape), indices]


def _densify(nonzero_data: Any, mask: Any, shape: Any = None) -> Any:
    if shape is not None:
        mask = unpack(mask, 1, int(shape.prod())).reshape(shape)
    dense = np.zeros(mask.shape, nonzero_data.dtype)
    dense[mask != 0] = nonzero_data
    return dense


KERNELS: dict[str, Callable[..., Any]] = {
    "const": lambda val: val,
    "constexpr_affine_dequantize": lambda quantized_data, zero_point, scale, axis: _dequantize(
        quantized_data, scale, zero_point, axis
    ),
    "constexpr_blockwise_shift_scale": _shift_scale,
    "constexpr_cast": lambda source_val, output_dtype: source_val,
    "constexpr_lut_to_dense": _look_up,
    "constexpr_sparse_to_dense": _densify,
    "dequantize": _dequantize,
    "quantize": _quantize,
}
