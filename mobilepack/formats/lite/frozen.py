"""The part of a lite build that the user's torch does: the app's interface, freezing and the memory layout."""

from typing import Any

import torch

from mobilepack.capture.stock_script import replace_torchvision_ops
from mobilepack.core.signature import Signature
from mobilepack.formats.lite.backport import nodes
from mobilepack.formats.wrapping import wrap
from mobilepack.source import torchscript

_CHANNELS_LAST = 2
_CONVOLUTIONS = ("aten::conv2d", "aten::conv_transpose2d", "aten::_convolution")
_RESHAPES = {"aten::view": "aten::reshape", "aten::view_as": "aten::reshape_as"}


def freeze(script: torch.jit.ScriptModule, signature: Signature, fold: bool) -> Any:
    """A frozen copy that takes and gives row-major tensors in the stored types. `fold` folds batch norms."""
    wrapped = wrap(script, signature, lambda _: ".contiguous()", lambda _: ".contiguous()")
    frozen = torchscript.freeze(wrapped, optimize_numerics=fold)
    _dissolve_objects(frozen.graph)
    if fold:
        _drop_weight_casts(frozen.graph)
    replace_torchvision_ops(frozen.graph)
    return frozen


def _dissolve_objects(graph: Any) -> None:
    """The lite interpreter has no TorchScript classes. An object that only carries values gives way to them."""
    for made in graph.findAllNodes("prim::CreateObject"):
        uses = made.output().uses()
        reads = [use.user for use in uses if use.user.kind() == "prim::GetAttr"]
        writes = [use.user for use in uses if use.user.kind() == "prim::SetAttr" and use.offset == 0]
        fields = {
            write.s("name"): write.inputsAt(1)
            for write in writes
            if write.owningBlock() == made.owningBlock()
        }
        if len(reads) + len(fields) < len(uses):  # it is passed on, or a field changes
            continue
        for read in reads:
            read.output().replaceAllUsesWith(fields[read.s("name")])
        for node in (*reads, *writes, made):
            node.destroy()


def _drop_weight_casts(graph: Any) -> None:
    """`weight.to(x.dtype)` hides that a weight is constant, and XNNPACK would pack it anew on every call."""
    for node in nodes(graph):
        if node.kind() == "aten::to" and node.inputsAt(1).node().kind() == "prim::dtype":
            weight = node.inputsAt(0).toIValue()
            in_layers = all(
                use.user.kind() in (*_CONVOLUTIONS, "aten::linear") for use in node.output().uses()
            )
            if in_layers and isinstance(weight, torch.Tensor) and weight.dtype == torch.float32:
                node.output().replaceAllUsesWith(node.inputsAt(0))


def use_channels_last(graph: Any) -> None:
    """XNNPACK computes in NHWC, and transposes around every convolution whose input is stored otherwise."""
    convolutions = [
        node
        for node in nodes(graph)
        if node.kind() in _CONVOLUTIONS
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
