"""Which tensors can be bytes, and which of them must share their channels' scales."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch.fx import Node

from mobilepack.optimize.network import Network, aten, operand, shape

GATED: dict[object, tuple[float, float]] = {
    aten.hardswish.default: (-3.0, 3.0),
    aten.silu.default: (-7.0, 6.0),
}
"""Each is flat below the first bound, and its gate is flat above the second."""
SQUASHING: dict[object, tuple[float, float]] = {
    aten.hardsigmoid.default: (-3.0, 3.0),
    aten.sigmoid.default: (-7.0, 7.0),
}
_MOVING = {
    aten.max_pool2d.default,
    aten.flatten.using_ints,
    aten.view.default,
    aten.reshape.default,
    aten.clone.default,
    aten.contiguous.default,
}
_POOLS = {aten.adaptive_avg_pool2d.default, aten.avg_pool2d.default}
_CEILINGS: dict[object, float] = {aten.relu.default: torch.inf, aten.relu6.default: 6.0}
_PAIRS = {aten.add.Tensor, aten.mul.Tensor}


def ceiling(node: Node) -> float | None:
    """The top of a ReLU or ReLU6; None for any other node."""
    if node.target == aten.hardtanh.default and node.args[1:2] == (0,):
        return float(node.args[2])  # type: ignore[arg-type]
    return _CEILINGS.get(node.target)


def is_global_mean(node: Node) -> bool:
    if node.target not in (aten.mean.dim, aten.adaptive_avg_pool2d.default) or len(shape(operand(node))) != 4:
        return False
    if node.target == aten.mean.dim:
        return sorted(axis % 4 for axis in node.args[1] or ()) == [2, 3]  # type: ignore[union-attr,operator]
    return shape(node)[2:] == (1, 1)


class Region:
    """The operators that have int8 kernels: layers, and what lies between them."""

    def __init__(self, network: Network, static: bool, dynamic: bool) -> None:
        self.network = network
        layers = [layer for layer in network.layers.values() if not layer.is_embedding]
        convolutional = any(layer.channel_axis != -1 for layer in layers)
        # Activations between attention blocks have outliers that no fixed range holds.
        self.dynamic = [
            layer.node
            for layer in layers
            if dynamic and layer.channel_axis == -1 and (len(shape(layer.node)) > 2 or not convolutional)
        ]
        self.operators: dict[Node, tuple[list[Node], Node]] = {}
        """For each, the tensors that it reads, and the one that it writes: its own, or that of a ReLU after it."""
        self.tensors: dict[Node, None] = {}
        for node in network.nodes if static else ():
            if (reads := self._reads(node)) and (written := self._written(node)):
                self.operators[node] = reads, written
                self.tensors.update(dict.fromkeys([*reads, written]))

    def _reads(self, node: Node) -> list[Node]:
        if layer := self.network.layers.get(node):
            fits = layer.channel_axis % max(len(shape(node)), 1) == 1 and not layer.is_embedding
            return [layer.source] if fits and node not in self.dynamic else []
        reads = node.all_input_nodes
        if not reads or node.kwargs or not all(source in self.tensors for source in reads):
            return []
        if node.target in _PAIRS:
            return reads if len(reads) == len(node.args) == 2 else []
        known = (*GATED, *SQUASHING, *_MOVING, *_POOLS, aten.cat.default)
        return reads if (node.target in known or is_global_mean(node)) and len(shape(node)) > 1 else []

    def _written(self, node: Node) -> Node | None:
        users = list(node.users)
        fuses = node in self.network.layers or node.target == aten.add.Tensor
        written = users[0] if fuses and len(users) == 1 and ceiling(users[0]) else node
        return written if isinstance(shape(written)[1], int) else None

    def useful_bounds(self, tensor: Node) -> tuple[float, float]:
        """Beyond these, nothing that reads the tensor can tell its values apart."""
        bounds = [
            SQUASHING.get(user.target) or (GATED.get(user.target, (-torch.inf,))[0], torch.inf)
            for user in tensor.users
        ]
        return min(low for low, _ in bounds), max(high for _, high in bounds)

    def same_range(self, node: Node) -> bool:
        """Whether it only moves bytes."""
        return node.target in _MOVING

    def families(self) -> list[list[Node]]:
        """Sets of tensors whose channels can be rescaled together, by changing only the layers around them."""
        leaders = {tensor: tensor for tensor in self.tensors}
        passing: set[tuple[Node, Node]] = set()

        def leader(tensor: Node) -> Node:
            while leaders[tensor] is not tensor:
                tensor = leaders[tensor]
            return tensor

        scalable = {written for node, (_, written) in self.operators.items() if node in self.network.layers}
        for node, (reads, written) in self.operators.items():
            if node in self.network.layers:
                passing.add((reads[0], node))
            elif carried := self._carried(node, reads, written):
                scalable.add(written)
                for source in carried:
                    passing.add((source, node))
                    leaders[leader(source)] = leader(written)
        families: dict[Node, list[Node]] = defaultdict(list)
        for tensor in self.tensors:
            families[leader(tensor)].append(tensor)
        return [
            family
            for family in families.values()
            if all(
                tensor in scalable and all((tensor, user) in passing for user in tensor.users)
                for tensor in family
            )
        ]

    def _carried(self, node: Node, reads: list[Node], written: Node) -> list[Node]:
        """The inputs whose channels' scales pass through to the output."""
        if any(shape(source)[:2] != shape(node)[:2] for source in reads) or ceiling(written) not in (
            None,
            torch.inf,
        ):
            return []
        if node.target == aten.mul.Tensor:
            gates = [source for source in reads if source.target in SQUASHING]
            return [source for source in reads if source not in gates] if len(gates) == 1 else []
        return [] if node.target in (*SQUASHING, aten.cat.default) else reads
