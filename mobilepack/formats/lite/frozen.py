"""The part of a lite build that the user's torch does: the app's interface, freezing and the memory layout."""

from typing import Any

import torch

from mobilepack.capture.stock_script import replace_torchvision_ops
from mobilepack.core.signature import Signature, TensorSpec
from mobilepack.formats.lite.backport import nodes

# TorchScript's numbers, which no input's name can shadow as it could `torch`.
_TYPE_CODES = {"uint8": 0, "int16": 2, "int32": 3, "float16": 5, "float32": 6, "bool": 11}
_CHANNELS_LAST = 2
_RESHAPES = {"aten::view": "aten::reshape", "aten::view_as": "aten::reshape_as"}


def freeze(script: torch.jit.ScriptModule, signature: Signature, fold: bool) -> Any:
    """A frozen copy that takes and gives row-major tensors in the stored types. `fold` folds batch norms."""

    def typed(value: str, spec: TensorSpec, dtype: str) -> str:
        return (
            f"{value}.to({_TYPE_CODES[dtype]}).contiguous()" if spec.stored_dtype else f"{value}.contiguous()"
        )

    source = "def forward(self, {}):\n    _all = self.flat({})\n    return {}\n".format(
        ", ".join(spec.name for spec in signature.inputs),
        ", ".join(typed(spec.name, spec, spec.dtype) for spec in signature.inputs),
        ", ".join(typed(f"_all[{i}]", spec, spec.file_dtype) for i, spec in enumerate(signature.outputs)),
    )

    class Model(torch.jit.ScriptModule):
        def __init__(self) -> None:
            super().__init__()
            self.flat = script
            self.training = False
            self.define(source)

    frozen = torch.jit.freeze(Model(), optimize_numerics=fold)
    replace_torchvision_ops(frozen.graph)
    return frozen


def use_channels_last(graph: Any) -> None:
    """XNNPACK computes in NHWC, and transposes around every convolution whose input is stored otherwise."""
    convolutions = [
        node
        for node in nodes(graph)
        if node.kind() in ("aten::conv2d", "aten::conv_transpose2d", "aten::_convolution")
        and isinstance(weight := node.inputsAt(1).toIValue(), torch.Tensor)
        and weight.dim() == 4
    ]
    if not convolutions:
        return
    for node in convolutions:
        with graph.insert_point_guard(node):
            stored = graph.create(
                "aten::contiguous", [node.inputsAt(0), graph.insertConstant(_CHANNELS_LAST)]
            )
            node.replaceInput(0, graph.insertNode(stored).output())
    for node in nodes(graph):  # a view would refuse the new strides
        if node.kind() in _RESHAPES and "dtype" not in node.schema():
            reshape = graph.create(_RESHAPES[node.kind()], list(node.inputs())).insertBefore(node)
            node.output().replaceAllUsesWith(reshape.output())
            node.destroy()
