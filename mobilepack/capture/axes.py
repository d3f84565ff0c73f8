"""Dynamic axes under torch.export.

Export assumes things of a size as it goes, and refuses a range in which an assumption can fail. Most of them
are harmless (a stride, a fast path), and some are a branch in the model. Running the sizes at which they fail
tells the two apart.
"""

import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection

from mobilepack.capture import lines
from mobilepack.capture.program import runner
from mobilepack.capture.proof import mismatch
from mobilepack.core.model import Case, Subject
from mobilepack.core.signature import Axis, Signature
from mobilepack.source import variants
from mobilepack.source.subject import Reference

_SIZES_TRIED = 4096  # of each axis


def dynamic_shapes(signature: Signature, example: Sequence[torch.Tensor], proven: bool) -> Any:
    """With `proven`, export must hold over each axis's whole range; without, it may assume what it likes."""
    if not signature.axes:
        return None
    dims = {
        name: Dim(name, min=axis.min, max=axis.max) if proven else Dim.AUTO(min=axis.min, max=axis.max)
        for name, axis in signature.axes.items()
    }
    shapes = ShapesCollection()
    for tensor, spec in zip(example, signature.inputs, strict=True):
        shapes[tensor] = {index: dims[size] for index, size in enumerate(spec.shape) if isinstance(size, str)}
    return shapes


def check_assumptions(program: ExportedProgram, subject: Subject, environment: Any) -> None:
    """Raises Varies unless the program is right where its assumptions do not hold."""
    signature = subject.signature
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    axis_of = {}
    for node, spec in zip(inputs, signature.inputs, strict=True):
        for size, name in zip(node.meta["val"].shape, spec.shape, strict=True):
            if isinstance(name, int):
                continue
            if isinstance(size, int) or size.node.expr.is_number:
                places = [sloc for symbol, sloc in environment.replacements_slocs.items()
                          if environment.replacements[symbol] == int(size)]  # fmt: skip
                raise lines.Varies(
                    f"Axis '{name}' is dynamic, but the model turns its size into the Python number {int(size)}"
                    f"{lines.at(_line(places[0]) if places else None)}\n"
                    "Compute with torch from x.shape, not with NumPy or a loop, or give the axis a fixed size."
                )
            axis_of[size.node._expr] = name

    usual = variants.sizes_of(signature.inputs, subject.cases[0].inputs)
    witnesses: dict[tuple[tuple[str, int], ...], lines.Line | None] = {}
    for guard in environment.guards:
        for sizes in _failing_sizes(guard.expr, axis_of, signature.axes, usual):
            witnesses.setdefault(tuple(sizes.items()), _line(guard.sloc))
    for changed, line in witnesses.items():
        case = _case_at(subject, usual | dict(changed))
        if case and mismatch(runner(program), signature, [case], subject.tolerance):
            raise lines.Varies(
                f"The model does something else at {case.name}, and a graph can hold only one way"
                f"{lines.at(line)}\nNarrow the axis's range, or compute it without a branch on the size."
            )


def _failing_sizes(
    condition: Any, axis_of: dict[Any, str], axes: dict[str, Axis], usual: dict[str, int]
) -> Iterator[dict[str, int]]:
    """Along each axis, the first size that breaks the condition and one in the middle of those that do."""
    symbols = condition.free_symbols
    if not symbols <= axis_of.keys():
        return
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    def holds(sizes: dict[str, int]) -> bool:
        values = {symbol: sizes[axis_of[symbol]] for symbol in symbols}
        try:
            return bool(sympy_interp(PythonReferenceAnalysis, values, condition))
        except ZeroDivisionError:
            return False

    for name in sorted({axis_of[symbol] for symbol in symbols}):
        low, high = axes[name].min, axes[name].max
        tried = [*range(low, min(high, low + _SIZES_TRIED)), high]
        if failing := [size for size in tried if not holds(usual | {name: size})]:
            yield {name: failing[0]}
            yield {name: failing[min(len(failing) // 2, 50)]}


def _case_at(subject: Subject, sizes: dict[str, int]) -> Case | None:
    """None if the model itself does not take these sizes."""
    name = ", ".join(f"{axis}={size}" for axis, size in sizes.items())
    flat: Any = subject.flat
    for inputs in variants.vary(subject.signature.inputs, subject.cases[0].inputs, sizes, "other values", 0):
        try:
            return Case(name, inputs, Reference(flat)(inputs), "made up")
        except Exception:
            continue
    return None


def _line(place: Any) -> lines.Line | None:
    frame = place.framework_loc
    if isinstance(frame, traceback.FrameSummary):
        return lines.innermost([(frame.filename, frame.lineno)])
    return None
