"""The optimizer's plan for PyTorch Mobile: int8 weights that the model expands as it runs."""

import operator
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Exported, ExportRequest
from mobilepack.formats.lite import export as floats
from mobilepack.formats.planned import Lowering
from mobilepack.optimize.network import aten
from mobilepack.optimize.plan import Weight, as_rows
from mobilepack.source import torchscript

_SIZES = {aten.sym_size.int: aten.size.int, aten.sym_numel.default: aten.numel.default}
_ARITHMETIC = {name: getattr(aten, name).int for name in ("add", "sub", "mul", "floordiv", "neg")}


def export(request: ExportRequest) -> Exported:
    lowered = _LiteLowering(request).lowered()
    assert lowered.captured.program
    script = _scripted(lowered.captured.program, request.captured.example)
    return floats.export(replace(lowered, captured=replace(lowered.captured, program=None, script=script)))


class _LiteLowering(Lowering):
    def weight(self, weight: Weight) -> Node:
        # Freezing computes all that depends on no input, which would store the weights as floats again.
        first_input = next(
            node for node in self.draft.graph.find_nodes(op="placeholder") if node not in self.draft.values
        )
        one = self.call(aten.new_ones.default, first_input, [1], dtype=torch.float32)
        steps = self.constant(as_rows(weight.steps, weight.levels))
        return self.call(
            aten.mul.Tensor, self.constant(weight.levels), self.call(aten.mul.Tensor, steps, one)
        )

    def embedding(self, node: Node, weight: Weight) -> Node:
        return self.looked_up(node, weight)


def _scripted(program: ExportedProgram, example: tuple[torch.Tensor, ...]) -> Any:
    """The same operators as a TorchScript graph. Tracing the program would fix its dynamic sizes."""
    graph: Any = torch._C.Graph()
    state: dict[str, Any] = {**program.state_dict, **program.constants}
    values: dict[Node, Any] = {}
    for node, spec in zip(
        program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    ):
        values[node] = graph.insertConstant(state[spec.target].detach()) if spec.target else graph.addInput()

    def insert(kind: str, inputs: list[Any], types: list[Any]) -> list[Any]:
        outputs = graph.insertNode(graph.create(kind, inputs, len(types))).outputs()
        return [output.setType(type_) for output, type_ in zip(outputs, types, strict=True)]

    def value(given: Any, wanted: Any) -> Any:
        if isinstance(given, Node):
            return values[given]
        if isinstance(wanted, torch.OptionalType) and given is not None:
            wanted = wanted.getElementType()
        if isinstance(wanted, torch.ListType):
            items = given if isinstance(given, list | tuple) else [given]
            return insert(
                "prim::ListConstruct", [value(item, wanted.getElementType()) for item in items], [wanted]
            )[0]
        return graph.insertConstant(float(given) if isinstance(wanted, torch.FloatType) else given)

    for node in program.graph.nodes:
        target: Any = node.target
        if node.op != "call_function" or "assert" in str(target) or "constrain" in str(target):
            continue
        if target is operator.getitem:
            source: Any = values[node.args[0]]
            item = [source, graph.insertConstant(node.args[1])]
            values[node] = (
                source[node.args[1]]
                if isinstance(source, list)
                else insert("aten::__getitem__", item, [torch.TensorType.get()])[0]
            )
            continue
        if not isinstance(target, torch._ops.OpOverload):
            if not isinstance(node.meta["val"], torch.SymInt):
                continue  # a comparison of sizes, which only assertions read
            if target.__name__ not in _ARITHMETIC:
                raise ConversionFailed(f"TorchScript has no '{target.__name__}' for sizes.")
            target = _ARITHMETIC[target.__name__]
        schema = _SIZES.get(target, target)._schema
        given = {
            **dict(zip((argument.name for argument in schema.arguments), node.args, strict=False)),
            **node.kwargs,
        }
        inputs = [
            value(given.get(argument.name, argument.default_value), argument.type)
            for argument in schema.arguments
        ]
        outputs = insert(schema.name, inputs, [result.type for result in schema.returns])
        values[node] = outputs[0] if len(outputs) == 1 else outputs
    results = [values[node] for node in program.graph.output_node().args[0]]
    graph.registerOutput(
        insert("prim::TupleConstruct", results, [torch.TupleType([result.type() for result in results])])[0]
    )
    function = torch._C._create_function_from_graph("forward", graph)

    class Flat(torch.nn.Module):
        def forward(self, *inputs: torch.Tensor) -> Any:
            return function(*inputs)  # The trace holds this one call, and nothing of what it does.

    return torchscript.trace(Flat().eval(), example, check_trace=False)
