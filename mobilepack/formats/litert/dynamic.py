"""ATen operators on dynamic axes, as LiteRT operators. litert-torch lowers most of them only at fixed sizes.

A rule takes a description of the result (which has no value), then the operator's own arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from mobilepack.core.errors import ConversionFailed
from mobilepack.formats.litert import builder as b
from mobilepack.formats.litert import windows
from mobilepack.formats.litert.builder import Size, Tensor, binary, op, reduce, typed

Rule = Callable[..., Tensor]


def _unary(name: str) -> Rule:
    return lambda out, x: op(name, [typed(x, out.dtype)], out.shape)


def _arithmetic(name: str) -> Rule:
    def rule(out: Tensor, x: Any, y: Any, alpha: float = 1) -> Tensor:
        return binary(name, x, y if alpha == 1 else binary("mul", y, alpha, out.dtype), out.dtype)

    return rule


def _logical(name: str) -> Rule:
    def rule(out: Tensor, *operands: Any) -> Tensor:
        if out.dtype != torch.bool:
            raise ConversionFailed("works on the bits of integers")
        return op(name, [typed(operand, torch.bool) for operand in operands], out.shape)

    return rule


def _comparison(name: str) -> Rule:
    def rule(out: Tensor, x: Tensor, y: Any) -> Tensor:
        other = torch.empty([1] * y.rank, dtype=y.dtype) if isinstance(y, Tensor) else y
        dtype = torch.result_type(torch.empty([1] * x.rank, dtype=x.dtype), other)
        return binary(name, x, y, torch.int32 if dtype == torch.bool else dtype, torch.bool)

    return rule


def _reduction(name: str) -> Rule:
    return lambda out, x, dim=None, keepdim=False, **_: reduce(name, typed(x, out.dtype), dim, keepdim)


def _divide(out: Tensor, x: Any, y: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "trunc" and out.dtype.is_floating_point:
        raise ConversionFailed("rounds towards zero")
    return binary("floor_div" if rounding_mode == "floor" else "div", x, y, out.dtype)


def _clamp(out: Tensor, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else binary("maximum", x, min, out.dtype)
    return x if max is None else binary("minimum", x, max, out.dtype)


def _stride(out: Tensor, x: Tensor, dim: int) -> Tensor:
    """Export sometimes reads a size from an input's strides. Inputs are row-major."""
    product = typed(1, torch.int32)
    for length in b.sizes(x)[dim + 1 :]:
        product = binary("mul", product, length, torch.int32)
    return product


def _fill(out: Tensor, to: Sequence[Size], value: Any, **_: Any) -> Tensor:
    return op("fill", [b.vector(to), typed(value, out.dtype)], out.shape, out.dtype)


def _expand(out: Tensor, x: Tensor, to: Sequence[Size], **_: Any) -> Tensor:
    if list(x.shape) == list(out.shape):
        return x
    to = [b.size(x, axis - len(to)) if size == -1 else size for axis, size in enumerate(to)]
    return op("broadcast_to", [x, b.vector(to)], out.shape)


def _squeeze(out: Tensor, x: Tensor, dims: Sequence[int]) -> Tensor:
    gone = {axis % x.rank for axis in dims if x.shape[axis] == 1}
    return b.reshape(x, [b.size(x, axis) for axis in range(x.rank) if axis not in gone])


def _unsqueeze(out: Tensor, x: Tensor, dim: int) -> Tensor:
    to = b.sizes(x)
    to.insert(dim % out.rank, 1)
    return b.reshape(x, to)


def _slice(
    out: Tensor, x: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Tensor:
    dim %= x.rank
    end = min(end, 2**31 - 1) if isinstance(end, int) else end

    def along(value: Size | None, default: int) -> Tensor:
        return b.vector([value if axis == dim and value is not None else default for axis in range(x.rank)])

    whole = 2**x.rank - 1 - (0 if end is None else 1 << dim)
    masks = {
        "begin_mask": 0,
        "end_mask": whole,
        "ellipsis_mask": 0,
        "new_axis_mask": 0,
        "shrink_axis_mask": 0,
    }
    return op(
        "strided_slice", [x, along(start, 0), along(end, 0), along(step, 1)], out.shape, **masks, offset=False
    )


def _take(out: Tensor, x: Tensor, dim: int, index: Any) -> Tensor:
    if isinstance(index, int) and index < 0:
        index = binary("add", b.size(x, dim), index, torch.int32)
    return op("gather", [x, typed(index, torch.int32)], out.shape, axis=dim % x.rank, batch_dims=0)


def _index(out: Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """Adjacent indexed axes become one, so that a plain GATHER does, which every release has for every type."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    first, last = given[0][0], given[-1][0]
    if last - first + 1 != len(given):
        raise ConversionFailed("indexes axes that are not adjacent")
    flat: Tensor | None = None
    for axis, index in given:
        length = b.size(x, axis)
        index = binary("floor_mod", index, length, torch.int32)  # negative ones count from the end
        flat = (
            index
            if flat is None
            else binary("add", binary("mul", flat, length, torch.int32), index, torch.int32)
        )
    if last > first:
        to = b.sizes(x)
        x = b.reshape(x, [*to[:first], -1, *to[last + 1 :]])
    return _take(out, x, first, flat)


def _softmax(name: str, **settings: float) -> Rule:
    def rule(out: Tensor, x: Tensor, dim: int, _half: bool) -> Tensor:
        order = list(range(x.rank))
        order[dim], order[-1] = order[-1], order[dim]
        x = b.transpose(x, order)
        return b.transpose(op(name, [x], x.shape, **settings), order)

    return rule


def _argmax(out: Tensor, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    x, dim = (b.reshape(x, [-1]), 0) if dim is None else (x, dim % x.rank)
    shape = [size for axis, size in enumerate(x.shape) if axis != dim]
    found = op("arg_max", [x, typed(dim, torch.int32)], shape, out.dtype)
    return _unsqueeze(out, found, dim) if keepdim else found


def _matmul(out: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return op("batch_matmul", [x, y], out.shape, adj_x=False, adj_y=False, asymmetric_quantize_inputs=False)


def _linear(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    operands = [x, weight, bias or typed([0.0] * (weight.shape[0] or 0), x.dtype)]
    settings = {"fused_activation_function": "NONE", "weights_format": "DEFAULT", "keep_num_dims": True}
    return op("fully_connected", operands, out.shape, **settings)


def _layer_norm(
    out: Tensor,
    x: Tensor,
    over: Sequence[int],
    gain: Any = None,
    shift: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Tensor:
    axes, dtype = list(range(-len(over), 0)), x.dtype
    centred = binary("sub", x, reduce("mean", x, axes, True), dtype)
    variance = binary("add", reduce("mean", binary("mul", centred, centred, dtype), axes, True), eps, dtype)
    x = binary("mul", centred, op("rsqrt", [variance], variance.shape), dtype)
    x = binary("mul", x, gain, dtype) if gain else x
    return binary("add", x, shift, dtype) if shift else x


_SAME_NAME = "abs ceil cos exp floor log neg relu rsqrt sin sqrt tanh"
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
}

RULES: dict[str, Rule] = {
    **{name: _unary(name) for name in _SAME_NAME.split()},
    **{name: _arithmetic(name) for name in ("add", "sub", "mul", "pow", "maximum", "minimum")},
    **{name: _comparison(theirs) for name, theirs in _COMPARISONS.items()},
    **{
        f"{kind}_{name}": _logical(f"logical_{name}")
        for kind in ("logical", "bitwise")
        for name in ("and", "or", "not")
    },
    **dict.fromkeys(("_to_copy", "clone", "alias", "scalar_tensor"), lambda out, x, **_: typed(x, out.dtype)),
    "_log_softmax": _softmax("log_softmax"),
    "_softmax": _softmax("softmax", beta=1.0),
    "addmm": lambda out, bias, x, y: binary("add", _matmul(out, x, y), bias, out.dtype),
    "amax": _reduction("reduce_max"),
    "amin": _reduction("reduce_min"),
    "any": _reduction("reduce_any"),
    "arange": lambda out, start, end, step=1, **_: typed(
        op(
            "range",
            [typed(v, out.dtype if out.dtype.is_floating_point else torch.int32) for v in (start, end, step)],
            out.shape,
        ),
        out.dtype,
    ),
    "argmax": _argmax,
    "avg_pool2d": windows.average_pool,
    "bmm": _matmul,
    "cat": lambda out, parts, dim=0: op(
        "concatenation",
        [typed(x, out.dtype) for x in parts],
        out.shape,
        axis=dim % out.rank,
        fused_activation_function="NONE",
    ),
    "clamp": _clamp,
    "constant_pad_nd": windows.pad,
    "convolution": windows.convolution,
    "cumsum": lambda out, x, dim, **_: op(
        "cumsum", [typed(x, out.dtype), typed(dim, torch.int32)], out.shape, exclusive=False, reverse=False
    ),
    "div": _divide,
    "embedding": lambda out, weight, ids, *_: _take(out, weight, 0, ids),
    "expand": _expand,
    "floordiv": _arithmetic("floor_div"),
    "full": _fill,
    "full_like": lambda out, x, value, **_: _fill(out, b.sizes(x), value),
    "gelu": lambda out, x, approximate="none": op("gelu", [x], out.shape, approximate=approximate == "tanh"),
    "hardswish": _unary("hard_swish"),
    "hardtanh": lambda out, x, low=-1, high=1: _clamp(out, x, low, high),
    "index": _index,
    "index_select": _take,
    "layer_norm": _layer_norm,
    "leaky_relu": lambda out, x, slope=0.01: op("leaky_relu", [x], out.shape, alpha=float(slope)),
    "linear": _linear,
    "max_pool2d": windows.max_pool,
    "mean": _reduction("mean"),
    "mm": _matmul,
    "mod": _arithmetic("floor_mod"),
    "permute": lambda out, x, order: b.transpose(x, order),
    "reciprocal": lambda out, x: binary("div", 1, x, out.dtype),
    "remainder": _arithmetic("floor_mod"),
    "select": _take,
    "sigmoid": _unary("logistic"),
    "slice": _slice,
    "squeeze": _squeeze,
    "sum": _reduction("sum"),
    "sym_max": _arithmetic("maximum"),
    "sym_min": _arithmetic("minimum"),
    "sym_size": lambda out, x, dim: typed(b.size(x, dim), torch.int32),
    "sym_stride": _stride,
    "unsqueeze": _unsqueeze,
    "upsample_bilinear2d": windows.resize("resize_bilinear"),
    "upsample_nearest2d": windows.resize("resize_nearest_neighbor"),
    "view": lambda out, x, to: b.reshape(x, to, out.shape),
    "where": lambda out, test, x, y: op(
        "select_v2", [test, typed(x, out.dtype), typed(y, out.dtype)], out.shape, out.dtype
    ),
}
