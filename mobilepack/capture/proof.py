"""Checking a capture against the eager model's answers."""

from collections.abc import Callable, Sequence

import torch
from torch.jit._fuser import optimized_execution

from mobilepack.core.errors import ConversionFailed, summarize
from mobilepack.core.model import Case
from mobilepack.core.signature import Signature, Tensors
from mobilepack.parity.comparer import compare

Run = Callable[..., Sequence[torch.Tensor]]


def tensors(inputs: Tensors) -> tuple[torch.Tensor, ...]:
    """Copies, since a model may change its inputs in place; row-major, since a graph records their strides."""
    return tuple(
        torch.tensor(array).clone(memory_format=torch.contiguous_format) for array in inputs.values()
    )


def mismatch(run: Run, signature: Signature, cases: Sequence[Case], tolerance: float) -> str | None:
    """How `run` is wrong on these cases, if it is."""
    actual = {}
    for case in cases:
        try:
            # Left on, TorchScript's optimizer spends seconds compiling for each new shape.
            with torch.no_grad(), optimized_execution(False):
                outputs = run(*tensors(case.inputs))
            named = zip(signature.outputs, outputs, strict=True)
            actual[case.name] = signature.from_file({spec.name: out.numpy().copy() for spec, out in named})
        except Exception as error:
            # TorchScript puts its own traceback first, and the cause last.
            cause = (
                str(error).strip().splitlines()[-1] if "TorchScript" in str(error) else summarize(error, 1)
            )
            return f"It fails on the case '{case.name}': {cause}"
    comparison = compare({case.name: case.outputs for case in cases}, actual, tolerance)
    return comparison.problems[0].split(" --tolerance")[0] if comparison.status == "failed" else None


def prove(run: Run, signature: Signature, cases: Sequence[Case], tolerance: float) -> None:
    if problem := mismatch(run, signature, cases, tolerance):
        raise ConversionFailed(f"The captured graph is wrong. {problem}")
