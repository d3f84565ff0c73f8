"""Rewrites operators that are newer than the target runtime, in operators that it has."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from mobilepack.formats.attention import attention
from mobilepack.source import torchscript

# The replacements are compiled as TorchScript, and take arguments by the names in the operator's schema.
# The tensor that a schema calls `self` is `x`.


def _rms_norm(input: Tensor, normalized_shape: list[int], weight: Tensor | None, eps: float | None) -> Tensor:
    if eps is None:
        eps = 2.0**-52 if input.dtype == torch.float64 else 2.0**-23
    axes = [-1 - axis for axis in range(len(normalized_shape))]
    normal = input * torch.rsqrt((input * input).mean(axes, keepdim=True) + eps)
    return normal if weight is None else normal * weight


def _any(x: Tensor, dim: list[int] | None, keepdim: bool) -> Tensor:
    axes = list(range(x.dim())) if dim is None else dim
    found = x.to(torch.bool).sum(axes, keepdim) > 0 if len(axes) > 0 else x.to(torch.bool)
    return found.to(torch.uint8) if x.dtype == torch.uint8 else found


def _all(x: Tensor, dim: list[int] | None, keepdim: bool) -> Tensor:
    found = ~_any(x == 0, dim, keepdim)
    return found.to(torch.uint8) if x.dtype == torch.uint8 else found


def _squeeze(x: Tensor, dim: list[int]) -> Tensor:
    rank = x.dim()
    for step in range(rank):
        if rank - 1 - step in dim or -1 - step in dim:
            x = x.squeeze(rank - 1 - step)
    return x


def _safe_softmax(x: Tensor, dim: int) -> Tensor:
    return x.softmax(dim).masked_fill(x.amax(dim, keepdim=True) == float("-inf"), 0.0)


def _pad_sequence(
    sequences: list[Tensor], batch_first: bool, padding_value: float, padding_side: str
) -> Tensor:
    if padding_side == "right":
        return torch._C._nn.pad_sequence(sequences, batch_first, padding_value)
    flipped = [sequence.flip(0) for sequence in sequences]
    return torch._C._nn.pad_sequence(flipped, batch_first, padding_value).flip(1 if batch_first else 0)


def _linspace(start: Tensor, end: Tensor, steps: int, dtype: torch.dtype | None) -> Tensor:
    return torch.linspace(float(start), float(end), steps, dtype=dtype)


def _linspace_to(start: float, end: Tensor, steps: int, dtype: torch.dtype | None) -> Tensor:
    return torch.linspace(float(start), float(end), steps, dtype=dtype)


def _linspace_from(start: Tensor, end: float, steps: int, dtype: torch.dtype | None) -> Tensor:
    return torch.linspace(float(start), float(end), steps, dtype=dtype)


def _broadcast_shapes(a: list[int], b: list[int]) -> list[int]:
    return torch._C._infer_size(a, b)  # type: ignore[arg-type, return-value]


def _index(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    return torch.ops.aten.index(x, indices)  # type: ignore[no-any-return]


def _batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    return torch.native_batch_norm(input, weight, bias, running_mean, running_var, False, 0.0, eps)


def _dictionary(inputs: list[tuple[str, Tensor]]) -> dict[str, Tensor]:
    return {key: value for key, value in inputs}  # noqa: C416  (dict() is the operator being replaced)


# Each operator, the first release that computes it as current torch does, and what stands in before that.
_NEWER: dict[str, tuple[tuple[int, int], Callable[..., Any] | None]] = {
    "aten::scaled_dot_product_attention": ((2, 5), attention),
    "aten::_safe_softmax": ((2, 5), _safe_softmax),
    "aten::pad_sequence": ((2, 5), _pad_sequence),
    "aten::rms_norm": ((2, 4), _rms_norm),
    "aten::any.dims": ((2, 2), _any),
    "aten::all.dims": ((2, 2), _all),
    "aten::linspace.Tensor_Tensor": ((2, 2), _linspace),
    "aten::linspace.Scalar_Tensor": ((2, 2), _linspace_to),
    "aten::linspace.Tensor_Scalar": ((2, 2), _linspace_from),
    "aten::broadcast_shapes": ((2, 13), _broadcast_shapes),
    "aten::_unsafe_index.Tensor": ((2, 1), _index),
    "aten::_native_batch_norm_legit_no_training": ((2, 1), _batch_norm),
    "aten::squeeze.dims": ((2, 0), _squeeze),
    "aten::dict.str": ((99, 0), _dictionary),  # the lite interpreter has it, and fails an assertion in it
    # What torch.export asserts about its own graph.
    "aten::_assert_tensor_metadata": ((2, 7), None),
    "aten::_assert_scalar": ((2, 3), None),
    "aten::_assert_async.msg": ((2, 1), None),
    "aten::sym_constrain_range_for_size": ((2, 1), None),
}


def nodes(block: Any) -> Iterator[Any]:
    """Every node of a graph, those inside branches and loops too. The caller may remove the one that it is given."""
    for node in list(block.nodes()):
        for inner in node.blocks():
            yield from nodes(inner)
        yield node


def backport(graph: Any, release: tuple[int, ...]) -> list[str]:
    """Change a frozen graph in place. Returns the names of the operators that were replaced."""
    names = {name.partition(".")[0] for name in _NEWER}
    replaced = set()
    for node in nodes(graph):
        if node.kind() not in names:
            continue
        schema = torch._C.parse_schema(node.schema())
        since, replacement = _NEWER.get(f"{schema.name}.{schema.overload_name}".rstrip("."), ((0, 0), None))
        if release >= since or (
            replacement is _dictionary and str(node.output().type()) != "Dict[str, Tensor]"
        ):
            continue
        if replacement:
            given = dict(zip((argument.name for argument in schema.arguments), node.inputs(), strict=True))
            given["x"] = given.get("self")
            body = torchscript.script(replacement).inlined_graph
            with graph.insert_point_guard(node):
                [result] = graph.insertGraph(
                    body, [given[n] for n in inspect.signature(replacement).parameters]
                )
                results = [result] if node.outputsSize() == 1 else list(result.node().inputs())
            for old, new in zip(node.outputs(), results, strict=True):
                old.replaceAllUsesWith(new)
            replaced.add(schema.name.removeprefix("aten::"))
        node.destroy()
    for _ in range(2 if replaced else 0):  # folds the branches on arguments that are constants here
        torch._C._jit_pass_peephole(graph, False)
        torch._C._jit_pass_constant_propagation(graph)
    torch._C._jit_pass_dce(graph)
    return sorted(replaced)
