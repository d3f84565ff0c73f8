"""A node of opset 18 or later, in the form that an earlier opset gives the same operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from mobilepack.formats.tensorrt.graph import Graph, Unsupported, attributes, subgraphs


@dataclass
class _Form:
    """A node being changed, and any nodes that must go around it."""

    graph: Graph
    opset: int
    node: NodeProto
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, Any]
    before: list[NodeProto]
    after: list[NodeProto]

    def to_attribute(self, index: int, name: str) -> None:
        """Move an optional constant input to where the operator had it at first."""
        if index < len(self.inputs) and self.inputs[index]:
            value = self.graph.value(self.inputs[index])
            self.settings[name] = value.tolist() if value.dtype.kind != "f" else float(value.item())


def downgrade(node: NodeProto, graph: Graph, opset: int) -> list[NodeProto]:
    """Raises Unsupported if `opset` cannot say the same."""
    if opset >= graph.opset:
        return [node]
    if node.domain or not onnx.defs.has(node.op_type, opset):
        raise Unsupported(f"is not in opset {opset}")
    form = _Form(graph, opset, node, list(node.input), list(node.output), attributes(node), [], [])
    if adapt := _ADAPTERS.get("Reduce" if node.op_type.startswith("Reduce") else node.op_type):
        adapt(form)
    _drop_later_defaults(form)
    if opset < 11:
        _count_axes_from_the_front(form)
    while form.inputs and not form.inputs[-1]:
        form.inputs.pop()
    result = helper.make_node(node.op_type, form.inputs, form.outputs, **form.settings)
    for body in subgraphs(result):
        inner = [new for old in body.node for new in downgrade(old, graph, opset)]
        del body.node[:]
        body.node.extend(inner)
    if not subgraphs(result) and all(graph.element(name) for name in form.inputs if name):
        try:
            graph.inferred(result, opset)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            raise Unsupported(f"has types or settings that opset {opset} lacks") from None
    return [*form.before, result, *form.after]


def _drop_later_defaults(form: _Form) -> None:
    old, new = (
        onnx.defs.get_schema(form.node.op_type, opset).attributes for opset in (form.opset, form.graph.opset)
    )
    for name in [name for name in form.settings if name not in old and name in new]:
        default = new[name].default_value
        value = helper.get_attribute_value(default) if default.type else None
        if form.settings[name] == (value.decode() if isinstance(value, bytes) else value) or (
            name == "dilations" and set(form.settings[name]) == {1}
        ):
            del form.settings[name]


def _count_axes_from_the_front(form: _Form) -> None:
    counted = form.node.output[0] if form.node.op_type == "Unsqueeze" else form.node.input[0]
    if form.settings.get("axis", 0) < 0:
        form.settings["axis"] += form.graph.rank(counted)
    if "axes" in form.settings:
        form.settings["axes"] = sorted(axis % form.graph.rank(counted) for axis in form.settings["axes"])


def _axes(form: _Form) -> None:
    if form.opset < (13 if form.node.op_type in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
        form.to_attribute(1, "axes")
        del form.inputs[1:]
        if form.settings.get("axes"):
            form.settings.pop("noop_with_empty_axes", None)
        else:
            form.settings.pop("axes", None)


def _split(form: _Form) -> None:
    if form.settings.pop("num_outputs", None) and form.opset < 18:
        # Before opset 18, parts of unstated size had to be equal.
        sizes = [(form.graph.shape(name) or [None])[form.settings.get("axis", 0)] for name in form.outputs]
        if None not in sizes:
            form.inputs[1:] = [form.graph.constant(np.array(sizes, np.int64))]
    if form.opset < 13:
        form.to_attribute(1, "split")
        del form.inputs[1:]


def _clip(form: _Form) -> None:
    if form.opset < 11:
        form.to_attribute(1, "min")
        form.to_attribute(2, "max")
        del form.inputs[1:]


def _pad(form: _Form) -> None:
    if form.opset < 11 and len(form.inputs) < 4:
        form.to_attribute(1, "pads")
        form.to_attribute(2, "value")
        del form.inputs[1:]


def _reshape(form: _Form) -> None:
    shape = form.graph.shape(form.outputs[0])
    if shape and all(shape):
        form.inputs[1] = form.graph.constant(np.array(shape, np.int64))
    # torch sets allowzero on every reshape. It matters only where a size is zero, as with no detections.
    sized = form.inputs[1] in form.graph.weights and form.graph.value(form.inputs[1]).all()
    if form.opset < 14 and (sized or form.inputs[0] not in form.graph.data_sized):
        form.settings.pop("allowzero", None)


def _softmax(form: _Form) -> None:
    """Before opset 13 it covers every axis from `axis` on, so it is the same only on the last one."""
    if form.opset >= 13:
        return
    rank = form.graph.rank(form.inputs[0])
    axis, form.settings["axis"] = form.settings.get("axis", -1) % rank, rank - 1
    if axis != rank - 1:
        swap = list(range(rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        form.before.append(form.graph.node("Transpose", form.inputs[0], perm=swap))
        form.inputs[0], form.outputs[0] = form.before[0].output[0], form.graph.fresh("Softmax")
        form.after.append(helper.make_node("Transpose", form.outputs, form.node.output, perm=swap))


def _gemm(form: _Form) -> None:
    if form.opset < 11 and not any(form.inputs[2:]):
        columns = form.graph.fixed_shape(form.outputs[0])[1]
        form.inputs[2:] = [form.graph.constant(np.zeros(columns), form.inputs[0])]


def _slice(form: _Form) -> None:
    if form.opset < 11 and any(form.inputs[3:4]):
        form.inputs[3] = form.graph.constant(
            form.graph.value(form.inputs[3]) % form.graph.rank(form.inputs[0])
        )


def _gather(form: _Form) -> None:
    """TensorRT reads negative indices only from 8.0 on."""
    if form.opset < 13 and form.inputs[1] in form.graph.weights:
        indices = form.graph.value(form.inputs[1])
        if (indices < 0).any():
            size = form.graph.fixed_shape(form.inputs[0])[form.settings.get("axis", 0)]
            form.inputs[1] = form.graph.constant(indices % size)


def _resize(form: _Form) -> None:
    """Below opset 13, only nearest resizing by whole factors arrives here."""
    if form.opset < 13:
        old, new = (form.graph.fixed_shape(name) for name in (form.inputs[0], form.outputs[0]))
        scales = form.graph.constant(np.divide(new, old, dtype=np.float32))
        form.inputs[1:] = [form.graph.constant(np.empty(0, np.float32)), scales]
    if form.opset < 11:
        form.inputs[1:], form.settings = form.inputs[2:], {"mode": "nearest"}


def _roi_align(form: _Form) -> None:
    if form.opset < 16 and form.settings.pop("coordinate_transformation_mode", None) != "output_half_pixel":
        raise Unsupported(f"has aligned corners, which opset {form.opset} lacks")


def _shape(form: _Form) -> None:
    if form.opset < 15 and (form.settings.get("start") or "end" in form.settings):
        bounds = form.settings.pop("start", 0), form.settings.pop("end", form.graph.rank(form.inputs[0]))
        form.outputs[0] = form.graph.fresh("Shape")
        ends = [form.graph.constant(np.array([bound], np.int64)) for bound in bounds]
        form.after.append(helper.make_node("Slice", [form.outputs[0], *ends], form.node.output))


_ADAPTERS: dict[str, Callable[[_Form], None]] = {
    "Clip": _clip,
    "Gather": _gather,
    "Gemm": _gemm,
    "LogSoftmax": _softmax,
    "Pad": _pad,
    "Reduce": _axes,
    "Reshape": _reshape,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Shape": _shape,
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": _axes,
    "Unsqueeze": _axes,
}
