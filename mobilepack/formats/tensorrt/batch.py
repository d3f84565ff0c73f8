"""TensorRT 6.0's implicit batch: every tensor starts with the batch axis, and no operator may touch that axis.

With a batch of one, a tensor that lacks the axis gets a twin that has it, and operators move over to the twins.
"""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, helper

from mobilepack.formats.tensorrt.graph import Graph, Unsupported, attributes, operand

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
_ALONG_AN_AXIS = {
    "Concat": 0,
    "Gather": 0,
    "Split": 0,
    "Softmax": -1,
    "LogSoftmax": -1,
}  # with their defaults
_IN_A_LAYOUT = ("Conv", "Pool", "Normalization", "Resize", "Space", "LRN", "TopK", "Arg", "Gemm")


def batch_size(graph: Graph) -> int:
    """More than one only for a batch of images. run_on_board.py has the same rule."""
    shape = graph.fixed_shape(graph.inputs[0])
    return shape[0] if len(shape) >= 4 else 1


def twin(graph: Graph, name: str) -> str:
    """The value that stands for this one in the engine."""
    shape = graph.fixed_shape(name)
    if name in graph.weights or (len(shape) > 1 and shape[0] == batch_size(graph)):
        return name
    graph.types[f"{name}.batched"] = helper.make_tensor_type_proto(graph.element(name), [1, *(shape or [1])])
    return f"{name}.batched"


def off_the_batch_axis(node: NodeProto, graph: Graph) -> list[NodeProto]:
    """The node itself if it keeps to the rule, or nodes on twins that do."""
    op, settings = node.op_type, attributes(node)
    if all(twin(graph, name) == name for name in (*node.input, *node.output) if name) and not _touches(
        node, graph
    ):
        return [node]
    if batch_size(graph) != 1 or any(word in op for word in _IN_A_LAYOUT):
        raise Unsupported("works across the batch axis")
    nodes: list[NodeProto] = []

    def reshaped(name: str, shape: Sequence[int], output: str | None = None) -> str:
        if output or graph.fixed_shape(name) != shape:
            nodes.append(
                graph.node("Reshape", name, graph.constant(np.array(shape, np.int64)), output=output)
            )
            return str(nodes[-1].output[0])
        return name

    if op in _RESHAPES:
        results = [twin(graph, node.input[0])]
    else:
        rank = max(1, *(graph.rank(name) for name in node.input if name and name not in graph.weights))
        rank = rank if op in _ALONG_AN_AXIS or _has_axes(op) else max(rank, graph.rank(node.output[0]))
        inputs = [
            reshaped(twin(graph, name), [*[1] * (1 + rank - graph.rank(name)), *graph.fixed_shape(name)])
            if name and name not in graph.weights
            else name
            for name in node.input
        ]
        if op in _ALONG_AN_AXIS:
            settings["axis"] = settings.get("axis", _ALONG_AN_AXIS[op]) % rank + 1
        elif op == "Transpose":
            settings["perm"] = [0, *(axis + 1 for axis in settings["perm"])]
        elif op == "Pad":
            inputs[1] = graph.constant(
                np.pad(graph.value(inputs[1]).reshape(2, -1), [(0, 0), (1, 0)]).ravel()
            )
        elif _has_axes(op):
            index = 3 if op == "Slice" else 1
            inputs += [""] * (index + 1 - len(inputs))
            inputs[index] = graph.constant(np.array(_axes(node, graph), np.int64) % rank + 1)
        elif op == "MatMul" and min(map(graph.rank, node.input)) < 2:
            raise Unsupported("works across the batch axis")
        results = [graph.fresh(op) for _ in node.output]
        nodes.append(helper.make_node(op, inputs, results, **settings))
        graph.infer(nodes[-1])
    for result, name in zip(results, node.output, strict=True):
        reshaped(result, graph.fixed_shape(twin(graph, name)), twin(graph, name))
    return nodes


def _has_axes(op: str) -> bool:
    return op.startswith(("Reduce", "Slice"))


def _axes(node: NodeProto, graph: Graph) -> list[int]:
    if given := operand(node, 3 if node.op_type == "Slice" else 1):
        return [int(axis) for axis in graph.value(given)]
    return list(
        range(graph.value(node.input[1]).size if node.op_type == "Slice" else graph.rank(node.input[0]))
    )


def _touches(node: NodeProto, graph: Graph) -> bool:
    op, settings = node.op_type, attributes(node)
    if op in ("Squeeze", "Unsqueeze"):
        return batch_size(graph) == 1  # as a reshape it is right whichever axis it names
    axes = [settings.get("axis", _ALONG_AN_AXIS.get(op, 1)), *settings.get("perm", [0])[1:]]
    rank = graph.rank(node.input[0])
    return any(axis in (0, -rank) for axis in (_axes(node, graph) if _has_axes(op) else axes))
