"""Rules for selecting by a mask or by indices."""

import math
from typing import Any

import torch
from torch import Tensor

from mobilepack.capture.padded.call import Call, rule
from mobilepack.capture.padded.values import (
    Padded,
    Positions,
    Rows,
    Unsupported,
    align,
    broadcast,
    lift,
    moved,
    take,
)


def _selection(call: Call, mask: Any) -> Rows:
    """The true entries of a mask, flattened."""
    if mask not in call.shared.selections:
        x = lift(mask).real()
        truth = Padded(x.data if x.data.dtype == torch.bool else x.data != 0, x.rows).filled(list(x.rows), 0)
        call.shared.selections[mask] = Rows(truth.reshape(-1) if truth.dim() != 1 else truth)
    return call.shared.selections[mask]


def _coordinates(call: Call, mask: Any) -> list[Padded]:
    x, rows = lift(mask), _selection(call, mask)
    flat, shape = torch.arange(rows.bound), x.data.shape
    if len(shape) == 1:
        return [Padded(flat, {0: rows}, Positions(x.rows.get(0), unmoved=True))]
    return [
        Padded(flat // math.prod(shape[dim + 1 :]) % size, {0: rows}, Positions(x.rows.get(dim)))
        for dim, size in enumerate(shape)
    ]


@rule("nonzero argwhere nonzero_numpy")
def nonzero(call: Call) -> Any:
    columns = _coordinates(call, next(iter(call.arguments.values())))
    if not isinstance(call.expected, Tensor):
        return columns
    if len(columns) == 1:
        return Padded(columns[0].data[:, None], columns[0].rows, columns[0].positions)
    return Padded(torch.stack([column.real().data for column in columns], 1), columns[0].rows)


@rule("masked_select")
def masked_select(call: Call) -> Padded:
    values = [lift(value).real() for value in call.arguments.values()]
    rows = broadcast(values)
    data, mask = torch.broadcast_tensors(values[0].data, values[1].data)
    return Padded(data.reshape(-1), {0: _selection(call, Padded(mask, rows))})


def _locate(x: Padded, dim: int, index: Padded) -> Padded:
    """Where in the padded data these indices point. In range, whatever their padding holds."""
    rows = x.rows.get(dim)
    if index.positions and index.positions.into is rows:
        return index
    data, size = index.real().data.long(), x.data.shape[dim]
    data = torch.where(data < 0, data + (rows.count if rows else size), data).clamp(0, size - 1)
    order = rows.front()[0] if rows else None
    return Padded(data if order is None else take(order, 0, data), index.rows)


def _resolve(call: Call, x: Padded, indices: list[Any]) -> tuple[int, int, Padded]:
    """The first axis indexed, how many are, and positions along those axes flattened into one."""
    spelled: list[Padded | None] = []
    for index in indices:
        if index is not None and lift(index).data.dtype in (torch.bool, torch.uint8):
            spelled += _coordinates(call, index)
        else:
            spelled.append(None if index is None else lift(index))
    dims = [dim for dim, index in enumerate(spelled) if index is not None]
    if dims != list(range(dims[0], dims[-1] + 1)):
        raise Unsupported("the axes that it indexes are not adjacent")
    located = [_locate(x, dim, index) for dim, index in enumerate(spelled) if index is not None]
    if len(located) == 1:
        return dims[0], 1, located[0]
    rows, flat = broadcast(located), torch.zeros((), dtype=torch.int64)
    for dim, index in zip(dims, located, strict=True):
        flat = flat * x.data.shape[dim] + index.data
    return dims[0], len(dims), Padded(flat, rows)


def _is_unmoved(index: Padded) -> bool:
    return bool(index.positions and index.positions.unmoved and index.data.dim() == 1)


@rule("index index_select")
def index(call: Call) -> Padded:
    x = call.subject
    indices = call.arguments.get("indices") or [None] * call.dims()[0] + [call.arguments["index"]]
    first, count, at = _resolve(call, x, indices)
    data = x.data.flatten(first, first + count - 1) if count > 1 else x.data
    if not _is_unmoved(at) or str(at.data.shape[0]) != str(data.shape[first]):
        data = take(data, first, at.data)
    rows = {first + dim: own for dim, own in at.rows.items()}
    rows |= {dim: own for dim, own in x.rows.items() if dim < first}
    rows |= {dim - count + at.data.dim(): own for dim, own in x.rows.items() if dim >= first + count}
    return Padded(data, rows, moved(x.positions))


@rule("gather")
def gather(call: Call) -> Padded:
    x, [dim] = call.subject.real(), call.dims()
    values = [x, _locate(x, dim, lift(call.arguments["index"]))]
    for axis in x.rows.keys() - {dim}:
        if axis not in values[1].rows:
            raise Unsupported("it reads part of a varying axis")
    broadcast(values, but=dim)
    return Padded(call.run(values[0], index=values[1]), values[1].rows)


@rule("index_put")
def index_put(call: Call) -> Padded:
    x, new = call.subject.real(), lift(call.arguments["values"]).real()
    first, count, at = _resolve(call, x, call.arguments["indices"])
    if first or at.data.dim() != 1 or max(x.rows, default=0) >= count:
        raise Unsupported("it does not write along the first axis")
    data = x.data.flatten(0, count - 1)
    pair = [at, new]
    if new.rows:
        if list(new.rows) != [0] or new.data.dim() != data.dim():
            raise Unsupported("its values vary along another axis")
        align(pair, [(0, 0), (1, 0)])
    at, new = pair
    if _is_unmoved(at) and str(at.data.shape[0]) == str(data.shape[0]):
        written = data + new.data if call.arguments["accumulate"] else new.data.to(data.dtype)
        data = torch.where(at.rows[0].along(0, data.dim()), written, data)
    else:
        # Padding is written to a spare row.
        spare = torch.cat([data, torch.zeros_like(data[:1])])
        data = call.run(spare, indices=[at.filled([0], data.shape[0])], values=new)[:-1]
    return Padded(data.reshape(x.data.shape), x.rows)
