"""Runs a compiled model on TVM's runtime library, without its compiler. Stands alone: see runtimes/worker.py."""

from __future__ import annotations

import ctypes
import platform
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

_CPU, _POOLED_ALLOCATOR = 1, 2
_ALIGNMENT = 64


def load(model: Path, job: dict[str, Any]) -> tuple[Callable[[dict[str, Any]], list[Any]], str]:
    library = model / f"{sys.platform}-{platform.machine()}.so"
    if not library.exists():
        raise FileNotFoundError(
            f"the model was not compiled for {library.stem}. Build it again on this machine."
        )
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]  # tvm_ffi would import it, and has no use for it
    import tvm_ffi

    wheel = metadata.distribution("apache-tvm")
    suffix = "dylib" if sys.platform == "darwin" else "so"
    for part in ("runtime", "runtime_extra"):  # the second has sorting
        ctypes.CDLL(str(wheel.locate_file(f"tvm/lib/libtvm_{part}.{suffix}")), ctypes.RTLD_GLOBAL)
    machine = tvm_ffi.load_module(str(library))["vm_load_executable"]()
    machine["vm_initialization"](_CPU, 0, _POOLED_ALLOCATOR)
    stored = tvm_ffi.get_global_func("runtime.LoadParamsFromFile")(str(model / "weights.bin"))
    weights = [stored[str(index)] for index in range(len(stored))]
    main = machine["main"]

    def call(inputs: dict[str, Any]) -> list[Any]:
        results = main(*(tvm_ffi.from_dlpack(_aligned(array)) for array in inputs.values()), *weights)
        return [np.from_dlpack(result) for result in results]

    return call, wheel.version


def _aligned(array: Any) -> Any:
    """Compiled code takes for granted that its inputs are aligned as TVM's own tensors are."""
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
