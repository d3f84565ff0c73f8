"""Runs a .ptl in the lite interpreter of whichever torch this Python holds. See runtimes/worker.py."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.jit.mobile import _load_for_lite_interpreter


def use_phone_kernels() -> None:
    if "qnnpack" in torch.backends.quantized.supported_engines:
        torch.backends.quantized.engine = "qnnpack"
    torch._C._set_mkldnn_enabled(False)


def load(model: Path, job: dict[str, Any]) -> tuple[Callable[[dict[str, Any]], list[Any]], str]:
    use_phone_kernels()
    torch.set_num_threads(job.get("threads", 1))
    module = _load_for_lite_interpreter(str(model))

    def call(inputs: dict[str, Any]) -> list[Any]:
        with torch.no_grad():
            outputs = module(*(torch.from_numpy(array.copy()) for array in inputs.values()))
        tensors = outputs if isinstance(outputs, tuple) else (outputs,)
        if not all(tensor.is_contiguous() for tensor in tensors):
            raise ValueError("an output is not stored row-major, so an app would misread it")
        return [tensor.detach().numpy() for tensor in tensors]

    return call, torch.__version__.partition("+")[0]
