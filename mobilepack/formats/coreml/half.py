"""Float16 for the operators that can bear it. The others stay float32."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mobilepack.core import progress
from mobilepack.core.model import ExportRequest
from mobilepack.core.signature import Array, Signature
from mobilepack.formats.coreml import package
from mobilepack.formats.coreml.evaluator.program import Program
from mobilepack.formats.coreml.tools import ct, run_passes, types

_LIMIT = 2.0**14  # a quarter of float16's range, which leaves room for inputs unlike the cases
_CASES = 8
_SQUARES_INSIDE = {"layer_norm", "instance_norm", "l2_norm", "local_response_norm", "reduce_l2_norm"}
_SQUARES = {"square", "pow", "reduce_sum_square"}
# After one of these, a mask or a square is back in an ordinary range, or the measured range must speak.
_CALMING = {
    "softmax",
    "sigmoid",
    "tanh",
    "exp",
    "sqrt",
    "rsqrt",
    "conv",
    "conv_transpose",
    "linear",
    "matmul",
}


def to_half(program: Any, request: ExportRequest, signature: Signature, target: Any) -> tuple[str, ...]:
    """Change the program in place. Inputs and outputs keep their types. Returns notes."""
    progress.report("Finding the operators that must stay float32")
    fragile = _fragile(program.functions["main"], _peaks(program, request, signature, target))
    ct.transform.FP16ComputePrecision(op_selector=lambda op: op not in fragile)(program)
    cleanup = ("const_elimination", "dead_code_elimination", "cast_optimization", "dead_code_elimination")
    run_passes(program, [f"common::{name}" for name in cleanup])
    return (f"{len(fragile)} operators stay float32, as they could overflow float16.",) if fragile else ()


def _peaks(program: Any, request: ExportRequest, signature: Signature, target: Any) -> dict[str, float]:
    """The largest finite magnitude of each float tensor, constants included, in float32."""
    peaks: dict[str, float] = {}

    def observe(name: str, value: Array) -> None:
        if value.dtype.kind == "f":
            peak = float(np.max(np.abs(value), where=np.isfinite(value), initial=0))
            peaks[name] = max(peak, peaks.get(name, 0))

    path = request.scratch / "float32.mlpackage"
    package.save(program, target.value, path)
    evaluate = Program(path, observe)
    for case in request.cases[:_CASES]:
        evaluate(signature.to_file(case.inputs))
    return peaks


def _operations(block: Any) -> Iterator[Any]:
    for op in block.operations:
        for inner in op.blocks:
            yield from _operations(inner)
        if op.op_type != "const":
            yield op


def _fragile(function: Any, peaks: dict[str, float]) -> set[Any]:
    """Masks and squares are followed through the graph, since no case need have shown them at their worst."""
    fragile: set[Any] = set()
    wild: set[Any] = set()
    for op in _operations(function):
        inputs = [var for var in op.get_flattened_inputs() if var.dtype == types.fp32]
        largest = max((peaks.get(var.name, 0) for var in (*inputs, *op.outputs)), default=0)
        huge_constant = any(var.val is not None and peaks.get(var.name, 0) > _LIMIT for var in inputs)
        square = op.op_type in _SQUARES or (op.op_type == "mul" and op.x is op.y)
        if inputs and (huge_constant or square or not wild.isdisjoint(inputs)):
            fragile.add(op)
            if op.op_type not in _CALMING:
                wild.update(op.outputs)
        elif (largest**2 if op.op_type in _SQUARES_INSIDE else largest) > _LIMIT:
            fragile.add(op)
    return fragile
