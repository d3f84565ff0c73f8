"""Rules for operators that pick, place and order elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mobilepack.formats.coreml.aten.values import (
    Var,
    aten,
    broadcast,
    cast,
    is_static,
    kind,
    numeric,
    product,
    reshape,
    rule,
    size,
    sizes,
    transpose,
    vector,
)
from mobilepack.formats.coreml.tools import mb

_MODES = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}

rule(aten.embedding)(lambda out, table, ids, *_: mb.gather(x=table, indices=cast(ids, "int32"), axis=0))
rule(aten.nonzero)(lambda out, x: mb.non_zero(x=numeric(x)))


@rule(aten.index_select)
def _index_select(out: Any, x: Var, axis: int, index: Var) -> Var:
    return mb.gather(x=numeric(x), indices=index if index.rank else reshape(index, [1]), axis=axis)


@rule(aten.gather)
def _gather(out: Any, x: Var, axis: int, index: Var, _: bool) -> Var:
    return mb.gather_along_axis(x=_trimmed(numeric(x), index, axis % x.rank), indices=index, axis=axis)


def _trimmed(x: Var, like: Var, but: int | None = None) -> Var:
    """torch lets an index be smaller than the tensor that it goes with."""
    counts = [
        n if axis != but and is_static(n) and n != x.shape[axis] else -1 for axis, n in enumerate(like.shape)
    ]
    return x if set(counts) == {-1} else mb.slice_by_size(x=x, begin=[0] * x.rank, size=vector(counts))


@rule(aten.scatter, aten.scatter_reduce)
def _scatter(
    out: Any, x: Var, axis: int, index: Var, source: Any, how: str = "", with_own: bool = True
) -> Var:
    if not with_own or (how and how not in _MODES):
        raise NotImplementedError("it has no such reduction")
    x = numeric(x)
    source = cast(source, kind(x))
    updates = _trimmed(source, index) if source.rank else broadcast(source, sizes(index))
    return mb.scatter_along_axis(
        data=x, indices=index, updates=updates, axis=axis, mode=_MODES.get(how, "update")
    )


rule(aten.scatter_add)(lambda out, *args: _scatter(out, *args, "add"))  # type: ignore[call-arg]


def _from_start(index: Var, length: Any) -> Var:
    """From iOS 17 on, a negative index is undefined."""
    if index.val is not None and is_static(length):
        return cast(np.where(index.val < 0, index.val + length, index.val), "int32")
    return mb.select(cond=mb.less(x=index, y=0), a=mb.add(x=index, y=length), b=index)


class _Indexed:
    """Advanced indexing as one index into one axis: the indexed axes are brought together, and merged."""

    def __init__(self, x: Var, indices: Sequence[Var | None]) -> None:
        columns: list[Var | None] = []
        for index in indices:
            if index is not None and kind(index) == "bool":
                found = mb.non_zero(x=numeric(index))
                columns += [mb.gather(x=found, indices=axis, axis=1) for axis in range(index.rank)]
            else:
                columns.append(index)
        axes = [axis for axis, column in enumerate(columns) if column is not None]
        others = [axis for axis in range(x.rank) if axis not in axes]
        self.axis = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0  # as NumPy places the result
        self.order = [*others[: self.axis], *axes, *others[self.axis :]]
        self.index = _from_start(columns[axes[0]], size(x, axes[0]))
        for axis in axes[1:]:
            self.index = mb.add(
                x=mb.mul(x=self.index, y=size(x, axis)), y=_from_start(columns[axis], size(x, axis))
            )
        self.data = transpose(numeric(x), self.order)
        self.shape = sizes(self.data)
        self.before, self.after = self.shape[: self.axis], self.shape[self.axis + len(axes) :]
        if len(axes) > 1:
            merged = product(self.shape[self.axis : self.axis + len(axes)])
            self.data = reshape(self.data, [*self.before, merged, *self.after])


@rule(aten.index.Tensor, aten._unsafe_index)
def _index(out: Any, x: Var, indices: Sequence[Var | None]) -> Var:
    indexed = _Indexed(x, indices)
    return mb.gather(x=indexed.data, indices=indexed.index, axis=indexed.axis)


@rule(aten.index_put, aten._unsafe_index_put)
def _index_put(out: Any, x: Var, indices: Sequence[Var | None], values: Var, accumulate: bool) -> Var:
    mask = indices[-1]
    only_mask = mask is not None and kind(mask) == "bool" and all(index is None for index in indices[:-1])
    if mask is not None and only_mask and not values.rank and not accumulate:  # keeps every shape fixed
        trailing = list(range(len(indices) - 1 + mask.rank - x.rank, 0))
        return mb.select(
            cond=mb.expand_dims(x=mask, axes=trailing) if trailing else mask, a=cast(values, kind(x)), b=x
        )
    at = _Indexed(x, indices)
    updates = broadcast(cast(values, kind(at.data)), [*at.before, *sizes(at.index), *at.after])
    result = mb.scatter(
        data=at.data,
        indices=reshape(at.index, [-1]),
        updates=reshape(updates, [*at.before, product(sizes(at.index)), *at.after]),
        axis=at.axis,
        mode="add" if accumulate else "update",
    )
    return transpose(reshape(result, at.shape), np.argsort(at.order).tolist())


@rule(aten.topk)
def _topk(out: Any, x: Var, count: Any, axis: int, largest: bool, _: bool) -> Sequence[Var]:
    if is_static(count):
        return list(mb.topk(x=x, k=count, axis=axis, ascending=not largest))
    first = mb.range_1d(start=0, end=count, step=1)
    return [mb.gather(x=part, indices=first, axis=axis) for part in _sort(out, x, axis, largest)]


@rule(aten.sort.default)
def _sort(out: Any, x: Var, axis: int, descending: bool) -> Sequence[Var]:
    order = mb.argsort(x=numeric(x), axis=axis, ascending=not descending)
    return mb.gather_along_axis(x=numeric(x), indices=order, axis=axis), order


rule(aten.sort.stable)(lambda out, x, _, axis, descending: _sort(out, x, axis, descending))
