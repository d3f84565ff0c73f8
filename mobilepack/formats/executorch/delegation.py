"""How much of a lowered program XNNPACK runs, and what is left to the portable kernels."""

import math
import operator
from collections import Counter
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

_SUMMED_OPERAND = {"mm": 0, "bmm": 0, "linear": 0, "addmm": 1}
"""For a product, the operand whose last axis is summed over."""


def describe(module: GraphModule) -> str:
    parts = [getattr(module, node.target) for node in module.graph.find_nodes(op="get_attr")]
    parts = [part.original_module.graph_module for part in parts if hasattr(part, "backend_id")]
    delegated, left = [node for part in parts for node in _operators(part)], _operators(module)
    inside, outside = sum(map(_work, delegated)), sum(map(_work, left))
    share = math.floor(1000 * inside / max(1, inside + outside)) / 10  # never rounded up to all of it
    names = ", ".join(f"{name} x{count}" for name, count in Counter(map(_name, left)).most_common())
    return (
        f"XNNPACK does {share:g}% of the arithmetic: {len(delegated)} of {len(delegated) + len(left)} operators, "
        f"in {len(parts)} part{'s' * (len(parts) != 1)}. Left to ExecuTorch's own kernels: {names or 'none'}."
    )


def _operators(module: GraphModule) -> list[Node]:
    plumbing = (operator.getitem, torch.ops.higher_order.executorch_call_delegate)
    calls = (
        node for node in module.graph.nodes if node.op == "call_function" and node.target not in plumbing
    )
    return [node for node in calls if _elements(node)]


def _name(node: Any) -> str:
    return str(node.target.__name__).removesuffix(".default").split(".", 1)[-1]


def _sizes(tensor: torch.Tensor) -> list[int]:
    """Dynamic sizes count as they are in the example."""
    return [size.node.hint or 1 if isinstance(size, torch.SymInt) else size for size in tensor.shape]


def _elements(node: Node) -> int:
    return sum(
        math.prod(_sizes(value))
        for value in tree_leaves(node.meta.get("val"))
        if isinstance(value, torch.Tensor)
    )


def _work(node: Any) -> int:
    """Multiply-adds for products and convolutions, and one for each output element of anything else."""
    name = _name(node)
    if name == "convolution":
        return _elements(node) * math.prod(_sizes(node.args[1].meta["val"])[1:])
    if name in _SUMMED_OPERAND:
        return _elements(node) * _sizes(node.args[_SUMMED_OPERAND[name]].meta["val"])[-1]
    return _elements(node)
