"""A captured model as an ONNX graph, under the signature's names."""

import io
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import torch

from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Captured
from mobilepack.core.signature import Signature
from mobilepack.formats.onnx import nms

_CLAMPS = (torch.ops.aten.clamp.default, torch.ops.aten.clamp_.default)


def to_onnx(
    captured: Captured, opset: int, translations: Mapping[Any, Any] | None = None, optimize: bool = True
) -> ir.Model:
    """`translations` are ONNX functions for torch operators. An .onnx file keeps its own opset if that is lower."""
    if captured.program is not None:
        _match_bounds(captured.program.graph)
        exported = torch.onnx.export(
            captured.program,
            opset_version=opset,
            custom_translation_table=dict(translations or {}),
            optimize=optimize,
            verbose=False,
        )
        assert exported
        model = exported.model
        nms.stop_early(model.graph)
    elif captured.script is not None:
        with _number_casts_kept():
            model = _from_script(captured, opset)
    else:
        assert captured.onnx
        model = ir.load(captured.onnx)
    if captured.onnx is None:
        nms.flatten_inverted_boxes(model)
    _name(model.graph, captured.signature)
    return model


def _match_bounds(graph: torch.fx.Graph) -> None:
    """The exporter fails on `clamp(0, 1.5)`, whose bounds differ in type."""
    for node in graph.nodes:
        if node.target in _CLAMPS and any(isinstance(bound, float) for bound in node.args[1:]):
            node.args = tuple(float(one) if isinstance(one, int) else one for one in node.args)


def _from_script(captured: Captured, opset: int) -> ir.Model:
    specs = (*captured.signature.inputs, *captured.signature.outputs)
    stream = io.BytesIO()
    torch.onnx.export(
        captured.script,  # type: ignore[arg-type]
        captured.example,
        stream,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=opset,
        input_names=[spec.name for spec in captured.signature.inputs],
        output_names=[spec.name for spec in captured.signature.outputs],
        dynamic_axes={
            spec.name: {
                index: f"{spec.name}_{index}"
                for index, size in enumerate(spec.shape)
                if isinstance(size, str)
            }
            for spec in specs
        },
    )
    return ir.from_proto(onnx.load_from_string(stream.getvalue()))


def _number_casts_kept() -> AbstractContextManager[object]:
    """The TorchScript exporter drops `int(x)` and `float(x)`, and with them the rounding and the type."""
    erase = torch._C._jit_pass_erase_number_types

    def cast_then_erase(graph: Any) -> None:
        for kind, dtype in (("aten::Int", ir.DataType.INT64), ("aten::Float", ir.DataType.FLOAT)):
            for node in graph.findAllNodes(kind):
                cast = graph.create("onnx::Cast", [node.inputsAt(0)]).i_("to", dtype.value).insertBefore(node)
                node.replaceInput(0, cast.output())
        erase(graph)

    return mock.patch.object(torch._C, "_jit_pass_erase_number_types", cast_then_erase)


def _name(graph: ir.Graph, signature: Signature) -> None:
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    if len(inputs) < len(signature.inputs):  # the TorchScript exporter drops inputs that are not used
        kept = {value.name: value for value in inputs}
        inputs = [
            kept.get(spec.name)
            or ir.val(spec.name, ir.DataType.from_numpy(np.dtype(spec.dtype)), list(spec.shape))
            for spec in signature.inputs
        ]
    if len(inputs) != len(signature.inputs) or len(graph.outputs) != len(signature.outputs):
        raise ConversionFailed(
            "The ONNX graph has other inputs or outputs than the model. Does forward change a buffer?"
        )
    graph.inputs[:] = inputs
    for index, value in enumerate(graph.outputs):
        # Each name needs a value of its own: an output may be an input, a constant, or another output.
        if value.producer() is None or value in graph.outputs[:index]:
            copy = ir.node("Identity", [value])
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
            graph.append(copy)
            graph.outputs[index] = copy.outputs[0]
    named = dict(zip([*inputs, *graph.outputs], (*signature.inputs, *signature.outputs), strict=True))
    reserved = {spec.name for spec in named.values()}
    inner = [*graph.initializers.values(), *(value for node in graph.all_nodes() for value in node.outputs)]
    for value in inner:
        if value.name in reserved and value not in named:
            value.name = f"{value.name}/inner"
    for value, spec in named.items():
        value.name = spec.name
        if value.shape is None or len(value.shape) != len(spec.shape) or value in inputs:
            value.shape = ir.Shape([None if size == "?" else size for size in spec.shape])
