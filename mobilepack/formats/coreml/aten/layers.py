"""Rules for products, convolution, pooling, normalization, resampling and recurrence."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mobilepack.formats.coreml.aten.values import Var, aten, cast, is_static, kind, reshape, rule, transpose
from mobilepack.formats.coreml.tools import mb


def _is_weight(*values: Var | None) -> bool:
    return all(
        value is None or value.val is not None or (value.op and value.op.op_type.startswith("constexpr_"))
        for value in values
    )


def _each(values: Sequence[int], count: int) -> list[int]:
    return list(values) * (count // len(values))


def _per_channel(values: Var, rank: int) -> Var:
    return reshape(values, [-1] + [1] * (rank - 2))


@rule(aten.matmul.default, aten.mm.default, aten.bmm.default)
def _matmul(out: Any, x: Var, y: Var) -> Var:
    # MIL cannot work out the shape when an operand is a vector.
    added = [axis for axis, operand in ((-2, x), (-1, y)) if operand.rank == 1]
    x, y = x if x.rank > 1 else reshape(x, [1, -1]), y if y.rank > 1 else reshape(y, [-1, 1])
    result = mb.matmul(x=cast(x, "fp32"), y=cast(y, "fp32"))  # MIL allows int32, but Core ML does not load it
    return mb.squeeze(x=result, axes=added) if added else result


@rule(aten.linear.default)
def _linear(out: Any, x: Var, weight: Var, bias: Var | None) -> Var:
    if _is_weight(weight, bias) and weight.rank == 2 and kind(x) == "fp32":
        return mb.linear(x=x, weight=weight, bias=bias)
    result = _matmul(out, x, transpose(weight, range(weight.rank)[::-1]))
    return result if bias is None else mb.add(x=result, y=cast(bias, "fp32"))


@rule(aten.convolution)
def _convolution(
    out: Any,
    x: Var,
    weight: Var,
    bias: Var | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Var:
    count = x.rank - 2
    before = np.array(_each(padding, count), np.int32)
    after = before - _each(output_padding, count) if transposed else before
    beyond = np.maximum(-after, 0)  # output that no input reaches
    fused = _is_weight(bias) and not beyond.any()
    result = (mb.conv_transpose if transposed else mb.conv)(
        x=x,
        weight=weight,
        bias=bias if fused else None,
        strides=_each(stride, count),
        pad_type="custom",
        pad=np.stack([before, after + beyond], axis=1).ravel().astype(np.int32),
        dilations=_each(dilation, count),
        groups=groups,
    )
    if beyond.any():
        result = mb.pad(x=result, pad=[int(width) for extra in beyond for width in (0, extra)])
    return result if fused or bias is None else mb.add(x=result, y=_per_channel(bias, x.rank))


def _pool(operator: Any, count: int, x: Var, kernel: Any, stride: Any, padding: Any, **options: bool) -> Var:
    batched = x.rank == count + 2
    result = operator(
        x=x if batched else mb.expand_dims(x=x, axes=[0]),
        kernel_sizes=_each(kernel, count),
        strides=_each(stride or kernel, count),
        pad_type="custom",
        pad=np.repeat(_each(padding, count), 2).astype(np.int32),
        **options,
    )
    return result if batched else mb.squeeze(x=result, axes=[0])


def _pool_rules(count: int) -> None:
    @rule(getattr(aten, f"max_pool{count}d").default)
    def largest(out: Any, x: Var, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> Var:
        if set(dilation) != {1}:
            raise NotImplementedError("it has no dilated pooling")
        return _pool(mb.max_pool, count, x, kernel, stride, padding, ceil_mode=ceil)

    @rule(getattr(aten, f"avg_pool{count}d").default)
    def mean(
        out: Any, x: Var, kernel: Any, stride: Any, padding: Any, ceil: bool, padded: bool, divisor: Any
    ) -> Var:
        if divisor:
            raise NotImplementedError("it has no divisor_override")
        if ceil and padded and any(padding):
            # Core ML would count the last window's overhang as padding too, and torch does not.
            widths = np.repeat(_each(padding, count), 2).astype(np.int32)
            x, padding = mb.pad(x=x, pad=widths, mode="constant", constant_val=0.0), [0] * count
        # With no padding the two mean the same, but only this says that a window cut short is averaged as such.
        exclude = not padded or not any(padding)
        return _pool(
            mb.avg_pool,
            count,
            x,
            kernel,
            stride,
            padding,
            ceil_mode=ceil,
            exclude_padding_from_average=exclude,
        )


_pool_rules(2)
_pool_rules(3)


@rule(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(
    out: Any, x: Var, gamma: Any, beta: Any, mean: Var, variance: Var, _: Any, epsilon: float
) -> list[Var]:
    wide = x if x.rank > 2 else mb.expand_dims(x=x, axes=[-1])
    result = mb.batch_norm(
        x=wide, mean=mean, variance=variance, gamma=gamma, beta=beta, epsilon=float(epsilon)
    )
    return [result if x.rank > 2 else mb.squeeze(x=result, axes=[-1])]


@rule(aten.native_layer_norm.default)
def _layer_norm(out: Any, x: Var, shape: Sequence[Any], gamma: Any, beta: Any, epsilon: float) -> list[Var]:
    how = {"x": x, "axes": list(range(-len(shape), 0)), "epsilon": float(epsilon)}
    if _is_weight(gamma, beta):
        return [mb.layer_norm(**how, gamma=gamma, beta=beta)]
    result = mb.layer_norm(**how) if gamma is None else mb.mul(x=mb.layer_norm(**how), y=gamma)
    return [result if beta is None else mb.add(x=result, y=beta)]


def whole_factors(
    shape: Sequence[Any], size: Sequence[Any] | None, factors: Sequence[float] | None
) -> list[int] | None:
    """How many times larger a resized image is, if that is a fixed whole number along both axes."""
    if factors is None:
        if not all(map(is_static, (*shape[-2:], *(size or ())))):
            return None
        factors = [new / old for new, old in zip(size or (), shape[-2:], strict=True)]
    return [int(factor) for factor in factors] if all(factor % 1 == 0 for factor in factors) else None


@rule(aten.upsample_nearest2d.vec)
def _nearest(out: Any, x: Var, size: Any, factors: Any) -> Var:
    height, width = whole_factors(x.shape, size, factors) or []
    return mb.upsample_nearest_neighbor(x=x, scale_factor_height=height, scale_factor_width=width)


@rule(aten.upsample_bilinear2d.vec)
def _bilinear(out: Any, x: Var, size: Any, corners: bool, factors: Any) -> Var:
    if whole := whole_factors(x.shape, size, factors):
        return mb.upsample_bilinear(
            x=x, scale_factor_height=whole[0], scale_factor_width=whole[1], align_corners=corners
        )
    mode = "STRICT_ALIGN_CORNERS" if corners else "UNALIGN_CORNERS"
    return mb.resize_bilinear(x=x, target_size_height=size[0], target_size_width=size[1], sampling_mode=mode)


@rule(aten.grid_sampler_2d.default)
def _grid_sample(out: Any, x: Var, grid: Var, _: int, padding: int, corners: bool) -> Var:
    return mb.resample(
        x=x,
        coordinates=grid,
        sampling_mode="bilinear",
        padding_mode=("constant", "border")[padding],
        padding_value=0.0,
        coordinates_mode="normalized_minus_one_to_one",
        align_corners=corners,
    )
