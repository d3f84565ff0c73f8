"""The route `padded`: an exported program in which no shape depends on the data.

The program is run once more under torch.export. Each tensor of a varying size is replaced by one of its largest
size and a mask, and each operator that meets one by a rule that keeps the padding out of the answer.
"""

import itertools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx.traceback import preserve_node_meta
from torch.utils._pytree import tree_leaves

from mobilepack.capture import lines
from mobilepack.capture.export import drop_unused, export_again, recurrences_keep_length
from mobilepack.capture.padded import arithmetic, boxes, indexing, numbers, recurrent, shapes  # noqa: F401
from mobilepack.capture.padded.call import RULES, Call, Shared
from mobilepack.capture.padded.values import Number, Padded, Rows, Unsupported, highest, lift
from mobilepack.capture.program import depends_on_data, recurs_freely, runner, varies
from mobilepack.capture.proof import prove
from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Captured, Subject
from mobilepack.core.signature import Signature, TensorSpec
from mobilepack.core.tree import identifier


def capture(subject: Subject, exported: Captured) -> Captured:
    program = exported.program
    assert program is not None
    if not varies(program) and not any(_needs_rule(node) for node in program.graph.nodes):
        raise lines.DoesNotApply("It does not apply: no shape depends on the data.")
    later = itertools.dropwhile(lambda node: not depends_on_data(node.meta.get("val")), program.graph.nodes)
    if any(map(_writes_in_place, later)):
        with recurrences_keep_length():
            program = program.run_decompositions({})
        drop_unused(program)
    module = _PaddedModule(program.module(check_guards=False), exported.signature)
    with preserve_node_meta():
        padded = export_again(module, exported)
    prove(runner(padded), module.signature, subject.cases, subject.tolerance)
    notes = (*exported.notes, *module.notes)
    return replace(exported, route="padded", signature=module.signature, program=padded, notes=notes)


def _needs_rule(node: torch.fx.Node) -> bool:
    """Even where no shape depends on the data."""
    return getattr(node.target, "namespace", None) == "torchvision" or recurs_freely(node)


def _writes_in_place(node: torch.fx.Node) -> bool:
    """Rules copy what was a view and share what was a copy, so a write would reach the wrong tensors."""
    schema = getattr(node.target, "_schema", None)
    if schema is None or not schema.is_mutable or schema.name == "aten::detach_":  # as torch.tensor() does
        return False
    written: Any = node.args[0]
    if len(written.users) == 1 and torch.Tag.pointwise in getattr(node.target, "tags", ()):
        # Nothing else can see this tensor, as with the ReLU after a convolution.
        returns = getattr(getattr(written.target, "_schema", None), "returns", None)
        if returns and returns[0].alias_info is None:
            return False
    return True


class _PaddedModule(torch.nn.Module):
    """Has the program's weights under their own names. After a run, `signature` describes its outputs."""

    def __init__(self, original: Any, signature: Signature) -> None:
        super().__init__()
        self._modules, self._parameters, self._buffers = (
            original._modules,
            original._parameters,
            original._buffers,
        )
        vars(self).update({name: value for name, value in vars(original).items() if torch.is_tensor(value)})
        # Export puts plain attributes back as they were, so what a run learns is kept in a closure.
        found: dict[str, Any] = {}
        self._found: Callable[[], dict[str, Any]] = lambda: found
        self._graph, self._signature = original.graph, signature

    @property
    def signature(self) -> Signature:
        return self._signature.model_copy(update={"outputs": tuple(self._found()["outputs"])})

    @property
    def notes(self) -> list[str]:
        return list(self._found()["notes"])

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        interpreter = _Interpreter(self, self._graph)
        results = interpreter.run(*inputs, enable_io_processing=False)
        outputs, specs = _outputs(
            [lift(result).real() for result in results], self._signature, interpreter.shared
        )
        self._found().update(outputs=specs, notes=interpreter.shared.notes)
        return outputs


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module: torch.nn.Module, graph: torch.fx.Graph) -> None:
        super().__init__(module, graph=graph)
        self.extra_traceback = False
        self.shared = Shared([], {}, [])

    def run_node(self, node: torch.fx.Node) -> Any:
        if node.op != "call_function" or node.target is operator.getitem:
            return super().run_node(node)
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        expected, target = node.meta.get("val"), node.target
        varying = any(isinstance(value, Padded | Number) for value in tree_leaves((args, kwargs)))
        if not (varying or _needs_rule(node) or depends_on_data(expected)):
            return super().run_node(node)
        try:
            with self._set_current_node(node):
                if not hasattr(target, "_schema"):
                    return self._settle(numbers.compute(target, args), expected)
                return self._settle(self._apply(node, args, kwargs), expected)
        except Unsupported as error:
            raise ConversionFailed(
                f"{target} works on a size that depends on the data, and cannot be given a fixed shape: {error}"
                f"{lines.at(lines.of_node(node))}"
            ) from None

    def _apply(self, node: torch.fx.Node, args: Any, kwargs: Any) -> Any:
        target: Any = node.target
        if target._schema.is_mutable:  # `_writes_in_place` has shown that a copy will do
            packet = getattr(torch.ops.aten, target._opname.removesuffix("_"))
            target = node.target = getattr(packet, target._overloadname)
        parameters = target._schema.arguments
        arguments = {one.name: kwargs.get(one.name, one.default_value) for one in parameters}
        arguments |= {one.name: value for one, value in zip(parameters, args, strict=False)}
        rule = RULES.get(target._opname) or (
            arithmetic.pointwise if torch.Tag.pointwise in target.tags else None
        )
        if rule is None:
            raise Unsupported("mobilepack has no rule for it")
        return rule(Call(node, arguments, self.shared))

    def _settle(self, result: Any, expected: Any) -> Any:
        """Apply what export proved: a number's range, or that a size is in fact fixed."""
        if isinstance(result, list | tuple):
            return [self._settle(*pair) for pair in zip(result, expected, strict=True)]
        unbounded = isinstance(result, Number) and result.bound is None and isinstance(expected, torch.SymInt)
        if unbounded and (upper := highest(expected)) < 2**31:
            result.bound = int(upper)
            self.shared.conditions.append(result.value <= result.bound)
        if not isinstance(result, Padded):
            return result
        for dim, rows in list(result.rows.items()):
            if isinstance(size := expected.shape[dim], int) or size.node.expr.is_number:
                self.shared.conditions.append(rows.count == int(size))
                result = result.packed(dim, int(size))
                result = replace(result, rows={axis: own for axis, own in result.rows.items() if axis != dim})
        return result if result.rows or result.positions else result.data


def _outputs(
    results: list[Padded], signature: Signature, shared: Shared
) -> tuple[tuple[torch.Tensor, ...], list[TensorSpec]]:
    """Each output packed to the front and padded with zeros, then the counts."""
    right = (
        torch.stack([condition.float() for condition in shared.conditions]).amin(0) > 0
        if shared.conditions
        else None
    )
    taken = {spec.name for spec in (*signature.inputs, *signature.outputs)}
    counts: dict[Rows, str] = {}
    tensors, specs = [], []
    for result, spec in zip(results, signature.outputs, strict=True):
        if len(result.rows) > 1:
            raise ConversionFailed(f"Output '{spec.name}' varies in size along more than one axis.")
        for dim in list(result.rows):
            result = result.packed(dim)
            rows = result.rows[dim]
            if rows not in counts:
                counts[rows] = identifier(f"{spec.name}_count", taken, "count")
            shape = tuple(
                size if isinstance(size, int) else "?" if axis == dim else spec.shape[axis]
                for axis, size in enumerate(result.data.shape)
            )
            spec = spec.model_copy(update={"count": counts[rows], "count_axis": dim, "shape": shape})
        tensors.append(result.filled(list(result.rows), 0))
        specs.append(spec)

    if right is not None and not counts:
        if not any(tensor.is_floating_point() for tensor in tensors):
            raise ConversionFailed(
                "Some inputs would not fit a fixed-shape graph, and no output could say so."
            )
        tensors = [torch.where(right, t, torch.nan) if t.is_floating_point() else t for t in tensors]
    if right is not None:
        sign = "Counts are -1" if counts else "Outputs are NaN"
        shared.notes.append(f"{sign} for an input that the fixed-shape graph cannot answer exactly.")
    for rows, name in counts.items():
        count = rows.count if right is None else torch.where(right, rows.count, -1)
        tensors.append(count.int().reshape(1))
        specs.append(TensorSpec(name=name, dtype="int32", shape=(1,)))
    return tuple(tensors), specs
