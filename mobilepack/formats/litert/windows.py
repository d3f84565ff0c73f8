"""The rules of dynamic.py for padding, convolution, pooling and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from mobilepack.core.errors import ConversionFailed
from mobilepack.formats.litert import builder as b
from mobilepack.formats.litert.builder import Size, Tensor, binary, op, typed

_PLAIN: dict[str, Any] = {"padding": "VALID", "fused_activation_function": "NONE"}


def pad(out: Tensor, x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    if any(not isinstance(amount, int) or amount < 0 for amount in pads):
        raise ConversionFailed("pads by a negative or dynamic amount")
    pairs = [list(pads[2 * axis : 2 * axis + 2]) or [0, 0] for axis in reversed(range(x.rank))]
    shape = [None if size is None else size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)]
    fill = [typed(value, x.dtype)] if value else []
    return op("padv2" if fill else "pad", [x, typed(pairs, torch.int32), *fill], shape)


def _windowed(
    out: Tensor, x: Tensor, padding: Sequence[int], fill: float, apply: Callable[[Tensor, b.Shape], Tensor]
) -> Tensor:
    """`apply` in LiteRT's layout: channels last, two spatial axes, and no padding of its own."""
    if x.rank not in (3, 4):
        raise ConversionFailed("has other than one or two spatial axes")
    shape = [out.shape[0], *[1] * (4 - x.rank), *out.shape[2:], out.shape[1]]
    height, width = [0, *padding] if x.rank == 3 else [*padding, *padding][:2]
    if x.rank == 3:
        x = b.reshape(x, [*b.sizes(x)[:2], 1, b.size(x, 2)])
    x = b.transpose(x, [0, 2, 3, 1])
    x = pad(out, x, [0, 0, width, width, height, height], fill) if height or width else x
    x = b.transpose(apply(x, shape), [0, 3, 1, 2])
    return x if out.rank == 4 else b.reshape(x, [*b.sizes(x)[:2], b.size(x, 3)])


def convolution(
    out: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _: Any,
    groups: int,
) -> Tensor:
    if transposed:
        raise ConversionFailed("is transposed")
    if weight.rank == 3:
        weight, stride, dilation = (
            b.reshape(weight, [*b.sizes(weight)[:2], 1, b.size(weight, 2)]),
            [1, *stride],
            [1, *dilation],
        )
    channels, depthwise = weight.shape[0] or 0, groups > 1 and weight.shape[1] == 1
    weight = b.transpose(weight, [1, 2, 3, 0] if depthwise else [0, 2, 3, 1])
    settings = {
        "stride_h": stride[0],
        "stride_w": stride[-1],
        "dilation_h_factor": dilation[0],
        "dilation_w_factor": dilation[-1],
    }
    name, extra = (
        ("depthwise_conv_2d", {"depth_multiplier": channels // groups}) if depthwise else ("conv_2d", {})
    )
    bias = bias or typed([0.0] * channels, x.dtype)
    return _windowed(
        out, x, padding, 0, lambda x, shape: op(name, [x, weight, bias], shape, **settings, **extra, **_PLAIN)
    )


def _pool(
    name: str,
    out: Tensor,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    fill: float,
) -> Tensor:
    stride = stride or kernel
    settings = {
        "filter_height": kernel[0],
        "filter_width": kernel[-1],
        "stride_h": stride[0],
        "stride_w": stride[-1],
    }
    return _windowed(out, x, padding, fill, lambda x, shape: op(name, [x], shape, **settings, **_PLAIN))


def max_pool(
    out: Tensor,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    if ceil_mode or set(dilation) != {1}:
        raise ConversionFailed("has ceil_mode or dilation")
    return _pool("max_pool_2d", out, x, kernel, stride, padding, torch.finfo(x.dtype).min)


def average_pool(
    out: Tensor,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_pads: bool = True,
    divisor: int | None = None,
) -> Tensor:
    if ceil_mode or divisor or (any(padding) and not count_pads):
        raise ConversionFailed("does not divide by the size of its window")
    return _pool("average_pool_2d", out, x, kernel, stride, padding, 0)


def resize(name: str) -> Callable[..., Tensor]:
    def rule(out: Tensor, x: Tensor, to: Sequence[Size] | None, *rest: Any) -> Tensor:
        if to is None:
            scaled = (
                binary("mul", b.size(x, axis), scale, torch.float32) for axis, scale in enumerate(rest[-1], 2)
            )
            to = [typed(size, torch.int32) for size in scaled]
        smooth = name == "resize_bilinear"
        settings = {"align_corners": smooth and rest[0], "half_pixel_centers": smooth and not rest[0]}
        return _windowed(out, x, [0], 0, lambda x, shape: op(name, [x, b.vector(to)], shape, **settings))

    return rule
