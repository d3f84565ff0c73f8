"""The optimizer's plan in operators that ONNX Runtime fuses into its channels-last int8 kernels."""

import math
from dataclasses import replace
from typing import Any

import torch
from onnxscript import opset18 as op
from torch import Tensor
from torch.fx import Node

from mobilepack.core.model import Exported, ExportRequest
from mobilepack.formats.onnx import export as floats
from mobilepack.formats.onnx import nibbles, releases
from mobilepack.formats.onnx.convert import to_onnx
from mobilepack.formats.onnx.ordering import sort_kernel_table
from mobilepack.formats.planned import Lowering, quantized
from mobilepack.formats.programs import with_long_rows
from mobilepack.optimize.network import aten, shape
from mobilepack.optimize.plan import Gate, Range, Weight

# Stand-ins that carry an ONNX operator through torch's exporter. They are never run, and are not in the file.
_LIBRARY = torch.library.Library("mobilepack", "FRAGMENT")
_LIBRARY.define("global_mean(Tensor x) -> Tensor")
_LIBRARY.define("dynamic_linear(Tensor x, Tensor levels, Tensor steps, Tensor bias) -> Tensor")
torch.library.register_fake(
    "mobilepack::global_mean", lambda x: x.new_empty(*x.shape[:2], 1, 1), lib=_LIBRARY
)
torch.library.register_fake(
    "mobilepack::dynamic_linear", lambda x, _, steps, __: x.new_empty(*x.shape[:-1], len(steps)), lib=_LIBRARY
)


def _global_mean(x: Any) -> Any:
    return op.GlobalAveragePool(x)


def _dynamic_linear(x: Any, levels: Any, steps: Any, bias: Any) -> Any:
    held, step, zero = op.DynamicQuantizeLinear(x)
    sums: Any = op.Cast(op.MatMulInteger(held, levels, zero), to=1)
    return op.Add(op.Mul(sums, op.Mul(step, steps)), bias)


_TRANSLATIONS = {
    torch.ops.mobilepack.global_mean.default: _global_mean,
    torch.ops.mobilepack.dynamic_linear.default: _dynamic_linear,
}


def export(request: ExportRequest) -> Exported:
    lowering = _OnnxLowering(request)
    opset = min(floats._OPSET, releases.limits(request.runtime_version)[0])
    captured = lowering.lowered().captured
    if captured.program and lowering.plan.ranges:  # Int8 kernels turn the picture channels-last.
        captured = replace(captured, program=with_long_rows(captured.program))
    model = to_onnx(captured, opset, _TRANSLATIONS)
    if not lowering.plan.ranges:
        nibbles.shrink(model)
    layers = floats.write(model, request)
    sort_kernel_table(request.model_path)
    # Bytes with rescaled channels cannot be compared with the outputs of the user's modules.
    return Exported(request.captured.signature, layers={} if lowering.plan.ranges else layers)


class _OnnxLowering(Lowering):
    def global_mean(self, source: Node) -> Node:
        """The exporter would write ReduceMean, which has no int8 kernel."""
        return self.call(torch.ops.mobilepack.global_mean.default, source)

    def held(self, node: Node) -> Range | None:
        """A last linear layer can read bytes and write floats, which spares the outputs any rounding."""
        is_last = node.target == aten.linear.default and all(user.op == "output" for user in node.users)
        return None if is_last else super().held(node)

    def zero_points(self, weight: Weight) -> Node | None:
        return self.constant(torch.zeros(len(weight.steps), dtype=torch.int8)) if self.plan.ranges else None

    def bias(self, source: Node, weight: Weight) -> Node | None:
        if source not in self.bytes or weight.bias is None:
            return super().bias(source, weight)
        steps = weight.steps * self.bytes[source][1].step
        whole = self.constant((weight.bias / steps).round().to(torch.int32))
        bounds = torch.iinfo(torch.int32)
        return self.call(
            quantized.dequantize_per_channel.default,
            whole,
            self.constant(steps),
            None,
            0,
            bounds.min,
            bounds.max,
            torch.int32,
        )

    def embedding(self, node: Node, weight: Weight) -> Node:
        return self.looked_up(node, weight)

    def dynamic_linear(self, node: Node, source: Node, weight: Weight) -> Node:
        assert weight.bias is not None
        constants = map(self.constant, (weight.levels.T, weight.steps, weight.bias))
        return self.like(node, source, *constants, target=torch.ops.mobilepack.dynamic_linear.default)

    def per_channel(self, values: Tensor, node: Node) -> Tensor:
        """Repeated along a row of the picture, since the kernel is called once for each run of the constant."""
        values, width = super().per_channel(values, node), shape(node)[-1]
        return (
            values.expand(*values.shape[:-1], width)
            if values.dim() > 2 and isinstance(width, int)
            else values
        )

    def hard_gate(self, seen: Node, gate: Gate) -> Node:
        """Where a byte of 0 is -3, the same bytes, capped and read with another step, are the gate."""
        if (
            not math.isclose(self.bytes[seen][1].step * self.bytes[seen][1].zero, 3)
            or self.bytes[seen][1].zero > 127
        ):
            seen = self.through_byte(seen, gate.seen)
        held, (step, zero) = self.bytes[seen][0], (self.bytes[seen][1].step, self.bytes[seen][1].zero)
        return self.from_byte(self.call(aten.clamp.default, held, None, 2 * zero), Range(step / 6, 0))
