"""Gradients without PyTorch's engine.

Builds run in a forked child, where the engine refuses to start if the parent has trained a model and has a GPU or has
exported one. The recorded graph's nodes can still be called, and this calls them in order.
"""

import heapq
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge


def gradients(value: Tensor, tensors: Sequence[Tensor]) -> list[Tensor | None]:
    """Of a scalar. None for a tensor that it does not depend on, or only through an operator with no derivative."""
    edges = [get_gradient_edge(tensor) for tensor in tensors]
    wanted = {edge.node for edge in edges}
    sums: dict[Any, list[Any]] = {}
    waiting: list[tuple[int, Any]] = []

    def add(node: Any, slot: int, gradient: Tensor) -> None:
        expected = node._input_metadata
        if node not in sums:
            sums[node] = [None] * len(expected)
            if node.next_functions:  # Nodes are numbered as they are made, so the latest has all its terms.
                heapq.heappush(waiting, (-node._sequence_nr(), node))
        gradient = gradient.sum_to_size(expected[slot].shape).to(expected[slot].dtype)
        sums[node][slot] = gradient if sums[node][slot] is None else sums[node][slot] + gradient

    with torch.no_grad():
        if value.grad_fn:
            add(value.grad_fn, value.output_nr, torch.ones_like(value))
        while waiting:
            _, node = heapq.heappop(waiting)
            try:
                results = node(*(sums[node] if node in wanted else sums.pop(node)))
            except RuntimeError as error:
                if not isinstance(error, NotImplementedError) and "not implemented" not in str(error):
                    raise
                continue
            results = results if isinstance(results, tuple) else (results,)
            for (source, slot), gradient in zip(node.next_functions, results, strict=False):
                if source is not None and gradient is not None:
                    add(source, slot, gradient)
    return [sums[edge.node][edge.output_nr] if edge.node in sums else None for edge in edges]
