"""The optimizer's plan, written into its program with PyTorch's quantize and dequantize operators.

Each format's `lowering` module starts from this, and overrides what its runtime wants in another form.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import torch
import torch.ao.quantization.fx._decomposed  # registers torch.ops.quantized_decomposed
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_arg
from torch.fx.passes.shape_prop import _extract_tensor_metadata

from mobilepack.core.model import ExportRequest
from mobilepack.formats.programs import Draft, tidied
from mobilepack.optimize.activations import is_global_mean
from mobilepack.optimize.network import aten, operand, shape
from mobilepack.optimize.plan import Gate, Plan, Range, Weight

quantized = torch.ops.quantized_decomposed


def plannable(program: ExportedProgram) -> ExportedProgram:
    """A copy with batch norms folded and nothing done in place, so that each node is one tensor."""
    draft = Draft(program)
    for node in draft.graph.nodes:
        if _mutates(node) and _is_last_use(node):
            node.target = _out_of_place(node.target) or node.target
    program = draft.finish()
    program = tidied(program)
    if any(_mutates(node) or node.op == "get_attr" for node in program.graph.nodes):
        program = program.run_decompositions({})  # slow, so only where the simple rule was not enough
    return program


def _mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target._schema.is_mutable)


def _is_last_use(node: Node) -> bool:
    """Whether nothing else can see the tensor that `node` overwrites."""
    source: Any = node.args[0]
    fresh = (
        isinstance(getattr(source, "target", None), torch._ops.OpOverload)
        and not source.target._schema.returns[0].alias_info
    )
    return fresh and len(source.users) == 1 and node.meta["val"].dtype == torch.float32 and bool(node.users)


def _out_of_place(target: Any) -> Any:
    packet = getattr(aten, target.overloadpacket.__name__.removesuffix("_"), None)
    return getattr(packet, target._overloadname, None)


class Lowering:
    """Weights become dequantized constants, and each tensor with a range goes through a byte."""

    byte = torch.uint8

    def __init__(self, request: ExportRequest) -> None:
        assert isinstance(request.captured.plan, Plan)
        self._request, self.plan = request, request.captured.plan
        self.draft = Draft(self.plan.program)
        self._fake_mode = self.draft.graph.find_nodes(op="placeholder")[-1].meta["val"].fake_mode
        self.bytes: dict[Node, tuple[Node, Range]] = {}
        """For each dequantized tensor, the bytes behind it."""

    def lowered(self) -> ExportRequest:
        graph = self.draft.graph
        nodes = list(graph.nodes)
        first = next(node for node in nodes if node.op != "placeholder")
        for node, following in pairwise(nodes):
            users, held = list(node.users), self.held(node)
            with graph.inserting_before(first if node.op == "placeholder" else following):
                result = self.rewritten(node)
                result = self.through_byte(result, held) if held else result
            for user in users if result is not node else ():
                user.replace_input_with(node, result)
            if not node.users and users and node.op != "placeholder":
                graph.erase_node(node)
        for node in self.bytes:  # Converters fuse a dequantize into its reader only if it has no other.
            for user in list(node.users)[1:]:
                with graph.inserting_before(user):
                    user.replace_input_with(node, self.like(node, *node.args))
        return replace(
            self._request,
            captured=replace(self._request.captured, program=self.draft.finish(), script=None, plan=None),
        )

    def held(self, node: Node) -> Range | None:
        return self.plan.ranges.get(node.name)

    def rewritten(self, node: Node) -> Node:
        plan = self.plan
        if (value := plan.constants.get(node.name)) is not None:
            return self.weight(value) if isinstance(value, Weight) else self.constant(value)
        if gate := plan.gates.get(node.name):
            return self.gated(node, gate)
        if node.name in plan.ranges and is_global_mean(node):
            pooled = self.global_mean(operand(node))
            if len(shape(node)) == 4:
                return pooled
            return self.call(aten.flatten.using_ints, self.through_byte(pooled, plan.ranges[node.name]), 1)
        layer = plan.layers.get(node.name)
        if layer is None:
            return node
        if not isinstance(layer, Weight):
            return self.like(node, node.args[0], *map(self.constant, layer), *node.args[3:])
        if node.target == aten.embedding.default:
            return self.embedding(node, layer)
        source = operand(node)
        if layer.input_factors is not None:
            factors = layer.input_factors.reshape(-1, *[1] * (layer.levels.dim() - 2))
            source = self.call(aten.mul.Tensor, source, self.constant(factors))
        if layer.dynamic:
            return self.dynamic_linear(node, source, layer)
        return self.like(node, source, self.weight(layer), self.bias(source, layer), *node.args[3:])

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        node: Node = self.draft.graph.call_function(target, args, kwargs)
        with self._fake_mode:
            node.meta["val"] = target(*map_arg(args, lambda source: source.meta["val"]), **kwargs)
        node.meta["tensor_meta"] = _extract_tensor_metadata(node.meta["val"])
        return node

    def like(self, node: Node, *args: Any, target: Any = None) -> Node:
        """`node` with other arguments, still known by the user's module that it came from."""
        other: Node = self.draft.graph.call_function(target or node.target, args)
        other.meta = dict(node.meta)
        return other

    def constant(self, value: Tensor) -> Node:
        return self.draft.constant("planned", value)

    def weight(self, weight: Weight) -> Node:
        levels, steps = self.constant(weight.levels), self.constant(weight.steps)
        return self.call(
            quantized.dequantize_per_channel.default,
            levels,
            steps,
            self.zero_points(weight),
            0,
            -127,
            127,
            torch.int8,
        )

    def global_mean(self, source: Node) -> Node:
        return self.call(aten.mean.dim, source, [-1, -2], True)

    def zero_points(self, weight: Weight) -> Node | None:
        return None

    def bias(self, source: Node, weight: Weight) -> Node | None:
        return None if weight.bias is None else self.constant(weight.bias)

    def embedding(self, node: Node, weight: Weight) -> Node:
        return self.like(node, self.weight(weight), *node.args[1:])

    def looked_up(self, node: Node, weight: Weight) -> Node:
        """An embedding that converts only the rows which it reads."""
        rows, steps = (
            self.call(aten.embedding.default, self.constant(table), node.args[1])
            for table in (weight.levels, weight.steps[:, None])
        )
        return self.like(
            node, self.call(aten._to_copy.default, rows, dtype=torch.float32), steps, target=aten.mul.Tensor
        )

    def dynamic_linear(self, node: Node, source: Node, weight: Weight) -> Node:
        raise NotImplementedError("A format with `dynamic_ranges` among its abilities lowers them itself.")

    def _byte_arguments(self, held: Range) -> tuple[Any, ...]:
        bounds = torch.iinfo(self.byte)
        return held.step, held.zero + bounds.min, bounds.min, bounds.max, self.byte

    def through_byte(self, source: Node, held: Range) -> Node:
        return self.from_byte(
            self.call(quantized.quantize_per_tensor.default, source, *self._byte_arguments(held)), held
        )

    def from_byte(self, source: Node, held: Range) -> Node:
        node = self.call(quantized.dequantize_per_tensor.default, source, *self._byte_arguments(held))
        self.bytes[node] = source, held
        return node

    def byte_constant(self, values: Tensor, held: Range) -> Node:
        return self.from_byte(
            self.constant(
                ((values / held.step).round() + held.zero + torch.iinfo(self.byte).min).to(self.byte)
            ),
            held,
        )

    def gated(self, node: Node, gate: Gate) -> Node:
        """Hardswish or SiLU as a product, where it is in bytes or its input has gains."""
        source = seen = operand(node)
        in_bytes = source in self.bytes and node.name in self.plan.ranges
        if gate.gains is None and not in_bytes:
            return node
        if gate.gains is not None:
            gains = self.per_channel(gate.gains, node)
            factor = self.byte_constant(gains, Range(1 / 255, 0)) if in_bytes else self.constant(gains)
            seen = self.call(aten.mul.Tensor, source, factor)
            seen = self.through_byte(seen, gate.seen) if in_bytes else seen
        if node.target == aten.hardswish.default:
            opening = self.hard_gate(seen, gate) if in_bytes else self.call(aten.hardsigmoid.default, seen)
        else:
            opening = self.call(aten.sigmoid.default, seen)
            opening = self.through_byte(opening, Range(1 / 256, 0)) if in_bytes else opening
        return self.like(node, source, opening, target=aten.mul.Tensor)

    def per_channel(self, values: Tensor, node: Node) -> Tensor:
        return values.reshape(1, -1, *[1] * (len(shape(node)) - 2))

    def hard_gate(self, seen: Node, gate: Gate) -> Node:
        """Hardsigmoid as a product and a sum. The byte's own limits do the clamping."""
        one = torch.ones([1] * len(shape(seen)))
        sixth = self.through_byte(
            self.call(aten.mul.Tensor, seen, self.byte_constant(one / 6, Range(1 / 6, 0))),
            Range(1 / 254, 127),
        )
        return self.through_byte(
            self.call(aten.add.Tensor, sixth, self.byte_constant(one / 2, Range(1 / 254, 0))),
            Range(1 / 255, 0),
        )


class SignedLowering(Lowering):
    """For XNNPACK, whose kernels with a step for each channel take signed bytes."""

    byte = torch.int8

    def zero_points(self, weight: Weight) -> Node:
        return self.constant(torch.zeros(len(weight.steps), dtype=torch.int64))

    def rewritten(self, node: Node) -> Node:
        held = self.held(node)
        if node.target != aten.cat.default or not held:
            return super().rewritten(node)
        # XNNPACK joins only bytes of one range, and a sum is its quickest way to another.
        zero = torch.zeros([1] * len(shape(node)))
        parts = [
            self.through_byte(
                self.call(aten.add.Tensor, part, self.byte_constant(zero, Range(held.step, 0))), held
            )
            if part in self.bytes and self.bytes[part][1] != held
            else part
            for part in cast(list[Node], node.args[0])
        ]
        return self.like(node, parts, *node.args[1:])
