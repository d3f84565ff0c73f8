"""Storing the same integer weights in fewer deflated bytes.

Deflate loses half a bit on each byte that holds only three: it finds repeats that are chance, and pays for them.
Two weights to a byte leave it little to find. The few weights that need more than four bits are patched in.
An .ort file cannot hold 4-bit tensors, so the graph takes the bytes apart with arithmetic.
"""

import zlib
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mobilepack.core.signature import Array

_NODE_BYTES = 900  # what the nodes that unpack one weight add to the download
_LONGEST_GAP = 2**16 - 1


def shrink(model: ir.Model) -> None:
    graph = model.graph
    for node in list(graph):
        levels = node.inputs[0] if node.op_type == "DequantizeLinear" else None
        if (
            levels
            and levels.const_value is not None
            and levels.dtype == ir.DataType.INT8
            and len(levels.uses()) == 1
        ):
            _pack(graph, node, levels.const_value.numpy())
    RemoveUnusedNodesPass()(model)
    inner = [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    for index, value in enumerate(inner):  # An .ort file repeats each name several times.
        if not value.is_graph_output():
            value.name = f"{index:x}."
    for node in graph:
        node.name = node.outputs[0].name


def _deflated(*arrays: Any) -> int:
    return sum(len(zlib.compress(array.tobytes())) for array in arrays)


def _pack(graph: ir.Graph, node: ir.Node, levels: Array) -> None:
    flat = levels.ravel()
    inside = flat.clip(-8, 7)
    wide = inside != flat
    if wide.mean() > 0.1 or len(levels) % 2 or node.attributes.get_int("axis") != 0:
        return
    wide[::_LONGEST_GAP] = True
    places = np.flatnonzero(wide)
    gaps = np.array(np.divmod(np.diff(places, prepend=0), 256), np.uint8)
    high, low = (inside + 8).astype(np.uint8).reshape(2, -1)
    packed = high * 16 + low
    # The second half comes out in sixteenths, which its steps make up for.
    patches = flat[places] / np.where(places < len(high), np.float32(1), np.float32(16))
    if _deflated(packed, gaps, patches) + _NODE_BYTES >= _deflated(flat):
        return

    def constant(value: Any) -> ir.Value:
        tensor = ir.tensor(value)
        name = f"{node.outputs[0].name}/{len(graph.initializers)}"
        graph.register_initializer(ir.val(name, tensor.dtype, list(value.shape), const_value=tensor))
        return graph.initializers[name]

    def add(op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        added = ir.node(op_type, inputs, attributes)
        graph.insert_before(node, added)
        return added.outputs[0]

    # DequantizeLinear is the one operator whose constant result ONNX Runtime does not store as floats.
    stored, sixteenth = constant(packed), constant(np.array(1 / 16, np.float32))
    whole, both = (
        add("DequantizeLinear", stored, sixteenth, constant(np.array(zero, np.uint8))) for zero in (128, 136)
    )
    first = add("Floor", whole)
    halves = add("Concat", first, add("Sub", both, first), axis=0)
    digits = (
        add("DequantizeLinear", constant(digit), constant(np.array(worth, np.float32)))
        for digit, worth in zip(gaps, (256, 1), strict=True)
    )
    jumps = add("Cast", add("Add", *digits), to=ir.DataType.INT64)
    patched = add("ScatterElements", halves, add("CumSum", jumps, constant(np.array(0))), constant(patches))
    steps = node.inputs[1]
    assert steps and steps.const_value is not None
    factors = steps.const_value.numpy() * np.repeat(np.array([1, 16], np.float32), len(levels) // 2)
    shaped = add("Reshape", patched, constant(np.array(levels.shape)))
    scaled = add("Mul", shaped, constant(factors.reshape(-1, *[1] * (levels.ndim - 1))))
    node.outputs[0].replace_all_uses_with(scaled, replace_graph_outputs=True)
