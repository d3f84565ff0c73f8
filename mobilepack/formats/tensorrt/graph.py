"""An ONNX graph as a list of nodes over named values, whose types and constants can be looked up."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from mobilepack.core.signature import Array

_SMALL = 1024
"""Constants of up to this many elements are shown to shape inference, and may be made from smaller ones."""
_DATA_SIZED = ("Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique")


class Unsupported(Exception):
    """A node cannot be had in the target. The message completes "OPERATOR ..."."""


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def operand(node: NodeProto, index: int) -> str:
    """The name of an optional input, or "" if it was left out."""
    return node.input[index] if index < len(node.input) else ""


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [entry.g for entry in node.attribute if entry.HasField("g")]


def reads(node: NodeProto) -> Iterator[str]:
    """The values that a node uses, those inside its branches and loops included."""
    yield from filter(None, node.input)
    for body in subgraphs(node):
        yield from (value.name for value in body.output)
        for inner in body.node:
            yield from reads(inner)


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that `outputs` depend on, in their order."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(reads(node))
    return kept[::-1]


class Graph:
    def __init__(self, model: ModelProto) -> None:
        self.opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        self.weights: dict[str, TensorProto] = {}
        self.types: dict[str, TypeProto] = {}
        self._serial = 0
        self.outputs = [value.name for value in model.graph.output]
        self._declare(model.graph)
        self.inputs = [value.name for value in model.graph.input if value.name not in self.weights]
        self.data_sized: set[str] = set()
        """The values that come after an operator whose output's size depends on the data, and may be zero."""
        self.nodes: list[NodeProto] = []
        for node in needed(model.graph.node, self.outputs):
            self.infer(node)
            if not self._fold(node):
                self.nodes.append(node)
                if node.op_type in _DATA_SIZED or self.data_sized.intersection(reads(node)):
                    self.data_sized.update(node.output)

    def shape(self, name: str) -> list[int | None] | None:
        """None if even the rank is unknown."""
        tensor = self.types.get(name, TypeProto()).tensor_type
        sizes = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
        return sizes if tensor.HasField("shape") else None

    def fixed_shape(self, name: str) -> list[int]:
        shape = self.shape(name)
        if shape is None or None in shape:
            raise Unsupported("needs fixed shapes")
        return [size or 0 for size in shape]

    def rank(self, name: str) -> int:
        if (shape := self.shape(name)) is None:
            raise Unsupported("has an input of unknown rank")
        return len(shape)

    def element(self, name: str) -> int:
        return self.types.get(name, TypeProto()).tensor_type.elem_type

    def value(self, name: str) -> Array:
        if name not in self.weights:
            raise Unsupported("needs a constant where the model computes a value")
        return numpy_helper.to_array(self.weights[name])

    def fresh(self, stem: str) -> str:
        self._serial += 1
        return f"{stem}.{self._serial}"  # the dot keeps it apart from the user's names

    def constant(self, value: Any, like: str | None = None) -> str:
        """A new constant, of the type of the value `like` if that is given."""
        array = np.asarray(value, helper.tensor_dtype_to_np_dtype(self.element(like)) if like else None)
        name = self.fresh("constant")
        self._add_weight(numpy_helper.from_array(array, name))
        return name

    def node(self, op: str, *inputs: str, output: str | None = None, **settings: Any) -> NodeProto:
        """A new node in this graph's own opset. The caller puts it in its place."""
        node = helper.make_node(op, inputs, [output or self.fresh(op)], **settings)
        self.infer(node)
        return node

    def inferred(self, node: NodeProto, opset: int) -> dict[str, TypeProto]:
        """The types of a node's outputs. Raises if `opset` has no such operator, attribute or type."""
        names = list(filter(None, node.input))
        small = [
            name for name in names if name in self.weights and math.prod(self.weights[name].dims) <= _SMALL
        ]
        return onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, opset),
            node,
            {name: self.types[name] for name in names},
            {name: self.weights[name] for name in small},
            opset_imports=[helper.make_opsetid("", opset)],
        )

    def evaluate(self, node: NodeProto, inputs: dict[str, Array]) -> list[Array]:
        values = {name: self.value(name) for name in node.input if name and name not in inputs}
        takes, gives = [
            [helper.make_value_info(name, TypeProto()) for name in side if name]
            for side in (node.input, node.output)
        ]
        evaluator = ReferenceEvaluator(
            helper.make_graph([node], "node", takes, gives), opsets={"": self.opset}
        )
        return [np.asarray(result) for result in evaluator.run(None, values | inputs)]

    def _declare(self, graph: GraphProto) -> None:
        for value in (*graph.value_info, *graph.input, *graph.output):
            self.types[value.name] = value.type
        for weight in graph.initializer:
            self._add_weight(weight)
        for node in graph.node:
            for body in subgraphs(node):
                self._declare(body)
                # Inner constants move to the top, where every branch sees them.
                kept = [inner for inner in body.node if not self._hoist(inner, body)]
                del body.initializer[:], body.node[:]
                body.node.extend(kept)

    def _hoist(self, node: NodeProto, body: GraphProto) -> bool:
        returned = any(value.name in node.output for value in body.output)
        return node.op_type == "Constant" and not returned and self._fold(node)

    def _add_weight(self, weight: TensorProto) -> None:
        self.weights[weight.name] = weight
        self.types[weight.name] = helper.make_tensor_type_proto(weight.data_type, weight.dims)

    def infer(self, node: NodeProto) -> None:
        """Fill in the shapes that are not yet fully known."""
        vague = [name for name in node.output if name and None in (self.shape(name) or [None])]
        if not vague or node.domain or subgraphs(node) or not all(self.element(n) for n in node.input if n):
            return
        try:
            found = self.inferred(node, self.opset)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return
        for name in filter(found.__contains__, vague):
            tensor = found[name].tensor_type
            fixed = tensor.HasField("shape") and all(size.HasField("dim_value") for size in tensor.shape.dim)
            if fixed or self.shape(name) is None:
                self.types[name] = found[name]

    def _fold(self, node: NodeProto) -> bool:
        """Turn a node that depends on no input into constants: old parsers take few operators on weights."""
        if node.domain or subgraphs(node) or "Random" in node.op_type or set(node.output) & set(self.outputs):
            return False
        if node.op_type == "Shape" and None not in (shape := self.shape(node.input[0]) or [None]):
            part = attributes(node)
            results = [np.array(shape[part.get("start") : part.get("end")], np.int64)]
        elif all(name in self.weights for name in node.input if name) and not node.op_type.startswith(
            ("Seq", "SplitTo")
        ):
            results = self.evaluate(node, {})
        else:
            return False
        for name, result in zip(node.output, results, strict=False):
            self._add_weight(numpy_helper.from_array(result, name))
        return True
