"""Walks an exported program, and builds the MIL program."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from mobilepack.capture.program import varies
from mobilepack.core.errors import ConversionFailed, summarize
from mobilepack.core.signature import Signature, TensorSpec
from mobilepack.formats.coreml.aten import (  # noqa: F401  (they register rules)
    arithmetic,
    indexing,
    layers,
    quantized,
    recurrent,
    shapes,
    spectra,
)
from mobilepack.formats.coreml.aten.decompositions import decomposed
from mobilepack.formats.coreml.aten.values import RULES, Var, aten, cast, kind, reshape, rule
from mobilepack.formats.coreml.tools import mb, mil, types

_QUANTIZED = "quantized_decomposed"


def translate(
    program: torch.export.ExportedProgram, signature: Signature, inputs: list[Any], target: Any
) -> Any:
    if varies(program):  # such a tensor can be empty, and Core ML has no empty tensors
        raise ConversionFailed(
            "Core ML needs sizes that follow from the inputs' sizes, not from their values."
        )
    program = decomposed(program)
    if changed := list(program.graph_signature.buffers_to_mutate.values()):
        raise ConversionFailed(f"forward changes '{changed[0]}'. Pass such state in and out as tensors.")
    placeholders = {
        given.name: mb.placeholder(given.shape.symbolic_shape, given.dtype or types.fp32) for given in inputs
    }
    constants = {**program.state_dict, **program.constants}
    with mil.Function(placeholders, opset_version=target) as function, torch.no_grad():
        given = (_input(function.inputs[spec.name], spec) for spec in signature.inputs)
        arguments = [
            next(given) if spec.kind == InputKind.USER_INPUT else constants[str(spec.target)]
            for spec in program.graph_signature.input_specs
        ]
        results = zip(
            _walk(program.graph_module, arguments), program.graph_signature.output_specs, strict=True
        )
        outputs = [value for value, spec in results if spec.kind == OutputKind.USER_OUTPUT]
        function.set_outputs([_output(*pair) for pair in zip(outputs, signature.outputs, strict=True)])
    result = mil.Program()
    result.add_function("main", function)
    return result


def _input(var: Var, spec: TensorSpec) -> Var:
    if spec.role == "pixels":  # an image arrives as whole numbers in float32, channels first
        return mb.transpose(x=var, perm=[0, 2, 3, 1])
    var = var if spec.shape else reshape(var, [])
    return cast(var, "bool") if spec.dtype == "bool" else var


def _output(value: Any, spec: TensorSpec) -> Var:
    var = cast(value, "int32" if spec.file_dtype == "int32" else "fp32")
    return mb.identity(x=var if var.rank else reshape(var, [1]), name=spec.name)


def _walk(module: GraphModule, arguments: Sequence[Any]) -> list[Any]:
    """What does not depend on an input is computed by torch, and stays a tensor until a rule needs it."""
    graph = module.graph
    values = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
    needed = {graph.output_node()}  # which leaves out assertions
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    for node in graph.nodes:
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif node.op == "call_function" and node in needed:
            try:
                values[node] = _call(node, *torch.fx.map_arg((node.args, node.kwargs), values.__getitem__))
            except ConversionFailed:
                raise
            except Exception as error:
                raise ConversionFailed(
                    f"Core ML cannot take {node.target}{_where(node)}: {summarize(error)}"
                ) from error
    results: list[Any] = tree_leaves(torch.fx.map_arg(graph.output_node().args, values.__getitem__))
    return results


def _call(node: Node, args: Any, kwargs: Any) -> Any:
    target: Any = node.target
    out: Any = node.meta.get("val")
    if target is operator.getitem:
        return args[0][args[1]]
    if isinstance(out, int | float):
        return out
    if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()) and target not in RULES:
        raise NotImplementedError("its answers are random")
    if any(isinstance(leaf, spectra.Complex) for leaf in tree_leaves(args)) or (
        target is aten._fft_r2c.default and isinstance(args[0], mil.Var)
    ):
        return spectra.apply(target, args, lambda part: _apply(target, out.real, (part, *args[1:]), kwargs))
    known = not any(isinstance(leaf, mil.Var | GraphModule) for leaf in tree_leaves((args, kwargs)))
    if known and getattr(target, "namespace", "") != _QUANTIZED:
        return target(*args, **kwargs)
    return _apply(target, out, args, kwargs)


def _apply(target: Any, out: Any, args: Any, kwargs: Any) -> Any:
    quantizes = getattr(target, "namespace", "") == _QUANTIZED
    convert = RULES.get(target) or RULES.get(getattr(target, "overloadpacket", None))
    if quantizes:
        convert = quantized.RULES.get(target.overloadpacket.__name__)
    if convert is None:
        raise NotImplementedError("it has no such operator")
    if isinstance(target, torch._ops.OpOverload):
        rest = target._schema.arguments[len(args) :]
        args = (*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest))
    if quantizes:
        return convert(*args)
    results = convert(out, *tree_map_only(torch.Tensor, lambda tensor: cast(tensor, kind(tensor)), args))
    if isinstance(out, list | tuple):  # a rule leaves out the results that only training uses
        return [cast(result, kind(fake)) for result, fake in zip(results, out, strict=False)]
    return cast(results, kind(out))


def _where(node: Node) -> str:
    modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    name = modules[-1].removeprefix("model").lstrip(".") if modules else ""
    return f" in '{name}'" if name else ""


def _block(module: GraphModule, arguments: Sequence[Var]) -> tuple[Var, ...]:
    # Each result must be made inside the block.
    return tuple(mb.identity(x=cast(value, kind(value))) for value in _walk(module, arguments))


def _listed(results: Any) -> list[Var]:
    return list(results) if isinstance(results, list | tuple) else [results]


@rule(torch.ops.higher_order.cond)
def _cond(out: Any, test: Var, yes: GraphModule, no: GraphModule, operands: Sequence[Var]) -> list[Var]:
    test = reshape(cast(test, "bool"), [])
    return _listed(
        mb.cond(pred=test, _true_fn=lambda: _block(yes, operands), _false_fn=lambda: _block(no, operands))
    )


@rule(torch.ops.higher_order.while_loop)
def _while(
    out: Any, test: GraphModule, body: GraphModule, carried: Sequence[Var], fixed: Sequence[Var]
) -> list[Var]:
    loop = mb.while_loop(
        _cond=lambda *state: reshape(_block(test, (*state, *fixed))[0], []),
        _body=lambda *state: _block(body, (*state, *fixed)),
        loop_vars=tuple(cast(value, kind(value)) for value in carried),
    )
    return _listed(loop)
