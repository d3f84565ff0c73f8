"""Tidying an exported program before a converter sees it, without tracing it again.

Converters retrace a program several times over, at a cost that grows with its nodes and weights. Batch norms
are most of both in a convolutional network.
"""

import copy
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, cast
from unittest import mock

import torch
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.fx.passes.shape_prop import _extract_tensor_metadata
from torch.fx.traceback import NodeSource

from mobilepack.capture.program import recurs_freely, varies
from mobilepack.core.errors import ConversionFailed
from mobilepack.optimize.network import operand

aten = torch.ops.aten
_CONVOLUTIONS = (aten.conv1d, aten.conv2d, aten.conv3d)
_DROPOUTS = (aten.dropout, aten.dropout_, aten.feature_dropout, aten.feature_dropout_)
_NORM_AS_TUPLE = (aten._native_batch_norm_legit_no_training,)  # once a program has been made functional
_SMALL = 1024
"""The elements that a folded constant may always have. A larger one must not outgrow what it was made from."""


def tidied(program: ExportedProgram) -> ExportedProgram:
    """A row-major copy with batch norms folded and idle dropouts gone. It shares the weights that it leaves alone."""
    draft = Draft(program)
    _make_row_major(draft)
    for node in list(draft.graph.nodes):
        if node.op == "placeholder" and node.name in program.graph_signature.user_inputs:
            _protect_input(draft, node)
        elif _is(node, [aten.batch_norm]):
            if not node.args[5]:  # training
                _fold_batch_norm(draft, node, node)
        elif node.target is operator.getitem and _is(norm := operand(node), _NORM_AS_TUPLE):
            if len(norm.users) == 1 and node.args[1] == 0:
                _fold_batch_norm(draft, norm, node)
        elif _is(node, _DROPOUTS) and not node.args[2] and "output" not in (user.op for user in node.users):
            draft.replace(node, node.args[0])
    return draft.finish()


def constants_folded(program: ExportedProgram) -> ExportedProgram:
    """A copy of a decomposed program, with all that depends on no input computed beforehand."""
    draft = Draft(program)
    for node in list(draft.graph.nodes):
        result, inputs = node.meta.get("val"), node.all_input_nodes
        if (
            isinstance(node.target, torch._ops.OpOverload)
            and node.target.namespace == "aten"
            and torch.Tag.nondeterministic_seeded not in node.target.tags
            and isinstance(result, torch.Tensor)
            and all(source in draft.values for source in inputs)
            and all(isinstance(size, int) for size in result.shape)
            and result.numel()
            <= max(_SMALL, sum(draft.values[n].numel() for n in inputs if len(n.users) == 1))
            and "output" not in (user.op for user in node.users)
        ):
            args, kwargs = cast(Any, map_arg((node.args, node.kwargs), draft.values.__getitem__))
            draft.replace(node, draft.constant(node.name, node.target(*args, **kwargs)))
    return draft.finish()


def with_long_rows(program: ExportedProgram) -> ExportedProgram:
    """A copy in which a picture's constants for each colour are repeated along its rows.

    Runtimes call a kernel once for each run of a constant, which in a channels-last picture is three numbers.
    """
    draft = Draft(program)
    for node in list(draft.graph.nodes):
        if node.target in (aten.mul.Tensor, aten.add.Tensor) and node.args[1] in draft.values:
            value, width = draft.values[cast(Node, node.args[1])], node.meta["val"].shape[-1:]
            if value.shape == (1, 3, 1, 1) and isinstance(width[0], int):
                node.update_arg(1, draft.constant("rows", value.repeat(1, 1, 1, *width)))
    return draft.finish()


def require_fixed_shapes(program: ExportedProgram, runtime: str) -> None:
    """Fail at once, so that the build moves on to the padded capture."""
    if varies(program):
        raise ConversionFailed(f"{runtime} needs shapes that do not depend on the data.")
    if any(map(recurs_freely, program.graph.nodes)):
        raise ConversionFailed(f"{runtime} needs a recurrent layer to take a fixed number of steps.")


def without_node_history() -> AbstractContextManager[object]:
    """While converting. Each retrace copies every node's whole ancestry, which nothing reads and never changes."""
    return mock.patch.object(NodeSource, "__deepcopy__", lambda self, _: self, create=True)


class Draft:
    """A program's own copy of its graph, open to edits."""

    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        self._module: GraphModule = copy.deepcopy(program.graph_module)
        self.graph = self._module.graph
        for ours, theirs in zip(self.graph.nodes, program.graph.nodes, strict=True):
            ours.name = theirs.name  # copying renames a node that is called `input`
        inputs = self.graph.find_nodes(op="placeholder")
        self._specs = dict(zip(inputs, program.graph_signature.input_specs, strict=True))
        self._first_input = next(n for n, spec in self._specs.items() if spec.kind == InputKind.USER_INPUT)
        self._state: dict[str, Any] = {**program.state_dict, **program.constants}
        # A converter that saw the program leaves sizes pending, which would stop the next trace.
        if shapes := self._first_input.meta["val"].fake_mode.shape_env:
            shapes.pending_fresh_unbacked_symbols.clear()
        mutated = program.graph_signature.buffers_to_mutate.values()
        self.values: dict[Node, torch.Tensor] = {
            node: self._state[spec.target].detach()
            for node, spec in self._specs.items()
            if isinstance(self._state.get(spec.target or ""), torch.Tensor) and spec.target not in mutated
        }
        """The weight behind each node that holds one."""

    def constant(self, name: str, value: torch.Tensor) -> Node:
        value = value if _is_row_major(value) else value.clone(memory_format=torch.contiguous_format)
        with self.graph.inserting_before(self._first_input):
            node: Node = self.graph.placeholder(f"c_{name}")
        node.target = node.name
        node.meta["val"] = self._first_input.meta["val"].fake_mode.from_tensor(value, static_shapes=True)
        node.meta["tensor_meta"] = _extract_tensor_metadata(node.meta["val"])
        self._specs[node] = InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), node.name)
        self._state[node.name] = self.values[node] = value
        return node

    def replace(self, node: Node, other: Node) -> None:
        sources = node.all_input_nodes
        node.replace_all_uses_with(other)
        self.graph.erase_node(node)
        for source in sources:
            if source in self.values and not source.users:
                del self.values[source]

    def finish(self) -> ExportedProgram:
        old = self._program
        for node, spec in self._specs.items():
            if spec.kind != InputKind.USER_INPUT and not node.users:
                self.graph.erase_node(node)
        self._module.recompile()
        inputs = [self._specs[node] for node in self.graph.find_nodes(op="placeholder")]
        results = self.graph.output_node().args[0]
        outputs = copy.deepcopy(old.graph_signature.output_specs)
        for output, result in zip(outputs, cast(Sequence[object], results), strict=True):
            if isinstance(result, Node):
                output.arg.name = result.name
        used = {spec.target: self._state[spec.target] for spec in inputs if spec.target}
        return ExportedProgram(
            root=self._module,
            graph=self.graph,
            graph_signature=ExportGraphSignature(copy.deepcopy(inputs), outputs),
            state_dict={name: value for name, value in used.items() if name in old.state_dict},
            constants={name: value for name, value in used.items() if name not in old.state_dict},
            range_constraints=dict(old.range_constraints),
            module_call_graph=copy.deepcopy(old.module_call_graph),
            example_inputs=old.example_inputs,
            verifiers=old.verifiers,
        )


def _is(node: Node, operators: Sequence[object]) -> bool:
    return getattr(node.target, "overloadpacket", None) in operators


def _is_row_major(tensor: torch.Tensor) -> bool:
    """torch also calls a tensor contiguous if an axis of size one has a stride of zero, which ExecuTorch refuses."""
    return tensor.is_contiguous() and not any(isinstance(step, int) and step == 0 for step in tensor.stride())


def _make_row_major(draft: Draft) -> None:
    """Runtimes pick their own layouts, and ExecuTorch would otherwise hand torch's on to the app."""
    changed = False
    for node in list(draft.graph.nodes):
        example = node.meta.get("val")
        if node in draft.values:
            if not _is_row_major(draft.values[node]):
                node.replace_all_uses_with(draft.constant(node.name, draft.values[node]))
                changed = True
        elif node.op == "placeholder" and isinstance(example, FakeTensor) and not _is_row_major(example):
            with example.fake_mode:
                node.meta["val"] = torch.empty(example.shape, dtype=example.dtype)
            node.meta["tensor_meta"] = _extract_tensor_metadata(node.meta["val"])
            changed = True
        elif node.kwargs.get("memory_format") in (torch.channels_last, torch.channels_last_3d):
            node.update_kwarg("memory_format", torch.contiguous_format)
            changed = True
    for node in draft.graph.find_nodes(op="call_function", target=aten.view.default) if changed else ():
        node.target = aten.reshape.default  # the view may have relied on the old layout


def _protect_input(draft: Draft, node: Node) -> None:
    """Converters turn an input that is written to into one more output."""
    if _is_written(node):
        with draft.graph.inserting_after(draft.graph.find_nodes(op="placeholder")[-1]):
            own = draft.graph.call_function(aten.clone.default, (node,))
        own.meta = {**next(iter(node.users)).meta, "val": node.meta["val"]}
        node.replace_all_uses_with(own, lambda user: user is not own)


def _is_written(node: Node) -> bool:
    """Whether an operator overwrites the tensor, or a view of it."""
    for user in node.users:
        schema = getattr(user.target, "_schema", None)
        alias = schema.arguments[0].alias_info if schema and user.args[:1] == (node,) else None
        if alias and (alias.is_write or _is_written(user)):
            return True
    return False


def _fold_batch_norm(draft: Draft, norm: Any, result: Node) -> None:
    source, epsilon = norm.args[0], norm.args[7 if result is norm else 6]
    if not _is(source, _CONVOLUTIONS) or len(source.users) > 1 or source.kwargs:
        return
    operands = [*(*source.args, None)[1:3], *norm.args[1:5]]
    if any(operand is not None and operand not in draft.values for operand in operands):
        return
    weight, bias, gain, shift, mean, variance = cast(Any, [o and draft.values[o] for o in operands])
    if weight.dim() != source.meta["val"].dim():  # with no batch axis, the norm is not over the channels
        return
    factor = torch.rsqrt(variance + epsilon) * (1 if gain is None else gain)
    weight = weight * factor.reshape(-1, *[1] * (weight.dim() - 1))
    bias = ((0 if bias is None else bias) - mean) * factor + (0 if shift is None else shift)
    folded = draft.constant(f"{source.name}_weight", weight), draft.constant(f"{source.name}_bias", bias)
    source.args = (source.args[0], *folded, *source.args[3:])
    if result is not norm:
        draft.replace(result, source)
    draft.replace(norm, source)
