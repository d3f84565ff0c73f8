"""Input and output types that a release cannot bind, changed to those that it can."""

import copy

from onnx import TensorProto, helper

from mobilepack.formats.tensorrt.graph import Graph, reads, subgraphs
from mobilepack.formats.tensorrt.releases import Release

_KEEPS_TYPE = ("Transpose", "Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Split")


def narrow(graph: Graph, release: Release) -> tuple[dict[str, str], dict[str, str]]:
    """Change the graph's ends. Returns {model's type: file's type} for its inputs and for its outputs."""
    outputs = {"float64": "float32", "int8": "int32", "int16": "int32", "uint8": "int32"}
    if release.version < (10, 0):
        outputs["int64"] = "int32"
    # Even where uint8 can be bound, it can only be cast, and a photo is transposed first.
    inputs = {**outputs, "uint8": "float32"}
    for name in graph.inputs:
        if stored := _stored(graph, name, inputs):
            _retype_input(graph, name, stored)
    for name in graph.outputs:
        if stored := _stored(graph, name, outputs):
            inner = _rename(graph, name)
            _set_type(graph, name, stored)
            graph.nodes.append(graph.node("Cast", inner, output=name, to=stored))
    return inputs, outputs


def _stored(graph: Graph, name: str, types: dict[str, str]) -> int | None:
    stored = types.get(helper.tensor_dtype_to_np_dtype(graph.element(name)).name)
    return getattr(TensorProto, stored.upper().replace("FLOAT32", "FLOAT")) if stored else None


def _retype_input(graph: Graph, name: str, stored: int) -> None:
    moved = {name}
    for node in graph.nodes:
        if node.op_type in _KEEPS_TYPE and node.input[0] in moved:
            moved.update(node.output)
    only_cast = moved.isdisjoint(graph.outputs) and all(
        node.op_type in (*_KEEPS_TYPE, "Cast", "Shape") and moved.isdisjoint(node.input[1:])
        for node in graph.nodes
        if moved.intersection(reads(node))
    )
    if not only_cast:
        original, moved = graph.element(name), {name}
        graph.nodes.insert(0, helper.make_node("Cast", [name], [_rename(graph, name)], to=original))
    for value in moved:
        _set_type(graph, value, stored)


def _set_type(graph: Graph, name: str, element: int) -> None:
    graph.types[name] = copy.deepcopy(graph.types[name])
    graph.types[name].tensor_type.elem_type = element


def _rename(graph: Graph, name: str) -> str:
    """Move a value to a new name, wherever it is made or read."""
    new = graph.fresh(name)
    graph.types[new] = graph.types[name]
    pending = list(graph.nodes)
    while pending:
        node = pending.pop()
        for names in (node.input, node.output):
            names[:] = [new if old == name else old for old in names]
        pending.extend(inner for body in subgraphs(node) for inner in body.node)
    return new
