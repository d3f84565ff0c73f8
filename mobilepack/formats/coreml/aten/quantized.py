"""Rules for torch's quantized_decomposed operators, by name. They take constants as tensors, in their own types."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from mobilepack.formats.coreml.aten.values import Var, cast
from mobilepack.formats.coreml.tools import mb

_TYPES = {torch.int8: np.int8, torch.uint8: np.uint8}


def _weight(steps: torch.Tensor, scale: Any, zero: Any, axis: int, *_: Any) -> Var:
    scale = np.asarray(scale, np.float32)
    zero = np.zeros_like(scale) if zero is None else np.asarray(zero)
    if steps.dtype not in _TYPES:  # a bias, in 32 bits
        shape = [-1 if index == axis else 1 for index in range(steps.dim())]
        return cast((steps.numpy() - zero.reshape(shape)) * scale.reshape(shape), "fp32")
    return mb.constexpr_affine_dequantize(
        quantized_data=steps.contiguous().numpy(),
        scale=scale[()],
        zero_point=zero.astype(_TYPES[steps.dtype])[()],
        axis=axis,
    )


def _quantize(x: Any, scale: Any, zero: Any, low: int, high: int, dtype: torch.dtype) -> Any:
    if isinstance(x, torch.Tensor):
        return torch.ops.quantized_decomposed.quantize_per_tensor(
            x, float(scale), int(zero), low, high, dtype
        )
    steps = _TYPES[dtype]
    if (low, high) != (np.iinfo(steps).min, np.iinfo(steps).max):
        x = mb.clip(x=x, alpha=float((low - zero) * scale), beta=float((high - zero) * scale))
    return mb.quantize(input=x, scale=np.float32(scale), zero_point=steps(zero), output_dtype=steps.__name__)


def _dequantize(x: Any, scale: Any, zero: Any, low: int, high: int, dtype: torch.dtype, *_: Any) -> Var:
    if isinstance(x, torch.Tensor):
        return _weight(x, scale, zero, 0)
    return mb.dequantize(input=x, scale=np.float32(scale), zero_point=_TYPES[dtype](zero))


RULES: dict[str, Callable[..., Any]] = {
    "dequantize_per_channel": _weight,
    "dequantize_per_tensor": _dequantize,
    "quantize_per_channel": lambda *args: torch.ops.quantized_decomposed.quantize_per_channel(*args),
    "quantize_per_tensor": _quantize,
}
