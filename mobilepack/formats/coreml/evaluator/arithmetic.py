"""Operators that work element by element, and reductions. Parameters carry MIL's own names."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

# Abramowitz and Stegun 7.1.26, which is within 1.5e-7 of erf.
_ERF_P, _ERF_TERMS = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _erf(x: Any) -> Any:
    step = 1 / (1 + _ERF_P * np.abs(x))
    series = _ERF_TERMS[0] * step
    for term in _ERF_TERMS[1:]:
        series += term
        series *= step
    return np.copysign(1 - series * np.exp(-x * x), x)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Any, mode: str = "exact") -> Any:
    if mode == "exact":
        return 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))
    if mode == "tanh_approximation":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * sigmoid(1.702 * x)


def _softmax(x: Any, axis: Any = -1) -> Any:
    powers = np.exp(x - x.max(int(axis), keepdims=True, initial=-np.inf))
    return powers / powers.sum(int(axis), keepdims=True)


def _log_sum_exp(x: Any, axis: Any, keepdims: bool) -> Any:
    top = np.nan_to_num(x.max(axis, keepdims=True), posinf=0, neginf=0)
    total = np.log(np.exp(x - top).sum(axis, keepdims=True)) + top
    return total if keepdims else total.squeeze(axis)


def _cumsum(x: Any, axis: Any = 0, exclusive: Any = False, reverse: Any = False) -> Any:
    sums = np.flip(np.flip(x, int(axis)).cumsum(int(axis)), int(axis)) if reverse else x.cumsum(int(axis))
    return sums - x if exclusive else sums


def per_channel(values: Any, rank: int) -> Any:
    return np.reshape(values, (-1,) + (1,) * (rank - 2))


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(x)


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(x, y)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x: Any, axes: Any = None, keep_dims: Any = False) -> Any:
        return function(x, axis=None if axes is None else tuple(axes.tolist()), keepdims=bool(keep_dims))

    return reduce


def _position(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=-1, keep_dims=False, output_dtype="": function(
        x, int(axis), keepdims=bool(keep_dims)
    )


_UNARY = "abs ceil cos cosh exp exp2 floor logical_not round sign sin sinh sqrt square tan tanh"
_BINARY = (
    "add equal greater greater_equal less less_equal logical_and logical_or logical_xor maximum minimum mod"
)
_RENAMED = {
    "mul": "multiply",
    "sub": "subtract",
    "real_div": "divide",
    "floor_div": "floor_divide",
    "pow": "power",
}

KERNELS: dict[str, Callable[..., Any]] = {
    **{name: _unary(getattr(np, name)) for name in _UNARY.split()},
    **{f"a{name}": _unary(getattr(np, f"arc{name}")) for name in ("cos", "sin", "tan", "tanh")},
    **{name: _binary(getattr(np, name)) for name in (*_BINARY.split(), "not_equal")},
    **{name: _binary(getattr(np, function)) for name, function in _RENAMED.items()},
    **{f"reduce_{name}": _reduction(getattr(np, name)) for name in ("max", "mean", "min", "prod", "sum")},
    "reduce_l1_norm": _reduction(lambda x, **how: np.abs(x).sum(**how)),
    "reduce_l2_norm": _reduction(lambda x, **how: np.sqrt(np.square(x).sum(**how))),
    "reduce_log_sum": _reduction(lambda x, **how: np.log(x.sum(**how))),
    "reduce_log_sum_exp": _reduction(_log_sum_exp),
    "reduce_sum_square": _reduction(lambda x, **how: np.square(x).sum(**how)),
    "reduce_argmax": _position(np.argmax),
    "reduce_argmin": _position(np.argmin),
    "cumsum": _cumsum,
    "cast": lambda x, dtype: x,  # every result is converted to its declared type
    "clip": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "erf": _erf,
    "inverse": lambda x, epsilon=1e-4: 1 / (x + epsilon),
    "log": lambda x, epsilon=1e-45: np.log(x + epsilon),
    "rsqrt": lambda x, epsilon=1e-12: 1 / np.sqrt(x + epsilon),
    "select": lambda cond, a, b: np.where(cond, a, b),
    "threshold": lambda x, alpha: np.maximum(x, alpha),
    "clamped_relu": lambda x, alpha, beta: np.minimum(np.where(x >= 0, x, alpha * x), beta),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "gelu": _gelu,
    "leaky_relu": lambda x, alpha: np.where(x >= 0, x, alpha * x),
    "linear_activation": lambda x, alpha, beta: alpha * x + beta,
    "prelu": lambda x, alpha: np.where(x >= 0, x, per_channel(alpha, x.ndim) * x),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "scaled_tanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "sigmoid": sigmoid,
    "sigmoid_hard": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "silu": lambda x: x * sigmoid(x),
    "softmax": _softmax,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softplus_parametric": lambda x, alpha, beta: (
        per_channel(alpha, x.ndim) * np.logaddexp(per_channel(beta, x.ndim) * x, 0)
    ),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "thresholded_relu": lambda x, alpha: np.where(x >= alpha, x, 0),
}
