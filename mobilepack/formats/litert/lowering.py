"""The optimizer's plan for LiteRT, whose converter folds quantize and dequantize operators into int8 ones."""

import torch
from torch import Tensor
from torch.fx import Node

from mobilepack.core.model import Exported, ExportRequest
from mobilepack.formats.litert.export import write
from mobilepack.formats.planned import SignedLowering, quantized
from mobilepack.optimize.plan import Range, Weight


def export(request: ExportRequest) -> Exported:
    lowered = _LiteRtLowering(request).lowered()
    assert lowered.captured.program
    return write(lowered.captured.program, lowered, quantized=True)


class _LiteRtLowering(SignedLowering):
    """The converter reads a tensor's step from the operator that quantizes it, so constants start as floats."""

    def weight(self, weight: Weight) -> Node:
        values = self.constant(weight.values)
        grid = self.constant(weight.steps), self.zero_points(weight), 0, -127, 127, torch.int8
        return self.call(
            quantized.dequantize_per_channel.default,
            self.call(quantized.quantize_per_channel.default, values, *grid),
            *grid,
        )

    def byte_constant(self, values: Tensor, held: Range) -> Node:
        return self.through_byte(self.constant(values), held)
