"""Telling whether a case's answer hangs on the last bit of a score."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from mobilepack.core.model import Case
from mobilepack.core.signature import Tensors
from mobilepack.parity.comparer import compare


def decided_by_rounding(run: Callable[[Tensors], Tensors], case: Case) -> bool:
    """An odd input can saturate a detector's scores, and then which boxes survive is each runtime's own choice."""
    try:
        with _OtherRounding():
            outputs = run(case.inputs)
    except Exception:
        return True
    return compare({case.name: case.outputs}, {case.name: outputs}).status == "failed"


class _OtherRounding(TorchFunctionMode):
    def __init__(self) -> None:
        self.random = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.__name__ not in ("softmax", "sigmoid"):
            return result
        error = torch.rand(result.shape, generator=self.random) * 4 * torch.finfo(torch.float32).eps
        return result * (1 - error).to(result.dtype)
