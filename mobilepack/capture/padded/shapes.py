"""Rules for operators that make, reshape, cut and join tensors."""

import math
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from mobilepack.capture.padded.arithmetic import distinct, follow
from mobilepack.capture.padded.call import Call, rule
from mobilepack.capture.padded.values import (
    Number,
    Padded,
    Rows,
    Unsupported,
    broadcast,
    least,
    lift,
    moved,
    scalar,
    take,
)

_END = 2**62  # a slice that ends past this is open


@rule("sym_size")
def size(call: Call) -> Any:
    x, [dim] = call.subject, call.dims()
    rows = x.rows.get(dim)
    return Number(lambda: rows.count, rows.bound, rows) if rows else x.data.shape[dim]


@rule("sym_numel")
def numel(call: Call) -> Any:
    x = call.subject
    sizes: list[Any] = [x.rows[dim].count if dim in x.rows else size for dim, size in enumerate(x.data.shape)]
    count: Any = math.prod(sizes)
    return Number(lambda: count, x.data.numel()) if x.rows else x.data.numel()


@rule("item _local_scalar_dense")
def item(call: Call) -> Number:
    value = call.subject.real().data.reshape(())
    return Number(lambda: value.long() if isinstance(call.expected, torch.SymInt) else value)


@rule("_assert_tensor_metadata _assert_async _assert_scalar sym_constrain_range_for_size")
def assertion(call: Call) -> None:
    return None


@rule("zeros ones full empty new_zeros new_ones new_full new_empty scalar_tensor")
def constant(call: Call) -> Padded:
    sizes = call.arguments.get("size", [])
    rows = {dim: size.rows for dim, size in enumerate(sizes) if isinstance(size, Number)}
    shape = [rows[dim].bound if dim in rows else size for dim, size in enumerate(sizes)]
    fill = scalar(call.arguments.get("fill_value", call.arguments.get("s", int("ones" in call.name))))
    if isinstance(fill, torch.Tensor):
        return Padded(fill.to(call.expected.dtype).expand(shape), rows)
    return Padded(torch.full(shape, fill, dtype=call.expected.dtype), rows)


@rule("arange")
def arange(call: Call) -> Padded:
    start, end = call.arguments.get("start", 0), call.arguments["end"]
    if isinstance(start, Number) or start != 0 or call.arguments.get("step", 1) != 1:
        raise Unsupported("it does not count from 0 by 1")
    rows = end.rows
    return Padded(
        (torch.arange(rows.bound) if rows.packed else rows.ranks).to(call.expected.dtype), {0: rows}
    )


@rule("expand repeat")
def expand(call: Call) -> Padded:
    x, key = call.subject.real(), "size" if call.name == "expand" else "repeats"
    sizes = list(call.arguments[key])
    added = len(sizes) - x.data.dim()
    rows = {dim + added: own for dim, own in x.rows.items()}
    for dim, size in enumerate(sizes):
        if call.name == "repeat":
            longer = dim >= added and x.data.shape[dim - added] != 1
            if (dim in rows and size != 1) or (isinstance(size, Number) and longer):
                raise Unsupported("it repeats a varying axis")
        if isinstance(size, Number):
            sizes[dim] = rows.setdefault(dim, size.rows).bound
    return Padded(call.run(x, **{key: sizes}), rows)


@rule("permute transpose t numpy_T mT movedim unsqueeze squeeze unbind chunk flip")
def rearrange(call: Call) -> Any:
    x = distinct(call)
    touched = call.arguments.get("dims", []) if call.name == "flip" else call.dims()
    if call.name in ("unbind", "chunk", "flip") and any(dim % x.data.dim() in x.rows for dim in touched):
        raise Unsupported("it works along a varying axis")
    positions = x.positions if x.data.numel() == math.prod(rows.bound for rows in x.rows.values()) else None
    return follow(call, call.run(x), (call.node.args[0], x), positions=positions or moved(x.positions))


@rule("view reshape _unsafe_view flatten unflatten view_as reshape_as")
def reshape(call: Call) -> Padded:
    """A varying axis may swallow the fixed axes next to it, or give them back."""
    x, wanted = call.subject, list(call.expected.shape)
    varying = [dim for dim, size in enumerate(wanted) if free_unbacked_symbols(size)]
    if len(x.rows) != 1 or len(varying) != 1:
        raise Unsupported("more than one axis varies")
    [(dim, rows)], [target] = x.rows.items(), varying
    before, after = math.prod(x.data.shape[:dim]), math.prod(x.data.shape[dim + 1 :])
    new_before, new_after = math.prod(wanted[:target]), math.prod(wanted[target + 1 :])
    if (before, after) == (new_before, new_after):
        pass
    elif before % new_before == 0 and after % new_after == 0:
        spread = rows.ones[None, :, None].expand(before // new_before, -1, after // new_after)
        rows = Rows(spread.reshape(-1) > 0, packed=rows.packed and before == new_before)
    elif before == new_before and new_after % after == 0:
        group = new_after // after
        x = x.packed(dim, rows.bound // group * group)
        rows = Rows.first(rows.count // group, rows.bound // group)
    else:
        raise Unsupported("it splits a varying axis")
    wanted[target] = rows.bound
    unchanged = rows is x.rows[dim]
    return Padded(x.data.reshape(wanted), {target: rows}, x.positions if unchanged else moved(x.positions))


@rule("cat concat concatenate stack")
def join(call: Call) -> Padded:
    values = [lift(value).real() for value in call.arguments["tensors"]]
    dim = call.arguments["dim"] % call.expected.dim()
    if call.name == "stack":
        rows = broadcast(values)
        return Padded(call.run(values), {axis + (axis >= dim): own for axis, own in rows.items()})
    values = [value for value in values if value.data.dim() == call.expected.dim()]  # torch skips shape [0]
    if len(values) == 1:
        return Padded(values[0].data.to(call.expected.dtype), values[0].rows)
    rows = broadcast(values, but=dim)
    if any(dim in value.rows for value in values):
        # Lists that are joined alike, such as boxes and their scores, must get the very same rows.
        parts = tuple(value.rows.get(dim) or str(value.data.shape[dim]) for value in values)
        if parts not in call.shared.selections:
            masks = [v.rows[dim].ones if dim in v.rows else torch.ones(v.data.shape[dim]) for v in values]
            call.shared.selections[parts] = Rows(torch.cat(masks) > 0)
        rows[dim] = call.shared.selections[parts]
    return Padded(call.run(values), rows)


@rule("select")
def select(call: Call) -> Any:
    x, [dim], index = distinct(call), call.dims(), call.arguments["index"]
    if dim not in x.rows and not isinstance(index, Number):
        whole = x.data.shape[dim] == 1
        return follow(
            call, call.run(x), (call.node.args[0], x), positions=x.positions if whole else moved(x.positions)
        )
    count = x.rows[dim].count if dim in x.rows else x.data.shape[dim]
    x = x.packed(dim, index + 1 if isinstance(index, int) and index >= 0 else None)
    at = _from_start(index, count)
    call.shared.conditions.append((at >= 0) & (at < count))
    data = take(x.data, dim, at.clamp(0, x.data.shape[dim] - 1))
    rows = {axis - (axis > dim): own for axis, own in x.rows.items() if axis != dim}
    return Padded(data, rows, moved(x.positions))


def _from_start(index: Any, count: Any) -> torch.Tensor:
    value = index.value if isinstance(index, Number) else torch.full((), index)
    return torch.where(value < 0, value + count, value)


@rule("slice narrow")
def cut(call: Call) -> Any:
    x, [dim], arguments = call.subject, call.dims(), call.arguments
    start = 0 if arguments["start"] is None else arguments["start"]
    if call.name == "narrow":
        return _window(x, dim, start, arguments["length"])
    end, step = arguments["end"], arguments["step"]
    end = None if isinstance(end, int) and end > _END else end
    if dim not in x.rows and not isinstance(start, Number) and not isinstance(end, Number):
        return Padded(call.run(), x.rows, moved(x.positions))
    from_zero = isinstance(start, int) and start == 0 and step == 1
    if from_zero and end is None:
        return x
    if from_zero and isinstance(end, int) and end > 0:
        return x.packed(dim, end)
    x = x.packed(dim)
    count = x.rows[dim].count if dim in x.rows else torch.full((), x.data.shape[dim])
    first = _from_start(start, count).clamp(min=0)
    last = count if end is None else torch.minimum(_from_start(end, count), count)
    length = Number(lambda: last - first, end.bound if isinstance(end, Number) and end.known_rows else None)
    window = _window(x, dim, 0 if from_zero else Number(lambda: first), length)
    if step == 1:
        return window
    rows = Rows(window.rows[dim].ones[::step] > 0, packed=True)
    return Padded(
        torch.ops.aten.slice(window.data, dim, 0, None, step), x.rows | {dim: rows}, window.positions
    )


def _window(x: Padded, dim: int, start: Any, length: Any) -> Padded:
    x = x.packed(dim)
    whole, rows = x.data.shape[dim], {axis: own for axis, own in x.rows.items() if axis != dim}
    size = length
    if isinstance(length, Number):
        size = whole if length.bound is None else least(whole, length.bound)
        rows[dim] = Rows.first(length.value, size)
    if isinstance(start, int) and start == 0:
        return Padded(x.data if size is whole else x.data.narrow(dim, 0, size), rows, moved(x.positions))
    first = _from_start(start, x.rows[dim].count if dim in x.rows else whole)
    return Padded(
        take(x.data, dim, (first + torch.arange(size)).clamp(0, whole - 1)), rows, moved(x.positions)
    )


@rule("split split_with_sizes")
def split(call: Call) -> Any:
    x, [dim] = call.subject, call.dims()
    sizes = call.arguments.get("split_sizes", call.arguments.get("split_size"))
    if dim not in x.rows and not (isinstance(sizes, list) and any(isinstance(n, Number) for n in sizes)):
        return [Padded(piece, x.rows, moved(x.positions)) for piece in call.run()]
    if not isinstance(sizes, list):
        raise Unsupported("the number of its results varies")
    if len(sizes) == 1:
        return [x]
    pieces, start = [], torch.zeros((), dtype=torch.int64)
    for length in sizes:
        pieces.append(_window(x, dim, Number(start.clone), length))
        start = start + scalar(length)
    return pieces


@rule("slice_scatter select_scatter")
def write_part(call: Call) -> Padded:
    x, source, [dim] = call.subject.real(), lift(call.arguments["src"]).real(), call.dims()
    bounds = [call.arguments.get(name) for name in ("start", "end", "index")]
    is_slice = call.name == "slice_scatter"
    is_open = bounds[1] is None or (isinstance(bounds[1], int) and bounds[1] > _END)
    if is_slice and is_open and bounds[0] in (0, None) and call.arguments["step"] == 1:
        return source
    if dim in x.rows or any(isinstance(bound, Number) for bound in bounds):
        raise Unsupported("it writes part of a varying axis")
    if not is_slice:
        rows = {axis + (axis >= dim): own for axis, own in source.rows.items()}
        source = Padded(source.data.unsqueeze(dim), rows)
    values = [x, source]
    rows = broadcast(values, but=dim)
    return Padded(call.run(values[0], src=values[1].data if is_slice else values[1].data.squeeze(dim)), rows)
