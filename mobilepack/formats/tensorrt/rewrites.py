"""Operators that a release lacks, written with those that it has. Every rewrite keeps the graph's own opset."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from mobilepack.formats.tensorrt.batch import batch_size
from mobilepack.formats.tensorrt.graph import Graph, Unsupported, attributes, operand
from mobilepack.formats.tensorrt.releases import Release
from mobilepack.formats.tensorrt.support import has

# erf(x) = tanh(x * P(x * x)) to within 2e-6 for |x| <= 4: a weighted least-squares fit, highest power first.
_ERF = (-3.13640909e-06, 7.18483736e-05, -0.00057728333, -0.0002412528, 0.102790622, 1.12837696)
_INTEGERS = (TensorProto.INT32, TensorProto.INT64)
_MOVES_DATA = ("Gather", "GatherElements", "GatherND", "Slice", "Expand", "Tile")


class Writer:
    """Collects the nodes that stand in for one node. A number among the inputs becomes a constant."""

    def __init__(self, graph: Graph, node: NodeProto) -> None:
        self.graph, self.node, self.settings = graph, node, attributes(node)
        self.x = operand(node, 0)
        self.nodes: list[NodeProto] = []

    def __call__(self, op: str, *inputs: str | float | list[int], **settings: Any) -> str:
        names = [
            value
            if isinstance(value, str)
            else self.graph.constant(value, None if isinstance(value, list) else self.x)
            for value in inputs
        ]
        self.nodes.append(self.graph.node(op, *names, **settings))
        return str(self.nodes[-1].output[0])


def rewrite(node: NodeProto, graph: Graph, release: Release) -> list[NodeProto] | None:
    """The nodes to use in its place, or None to keep it."""
    rule = _rule(node, graph, release)
    if rule is None:
        return None
    if len(list(filter(None, node.output))) > 1:
        raise Unsupported("has more than one output")
    writer = Writer(graph, node)
    rule(writer)
    writer.nodes[-1].output[0] = node.output[0]
    return writer.nodes


def _rule(node: NodeProto, graph: Graph, release: Release) -> Callable[[Writer], object] | None:
    op, settings = node.op_type, attributes(node)
    if op == "Cast" and graph.element(node.input[0]) == settings["to"]:
        return lambda w: w("Identity", w.x)
    if op in ("Resize", "Expand") and _same_fixed_shape(graph, node.input[0], node.output[0]):
        return lambda w: w("Identity", w.x)
    if op in ("ScatterElements", "ScatterND") and _overwrites_all(node, graph):
        return lambda w: w("Identity", node.input[2])
    if op == "Gemm" and release.implicit_batch and graph.fixed_shape(node.input[0])[0] != batch_size(graph):
        return _gemm
    if op == "Resize" and not _resizes_natively(node, graph, release):
        return _resize
    if op in _MOVES_DATA and graph.element(node.input[0]) == TensorProto.BOOL and release.version < (8, 5):
        return _on_integers
    if op in ("Max", "Min") and release.opset < 12 and graph.element(node.input[0]) in _INTEGERS:
        return _choose
    return None if node.domain or has(release, op) else _MISSING.get(op)


def _same_fixed_shape(graph: Graph, first: str, second: str) -> bool:
    return None not in (graph.shape(first) or [None]) and graph.shape(first) == graph.shape(second)


def _overwrites_all(node: NodeProto, graph: Graph) -> bool:
    """As `batch[0].copy_(image)` does, with which detectors start."""
    data, indices, updates = node.input
    settings = attributes(node)
    if not _same_fixed_shape(graph, data, updates) or settings.get("reduction", "none") != "none":
        return False
    if node.op_type == "ScatterElements":
        return graph.fixed_shape(data)[int(settings.get("axis", 0))] == 1
    rows = np.arange(graph.fixed_shape(data)[0])[:, None]
    return indices in graph.weights and np.array_equal(graph.value(indices), rows)


def _on_integers(w: Writer) -> None:
    moved = w(w.node.op_type, w("Cast", w.x, to=TensorProto.INT32), *w.node.input[1:], **w.settings)
    w("Cast", moved, to=TensorProto.BOOL)


def _choose(w: Writer) -> None:
    """Max and Min took only floats before opset 12."""
    best = w.x
    for other in w.node.input[1:]:
        best = w("Where", w("Greater" if w.node.op_type == "Max" else "Less", best, other), best, other)


def _gemm(w: Writer) -> None:
    if w.settings.get("transA") or w.settings.get("alpha", 1) != 1 or w.settings.get("beta", 1) != 1:
        raise Unsupported("works across the batch axis")
    weight = w.graph.value(w.node.input[1])
    product = w("MatMul", w.x, w.graph.constant(weight.T if w.settings.get("transB") else weight))
    if bias := operand(w.node, 2):
        w("Add", product, bias)


def _layer_norm(w: Writer) -> None:
    rank = w.graph.rank(w.x)
    axes = list(range(w.settings.get("axis", -1) % rank, rank))
    centred = w("Sub", w.x, w("ReduceMean", w.x, axes))
    variance = w("ReduceMean", w("Mul", centred, centred), axes)
    scaled = w("Div", centred, w("Sqrt", w("Add", variance, w.settings.get("epsilon", 1e-5))))
    scaled = w("Mul", scaled, w.node.input[1])
    if shift := operand(w.node, 2):
        w("Add", scaled, shift)


def _erf(w: Writer) -> None:
    x = w("Clip", w.x, -4.0, 4.0)
    square = w("Mul", x, x)
    total = w("Add", w("Mul", square, _ERF[0]), _ERF[1])
    for coefficient in _ERF[2:]:
        total = w("Add", w("Mul", total, square), coefficient)
    w("Tanh", w("Mul", total, x))


def _gelu(w: Writer) -> None:
    if w.settings.get("approximate") == "tanh":
        cubic = w("Add", w.x, w("Mul", w("Mul", w("Mul", w.x, w.x), w.x), 0.044715))
        gate = w("Tanh", w("Mul", cubic, (2 / np.pi) ** 0.5))
    else:
        gate = w("Erf", w("Mul", w.x, 0.5**0.5))
    w("Mul", w("Mul", w.x, 0.5), w("Add", gate, 1.0))


def _celu(w: Writer) -> None:
    alpha = w.settings.get("alpha", 1.0)
    w("Mul", w("Elu", w("Div", w.x, alpha)), alpha)


def _sign(w: Writer) -> None:
    w("Sub", *(w("Cast", w(test, w.x, 0.0), to=w.graph.element(w.x)) for test in ("Greater", "Less")))


def _expand(w: Writer) -> None:
    shape = w.graph.fixed_shape(w.node.output[0])
    w("Mul", w.x, w.graph.constant(np.ones(shape), w.x))


def _or_equal(strict: str) -> Callable[[Writer], str]:
    return lambda w: w("Or", w(strict, *w.node.input), w("Equal", *w.node.input))


_MISSING: dict[str, Callable[[Writer], object]] = {
    "Celu": _celu,
    "Dropout": lambda w: w("Identity", w.x),
    "CastLike": lambda w: w("Cast", w.x, to=w.graph.element(w.node.input[1])),
    "Erf": _erf,
    "Expand": _expand,
    "Gelu": _gelu,
    "GreaterOrEqual": _or_equal("Greater"),
    "HardSwish": lambda w: w("Mul", w.x, w("HardSigmoid", w.x, alpha=1 / 6, beta=0.5)),
    "IsNaN": lambda w: w("Not", w("Equal", w.x, w.x)),
    "LayerNormalization": _layer_norm,
    "LessOrEqual": _or_equal("Less"),
    "Mish": lambda w: w("Mul", w.x, w("Tanh", w("Softplus", w.x))),
    "Sign": _sign,
    "Xor": lambda w: w("And", w("Or", *w.node.input), w("Not", w("And", *w.node.input))),
}


def _resizes_natively(node: NodeProto, graph: Graph, release: Release) -> bool:
    settings = attributes(node)
    mode = settings.get("mode", "nearest")
    if release.version >= (8, 0):
        return mode != "cubic" and not settings.get("antialias")
    # Earlier releases agree with torch only on repeating each pixel a whole number of times.
    rounding = (settings.get("coordinate_transformation_mode"), settings.get("nearest_mode"))
    sizes = zip(graph.fixed_shape(node.input[0]), graph.fixed_shape(node.output[0]), strict=True)
    return (mode, *rounding) == ("nearest", "asymmetric", "floor") and not any(
        new % old for old, new in sizes
    )


def _resize(w: Writer) -> None:
    """Resizing is linear along each axis: a product with the matrix that resizing an identity gives."""
    old, new = w.graph.fixed_shape(w.x), w.graph.fixed_shape(w.node.output[0])
    rank = len(old)
    if old[:-2] != new[:-2] or "axes" in w.settings:
        raise Unsupported("resizes other than the last two axes")
    scales = w.graph.value(w.node.input[2]) if operand(w.node, 2) else np.empty(0)
    swap = [*range(rank - 2), rank - 1, rank - 2]
    x = w.x
    for axis in (-1, -2):
        if old[axis] != new[axis]:
            size = (
                np.array([1, scales[axis]], np.float32) if scales.size else np.array([old[axis], new[axis]])
            )
            inputs = ["identity", "", *([] if scales.size else [""]), w.graph.constant(size)]
            probe = helper.make_node("Resize", inputs, ["matrix"], **w.settings)
            [matrix] = w.graph.evaluate(probe, {"identity": np.eye(old[axis], dtype=np.float32)})
            x = w("MatMul", x, w.graph.constant(matrix, w.x))
        x = w("Transpose", x, perm=swap)
