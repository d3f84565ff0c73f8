"""Rules for operators that make tensors, or change their shapes."""

from collections.abc import Sequence
from typing import Any

from mobilepack.formats.coreml.aten.values import (
    INT_MAX,
    Var,
    aten,
    broadcast,
    cast,
    fill,
    is_static,
    kind,
    product,
    reshape,
    rule,
    size,
    sizes,
    transpose,
    vector,
)
from mobilepack.formats.coreml.tools import mb

rule(aten.alias, aten.clone, aten.detach, aten._to_copy, aten.lift_fresh_copy)(lambda out, x, *_: x)
rule(aten._local_scalar_dense, aten.item)(lambda out, x: reshape(x, []))
rule(aten.scalar_tensor)(lambda out, value, *_: value)
rule(aten.sym_size.int)(lambda out, x, axis: size(x, axis))
rule(aten.sym_numel)(lambda out, x: product(sizes(x)))
rule(aten.full)(lambda out, shape, value, *_: fill(shape, value, kind(out)))
rule(aten.full_like, aten.fill.Scalar)(lambda out, x, value, *_: fill(sizes(x), value, kind(out)))
rule(aten.empty, aten.empty_strided, aten.empty_permuted)(lambda out, shape, *_: fill(shape, 0, kind(out)))
rule(aten.copy.default)(lambda out, x, source, _: broadcast(cast(source, kind(out)), sizes(x)))
rule(aten.expand)(lambda out, x, shape, _: broadcast(x, shape))
rule(aten.permute)(lambda out, x, order: transpose(x, order))
rule(aten.unsqueeze)(lambda out, x, axis: mb.expand_dims(x=x, axes=[axis]))
rule(aten.flip)(lambda out, x, axes: mb.reverse(x=x, axes=[axis % x.rank for axis in axes]))
rule(aten.pixel_shuffle.default)(lambda out, x, factor: mb.pixel_shuffle(x=x, upscale_factor=factor))


@rule(aten.arange.start_step)
def _arange(out: Any, start: Any, end: Any, step: Any, *_: Any) -> Var:
    return mb.range_1d(start=cast(start, kind(out)), end=cast(end, kind(out)), step=cast(step, kind(out)))


@rule(aten.view.default, aten._unsafe_view)
def _view(out: Any, x: Var, shape: Sequence[Any]) -> Var:
    return reshape(
        x, [known if is_static(known) else given for known, given in zip(out.shape, shape, strict=True)]
    )


@rule(aten.squeeze.dim, aten.squeeze.dims)
def _squeeze(out: Any, x: Var, axes: Any) -> Var:
    if out.dim() == x.rank:
        return x
    axes = [axes] if is_static(axes) else axes
    if len(axes) > x.rank - out.dim():
        axes = [axis for axis in axes if x.shape[axis] == 1]
    return mb.squeeze(x=x, axes=[axis % x.rank for axis in axes])


@rule(aten.repeat)
def _repeat(out: Any, x: Var, repeats: Sequence[Any]) -> Var:
    return mb.tile(x=broadcast(x, [-1] * len(repeats)), reps=vector(repeats))


@rule(aten.cat)
def _cat(out: Any, parts: Sequence[Var], axis: int) -> Var:
    filled = [cast(part, kind(out)) for part in parts if 0 not in part.shape] or parts[:1]
    return mb.concat(values=filled, axis=axis) if len(filled) > 1 else filled[0]


@rule(aten.stack.default)
def _stack(out: Any, parts: Sequence[Var], axis: int) -> Var:
    return _cat(out, [mb.expand_dims(x=part, axes=[axis]) for part in parts], axis)


def _cut(x: Var, axis: int, start: Any, end: Any, step: int = 1, squeeze: bool = False) -> Var:
    def at(value: Any, elsewhere: Any) -> list[Any]:
        return [value if index == axis % x.rank else elsewhere for index in range(x.rank)]

    return mb.slice_by_index(
        x=x,
        begin=vector(at(start, 0)),
        end=vector(at(0 if end is None else end, 0)),
        stride=at(step, 1),
        begin_mask=at(False, True),
        end_mask=at(end is None, True),
        squeeze_mask=at(squeeze, False),
    )


@rule(aten.slice.Tensor)
def _slice(out: Any, x: Var, axis: int, start: Any, end: Any, step: int) -> Var:
    start = 0 if start is None else start
    if is_static(x.shape[axis]) and is_static(start) and (end is None or is_static(end)):
        start, end, _ = slice(start, end).indices(x.shape[axis])
    if is_static(end) and end >= (x.shape[axis] if is_static(x.shape[axis]) else INT_MAX):
        end = None
    return x if (start, end, step) == (0, None, 1) else _cut(x, axis, start, end, step)


@rule(aten.select.int)
def _select(out: Any, x: Var, axis: int, index: Any) -> Var:
    if is_static(index) and is_static(x.shape[axis]):
        index %= x.shape[axis]
    return _cut(x, axis, index, 0, squeeze=True)


@rule(aten.split_with_sizes)
def _split(out: Any, x: Var, counts: Sequence[Any], axis: int) -> list[Var]:
    if len(counts) > 1 and all(is_static(count) and count for count in counts):
        return list(mb.split(x=x, split_sizes=list(counts), axis=axis))
    parts, start = [], 0
    for count in counts:
        end = start + count if is_static(start) and is_static(count) else mb.add(x=start, y=count)
        parts.append(_slice(None, x, axis, start, end, 1))
        start = end
    return parts


@rule(aten.unfold.default)
def _unfold(out: Any, x: Var, axis: int, length: int, step: int) -> Var:
    axis %= x.rank
    windows = mb.sliding_windows(x=x, axis=axis, size=length, stride=step)
    return transpose(windows, [*range(axis + 1), *range(axis + 2, windows.rank), axis + 1])


def _outermost_first(widths: Sequence[Any]) -> list[Any]:
    return [width for index in range(len(widths) - 2, -1, -2) for width in widths[index : index + 2]]


@rule(aten.constant_pad_nd)
def _pad(out: Any, x: Var, widths: Sequence[Any], value: Any) -> Var:
    if kind(x) == "fp32" and all(is_static(width) and width >= 0 for width in widths):
        return mb.pad(x=x, pad=vector(_outermost_first(widths)), constant_val=float(value))
    for index, width in enumerate(widths):  # Core ML pads only floats, by fixed widths, and never crops
        axis, after = -1 - index // 2, index % 2
        if is_static(width) and width <= 0:
            start, end = (0, width or None) if after else (-width, None)
            x = _slice(None, x, axis, start, end, 1)
        else:
            shape = sizes(x)
            shape[axis] = width if is_static(width) else mb.add(x=width, y=1)  # no tensor may be empty
            margin = fill(shape, value, kind(x))
            x = mb.concat(values=[x, margin] if after else [margin, x], axis=axis)
            if not is_static(width):
                x = _slice(None, x, axis, 0 if after else 1, -1 if after else None, 1)
    return x


@rule(aten.reflection_pad1d.default, aten.reflection_pad2d.default)
def _reflect(out: Any, x: Var, widths: Sequence[Any], mode: str = "reflect") -> Var:
    return mb.pad(x=x, pad=vector(_outermost_first(widths)), mode=mode)


@rule(aten.replication_pad1d.default, aten.replication_pad2d.default)
def _replicate(out: Any, x: Var, widths: Sequence[Any]) -> Var:
    return _reflect(out, x, widths, "replicate")
