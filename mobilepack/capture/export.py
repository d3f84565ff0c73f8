"""The route `export`: torch.export, which proves as it goes that no value was frozen."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, free_unbacked_symbols

from mobilepack.capture import axes, lines, rewrites, shortcuts
from mobilepack.capture.lenient import Assumed, lenient
from mobilepack.capture.program import runner, varies
from mobilepack.capture.proof import prove, tensors
from mobilepack.core.model import Captured, Subject
from mobilepack.core.signature import Signature

aten = torch.ops.aten


def capture(subject: Subject, flat: torch.nn.Module) -> Captured:
    signature, example = subject.signature, tensors(subject.cases[0].inputs)
    assumed = Assumed()
    with rewrites.applied(flat) as notes:
        try:
            program, plain = _export(flat, signature, example), True
        except Exception as error:
            if not _is_about_python(error):
                raise
            with _explained(), lenient(flat, example, assumed):
                program, environment = _export_assuming(flat, signature, example)
            plain = False
    if not plain and signature.axes:
        axes.check_assumptions(program, subject, environment)
    drop_unused(program)
    if assumed.shortcuts:
        shortcuts.check(runner(program), subject, sorted(assumed.shortcuts))

    cases = subject.cases
    if plain and not notes:
        # The graph is the model's own, and the written file is run on every case. What export cannot see is
        # a size of 1, and code that knows that it is being exported.
        cases = [min(cases[1:] or cases, key=lambda case: sum(array.size for array in case.inputs.values()))]
    prove(runner(program), signature, cases, subject.tolerance)
    if assumed.checks:
        places = ", ".join(sorted(f"{line.file.rpartition('/')[2]}:{line.number}" for line in assumed.checks))
        notes.append(f"The model's own checks of its input are left out ({places}).")
    signature = _with_varying_outputs(signature, program)
    return Captured(
        "export", signature, tensors(subject.cases[0].inputs), program=program, notes=tuple(notes)
    )


def _with_varying_outputs(signature: Signature, program: ExportedProgram) -> Signature:
    """A count that was the same in every case may still vary."""
    if not varies(program):
        return signature
    results: Any = program.graph.output_node().args[0]
    outputs = []
    for spec, result in zip(signature.outputs, results[-len(signature.outputs) :], strict=True):
        sizes = zip(spec.shape, result.meta["val"].shape, strict=True)
        shape = tuple("?" if free_unbacked_symbols(size) else seen for seen, size in sizes)
        outputs.append(spec.model_copy(update={"shape": shape}))
    return signature.model_copy(update={"outputs": tuple(outputs)})


def _export(
    module: torch.nn.Module, signature: Signature, example: tuple[torch.Tensor, ...], proven: bool = True
) -> ExportedProgram:
    with torch.no_grad(), ExitStack() as stack:
        stack.enter_context(lines.recorded_by_export())
        if signature.axes:
            stack.enter_context(recurrences_keep_length())
        shapes = axes.dynamic_shapes(signature, example, proven)
        return torch.export.export(module, example, dynamic_shapes=shapes, strict=False)


def _export_assuming(
    module: torch.nn.Module, signature: Signature, example: tuple[torch.Tensor, ...]
) -> tuple[ExportedProgram, Any]:
    """The program, and the record of what it assumes of its dynamic axes."""
    program = _export(module, signature, example, proven=False)
    return program, next(iter(program.graph.nodes)).meta["val"].fake_mode.shape_env


def export_again(module: torch.nn.Module, captured: Captured) -> ExportedProgram:
    """For a module made from a program that was already proven over its axes."""
    try:
        program = _export(module, captured.signature, captured.example)
    except Exception as error:
        if "Constraints violated" not in str(error):
            raise
        program = _export(module, captured.signature, captured.example, proven=False)
    drop_unused(program)
    return program


def _is_about_python(error: BaseException) -> bool:
    return isinstance(error, GuardOnDataDependentSymNode) or "Constraints violated" in str(error)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except GuardOnDataDependentSymNode as error:
        raise lines.depends_on_values(lines.of_error(error)) from error


def drop_unused(program: ExportedProgram) -> None:
    """Unused results go, and so do export's run-time assertions, which no phone runtime has."""
    assertions = (
        aten._assert_scalar.default,
        aten.sym_constrain_range_for_size.default,
        aten._assert_tensor_metadata.default,
    )
    graph = program.graph
    found = [node for node in graph.nodes if node.target in assertions]
    for node in found:
        graph.erase_node(node)
    if graph.eliminate_dead_code() or found:
        program.graph_module.recompile()


@contextmanager
def recurrences_keep_length() -> Iterator[None]:
    """To learn the shapes of a recurrent layer's results, torch unrolls it, which fixes its length."""

    def shapes(x: Any, state: Any, *options: Any) -> tuple[torch.Tensor, ...]:
        states = state if isinstance(state, list | tuple) else [state]
        directions = 2 if options[5] else 1
        output = x.new_empty(x.shape[0], x.shape[1], directions * states[0].shape[2])
        return output, *(torch.empty_like(tensor) for tensor in states)

    with ExitStack() as stack:
        for operator in (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input):
            key = torch._C.DispatchKey.CompositeImplicitAutograd
            stack.callback(operator._dispatch_cache.clear)
            stack.enter_context(mock.patch.dict(operator.py_kernels, {key: shapes}))
            operator._dispatch_cache.clear()
        yield
