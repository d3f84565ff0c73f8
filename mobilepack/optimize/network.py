"""An exported program as the optimizer sees it: its layers, and a way to run it while watching every node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node

from mobilepack.optimize.backward import gradients

aten = torch.ops.aten
CONVOLUTIONS = {aten.conv1d.default, aten.conv2d.default, aten.conv1d.padding, aten.conv2d.padding}

Tap = Callable[[Node, tuple[Any, ...], Any], Tensor | None]
"""Sees a node, its arguments and its result, and may return another result."""


@dataclass(frozen=True)
class Layer:
    """A convolution, linear layer or embedding that is the only user of its constant weight."""

    node: Node
    weight: Tensor
    bias: Tensor
    """Zeros where it has none."""
    groups: int = 1
    channel_axis: int = -1

    @property
    def is_embedding(self) -> bool:
        return self.node.target == aten.embedding.default

    @property
    def source(self) -> Node:
        """What it reads."""
        return operand(self.node, int(self.is_embedding))

    @property
    def matrix(self) -> Tensor:
        """The weight as groups x rows x columns."""
        return self.weight.reshape(self.groups, len(self.weight) // self.groups, -1)

    def by_column(self, per_channel: Tensor) -> Tensor:
        """Values for each input channel, repeated for each of its taps: groups x columns."""
        return per_channel.reshape(self.groups, -1).repeat_interleave(self.weight[0, 0].numel(), 1)


def operand(node: Node, index: int = 0) -> Node:
    found = node.args[index]
    assert isinstance(found, Node)
    return found


def shape(node: Node) -> tuple[Any, ...]:
    return tuple(node.meta["val"].shape)


class _Watched(Interpreter):
    def __init__(self, module: torch.fx.GraphModule, tap: Tap | None) -> None:
        super().__init__(module)
        self.tap = tap

    def run_node(self, n: Node) -> Any:
        args: Any
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        target = n.target
        if target == aten.conv2d.default and args[0].dim() == 4:
            args = (args[0].contiguous(memory_format=torch.channels_last), *args[1:])
        elif target in (aten.view.default, aten._unsafe_view.default):
            target = aten.reshape.default  # Channels-last runs twice as fast, but cannot always be viewed.
        elif target == aten.copy.default:  # It has no derivative.
            target, args = aten.copy_.default, (args[0].detach().clone(), *args[1:])
        result = getattr(self, n.op)(target, args, kwargs)
        other = self.tap(n, args, result) if self.tap else None
        return result if other is None else other


class Network:
    """The float model, from a program with batch norms folded and no operator that works in place."""

    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        self.nodes: list[Node] = list(program.graph.nodes)
        state: dict[str, Any] = {**program.state_dict, **program.constants}
        self._inputs = program.graph.find_nodes(op="placeholder")
        self.constants: dict[Node, Tensor] = {
            node: state[spec.target].detach()
            for node, spec in zip(self._inputs, program.graph_signature.input_specs, strict=True)
            if spec.target
        }
        self.layers = {layer.node: layer for layer in map(self._layer, self.nodes) if layer}
        self.weight_count = sum(layer.weight.numel() for layer in self.layers.values())

    def _layer(self, node: Any) -> Layer | None:
        if node.target not in (*CONVOLUTIONS, aten.linear.default, aten.embedding.default) or node.kwargs:
            return None
        holder = node.args[0 if node.target == aten.embedding.default else 1]
        weight = self.constants.get(holder)
        if weight is None or weight.dtype != torch.float32 or weight.dim() < 2 or len(holder.users) > 1:
            return None
        has_bias = node.target != aten.embedding.default and (*node.args, None)[2] is not None
        bias = self.constants.get(node.args[2]) if has_bias else torch.zeros(len(weight))
        if bias is None or not weight.numel() or not weight.isfinite().all():
            return None
        if node.target not in CONVOLUTIONS:
            return Layer(node, weight, bias)
        return Layer(node, weight, bias, (*node.args[6:], 1)[0], 1 - weight.dim())

    def run(
        self, inputs: Sequence[Tensor], tap: Tap | None = None, replaced: Mapping[Node, Tensor] | None = None
    ) -> list[Tensor]:
        """The outputs, with the `replaced` constants in place of the program's."""
        known, given = {**self.constants, **(replaced or {})}, iter(inputs)
        values = [known[node] if node in known else next(given) for node in self._inputs]
        return list(_Watched(self.program.graph_module, tap).run(*values))

    def differentiate(
        self,
        inputs: Sequence[Tensor],
        nodes: Collection[Node],
        scalar: Callable[[list[Tensor]], Tensor],
        weights: Mapping[Node, Tensor],
    ) -> tuple[dict[Node, Tensor], dict[Node, Tensor]]:
        """The values of `nodes` and of layers' inputs; and the finite gradients of `nodes` and `weights`."""
        sources = {layer.source for layer in self.layers.values()}
        values, tracked = {}, dict(weights)

        def tap(node: Node, _: tuple[Any, ...], result: Any) -> None:
            if node in nodes or node in sources:
                values[node] = result.detach()
            if node in nodes and result.numel():
                tracked[node] = result.requires_grad_()

        value = scalar(self.run([tensor.detach() for tensor in inputs], tap, weights))
        found = zip(tracked, gradients(value, list(tracked.values())), strict=True)
        return values, {node: one for node, one in found if one is not None and one.sum().isfinite()}
