"""Rules for operators that compute: padding must never reach a real entry."""

import math
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from mobilepack.capture.padded.call import Call, rule
from mobilepack.capture.padded.values import (
    Number,
    Padded,
    Positions,
    Rows,
    Unsupported,
    align,
    broadcast,
    least,
    lift,
    scalar,
    take,
)

_NEUTRAL = {
    **dict.fromkeys(("sum", "mean", "any", "cumsum", "linalg_vector_norm", "var", "std"), 0.0),
    **dict.fromkeys(("all", "prod", "cumprod"), 1.0),
    **dict.fromkeys(("amax", "max", "argmax", "logsumexp", "softmax", "_softmax"), -math.inf),
    **dict.fromkeys(("log_softmax", "_log_softmax"), -math.inf),
    **dict.fromkeys(("amin", "min", "argmin"), math.inf),
}


@rule(
    "to _to_copy type_as clone contiguous detach alias copy fill dropout where masked_fill expand_as floor_divide "
    "zeros_like ones_like full_like empty_like __and__ __or__ __xor__ relu6 hardtanh hardswish hardsigmoid "
    "leaky_relu elu gelu silu mish softplus clip square lift_fresh_copy"
)
def pointwise(call: Call) -> Any:
    """Also the rule of every operator that torch tags as pointwise."""
    if call.name == "where" and len(call.arguments) == 1:
        from mobilepack.capture.padded.indexing import nonzero

        return nonzero(call)
    names = [name for name, value in call.arguments.items() if isinstance(value, Padded | torch.Tensor)]
    if call.name == "type_as":
        names = names[:1]
    values = [lift(call.arguments[name]).real() for name in names]
    rows = broadcast(values)
    call.arguments |= dict(zip(names, values, strict=True))
    if not any(isinstance(value, Number) for value in call.arguments.values()):
        return Padded(call.run(), rows)
    if call.name == "full_like":
        return Padded(
            call.run(fill_value=0) + call.arguments["fill_value"].value.to(call.expected.dtype), rows
        )
    # A number has become a tensor, which another overload takes.
    given = [scalar(value) for value in call.arguments.values()][: len(call.node.args)]
    plain = [value.data if isinstance(value, Padded) else value for value in given]
    return Padded(call.operator.overloadpacket(*plain, **call.node.kwargs).to(call.expected.dtype), rows)


def follow(call: Call, result: Any, *operands: tuple[Any, Padded], positions: Positions | None = None) -> Any:
    """Give each varying axis of the result the rows of the operand's axis that export found equal to it.

    Each operand is its node in the graph, and its value.
    """
    known = {
        str(node.meta["val"].shape[dim]): rows for node, value in operands for dim, rows in value.rows.items()
    }

    def one(data: torch.Tensor, expected: torch.Tensor) -> Padded:
        varying = {dim: str(size) for dim, size in enumerate(expected.shape) if free_unbacked_symbols(size)}
        if not set(varying.values()) <= known.keys():
            raise Unsupported("it changes the size of a varying axis")
        return Padded(data, {dim: known[size] for dim, size in varying.items()}, positions)

    if isinstance(result, torch.Tensor):
        return one(result, call.expected)
    return [one(data, expected) for data, expected in zip(result, call.expected, strict=True)]


def distinct(call: Call) -> Padded:
    """The subject, such that axes of one size have the same rows, as `follow` assumes."""
    values, shape = [call.subject], call.node.all_input_nodes[0].meta["val"].shape
    for size in {str(shape[dim]) for dim in call.subject.rows}:
        align(values, [(0, dim) for dim in call.subject.rows if str(shape[dim]) == size])
    return values[0]


@rule(" ".join(_NEUTRAL))
def reduce(call: Call) -> Any:
    if "other" in call.arguments:
        return pointwise(call)
    x, dims = distinct(call).real(), call.dims()
    varying = [dim for dim in dims if dim in x.rows]
    if varying and (call.name.startswith("arg") or call.operator._overloadname == "dim"):
        for dim in varying:  # indices must count real entries only
            x = x.packed(dim)
        if call.name.startswith("arg") and len(dims) > 1 and varying != [0]:
            raise Unsupported("it flattens a varying axis")
    if varying and call.name in ("mean", "var", "std"):
        result = _moment(call, x, dims)
    elif varying and call.name == "linalg_vector_norm" and call.arguments["ord"] <= 0:
        raise Unsupported("of its order")
    else:
        result = call.run(x.filled(dims, _NEUTRAL[call.name]))
    return follow(call, result, (call.node.args[0], x))


def _moment(call: Call, x: Padded, dims: list[int]) -> Any:
    count: Any = math.prod(x.rows[dim].count if dim in x.rows else x.data.shape[dim] for dim in dims)
    keep = call.arguments.get("keepdim", False)
    if call.name == "mean":
        return x.filled(dims, 0).sum(dims, keep, dtype=call.expected.dtype) / count
    deviations = Padded(x.data - x.filled(dims, 0).sum(dims, True) / count, x.rows).filled(dims, 0)
    correction = call.arguments.get("correction", call.arguments.get("unbiased"))
    variance = (deviations * deviations).sum(dims, keep) / (
        count - (1 if correction is None else float(correction))
    )
    return variance.sqrt() if call.name == "std" else variance


def ranked(x: Padded, dim: int, k: Any, largest: bool) -> torch.Tensor:
    """The positions of the first k entries in order, with padding after even an infinite entry."""
    key = x.data if largest else -x.data
    if not key.is_floating_point():  # integers often tie, and torch's sort then keeps their order
        places = torch.arange(key.shape[dim]).reshape(-1, *[1] * (key.dim() - dim - 1))
        key = key.long() * key.shape[dim] - places
    if dim in x.rows:
        key = key.clamp(min=torch.finfo(key.dtype).min) if key.is_floating_point() else key
        key = Padded(key, x.rows).filled([dim], -math.inf)
    return key.topk(k, dim)[1]


@rule("topk sort argsort")
def order(call: Call) -> Any:
    x, [dim], k = distinct(call).real(), call.dims(), call.arguments.get("k")
    if dim not in x.rows and not isinstance(k, Number):
        return follow(call, call.run(x), (call.node.args[0], x))
    source, size = x.rows.get(dim), x.data.shape[dim]
    rows = {axis: other for axis, other in x.rows.items() if axis != dim}
    if isinstance(k, Number):
        size = size if k.bound is None else least(size, k.bound)
        rows[dim] = Rows.first(k.value, size)
    elif k is None:
        rows[dim] = x.rows[dim].front()[1]
    else:
        size = k
        call.shared.conditions.append(x.rows[dim].count >= k)
    indices = ranked(x, dim, size, call.arguments.get("largest", call.arguments.get("descending", False)))
    places = Padded(indices, rows, Positions(source))
    if call.name == "argsort":
        return places
    values = take(x.data, 0, indices) if indices.dim() == 1 else x.data.gather(dim, indices)
    return Padded(values, rows), places


@rule(
    "linear embedding layer_norm batch_norm _native_batch_norm_legit_no_training group_norm prelu conv1d conv2d "
    "conv3d conv_transpose1d conv_transpose2d convolution max_pool1d max_pool2d avg_pool1d avg_pool2d "
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool2d upsample_nearest2d upsample_bilinear2d pad "
    "constant_pad_nd"
)
def layer(call: Call) -> Any:
    """Layers that treat each entry of their leading axes alone."""
    if call.name == "embedding":
        ids = lift(call.arguments["indices"]).real()
        return Padded(call.run(indices=ids.filled(list(ids.rows), 0)), ids.rows)
    x, arguments = distinct(call).real(), call.arguments
    rank = x.data.dim()
    if any(isinstance(value, Padded | Number) for value in list(arguments.values())[1:]):
        raise Unsupported("its weights vary in size")
    if call.name == "conv1d" and list(x.rows) == [rank - 1] and not isinstance(arguments["padding"], str):
        x = x.packed(rank - 1)
        result = call.run(x.filled([rank - 1], 0))
        reach = (
            arguments["dilation"][0] * (arguments["weight"].shape[2] - 1) + 1 - 2 * arguments["padding"][0]
        )
        count = (x.rows[rank - 1].count - reach) // arguments["stride"][0] + 1
        return Padded(result, {rank - 1: Rows.first(count, result.shape[-1])})
    if call.name in ("linear", "layer_norm"):
        free = rank - len(arguments.get("normalized_shape", [1]))
    elif "pad" in arguments:
        free = rank - len(arguments["pad"]) // 2
    else:
        free = rank if "batch_norm" in call.name or call.name == "prelu" else 1
    if max(x.rows) >= free:
        raise Unsupported("it mixes the entries of a varying axis")
    return follow(call, call.run(x), (call.node.args[0], x))


@rule("matmul mm bmm")
def product(call: Call) -> Any:
    values = [lift(value).real() for value in call.arguments.values()]
    ranks = [value.data.dim() for value in values]
    inner = [(0, ranks[0] - 1), (1, max(ranks[1] - 2, 0))]
    sizes: dict[str, list[tuple[int, int]]] = {}
    nodes: Any = call.node.args
    for index, value in enumerate(values):
        for dim in value.rows:
            size = "inner" if (index, dim) in inner else str(nodes[index].meta["val"].shape[dim])
            sizes.setdefault(size, []).append((index, dim))
    for axes in sizes.values():
        align(values, axes)
    result = call.operator(*(values[index].filled([dim], 0) for index, dim in inner))
    outer = [
        Padded(values[index].data, {axis: rows for axis, rows in values[index].rows.items() if axis != dim})
        for index, dim in inner
    ]
    return follow(call, result, *zip(nodes, outer, strict=True))
