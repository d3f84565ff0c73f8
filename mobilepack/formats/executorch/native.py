"""ExecuTorch's C++ runtime, called in the libraries of its Linux wheel.

The wheel's own Python binding needs torch: seconds to start, and under emulation half a minute and a large
download. The libraries need nothing. The symbols and layouts here are those of releases 1.5 and 1.6.
"""

from __future__ import annotations

import ctypes as c
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_DTYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
}
_CODES = {name: code for code, name in _DTYPES.items()}
_TENSOR_TAG = 1
_MODULE_BYTES = 4096  # ample room for a Module, whose members are never read here

_MODULE = "_ZN10executorch9extension6module6Module"
_STRING = "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_CONSTRUCT = (
    f"{_MODULE}C1E{_STRING}NS2_8LoadModeESt10unique_ptrINS_7runtime11EventTracerESt14default_deleteISE_EE"
    "SC_INSD_15MemoryAllocatorESF_ISI_EESK_b"
)
_CONSTRUCT_TENSOR = (
    "_ZN10executorch7runtime7etensor10TensorImplC1ENS1_10ScalarTypeElPiPvPhS4_NS0_19TensorShapeDynamismE"
    "NS1_10DeviceTypeEa"
)


class _String(c.Structure):
    _fields_ = (("data", c.c_char_p), ("size", c.c_size_t), ("capacity", c.c_size_t * 2))


class _Tensor(c.Structure):
    _fields_ = (
        ("sizes", c.POINTER(c.c_int32)),
        ("dim_order", c.POINTER(c.c_uint8)),
        ("strides", c.POINTER(c.c_int32)),
        ("data", c.c_void_p),
        ("dim", c.c_ssize_t),
        ("numel", c.c_ssize_t),
        ("numel_bound", c.c_size_t),
        ("type", c.c_int8),
        ("rest", c.c_char * 63),
    )


class _Value(c.Structure):
    _fields_ = (("tensor", c.POINTER(_Tensor)), ("tag", c.c_uint32))


class _MethodResult(c.Structure):
    # Result<Method*> has a destructor, so it is returned in memory. The padding makes ctypes do the same.
    _fields_ = (("value", c.c_size_t), ("ok", c.c_bool), ("padding", c.c_char * 23))


def _function(library: c.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    return c.CFUNCTYPE(result, *arguments)((name, library))


def _check(status: int, step: str) -> None:
    if status:
        raise RuntimeError(f"ExecuTorch could not {step}: error 0x{status & 0xFFFFFFFF:x}")


def _describe(array: Any, construct: Any) -> tuple[_Value, Any]:
    """A runtime value over the array's memory, and what must stay alive for as long as it is used."""
    rank = array.ndim
    sizes, order = (c.c_int32 * rank)(*array.shape), (c.c_uint8 * rank)(*range(rank))
    strides = (c.c_int32 * rank)(*(int(np.prod(array.shape[axis + 1 :])) for axis in range(rank)))
    tensor = _Tensor()
    construct(
        c.byref(tensor), _CODES[array.dtype.name], rank, sizes, array.ctypes.data, order, strides, 0, 0, 0
    )
    return _Value(c.pointer(tensor), _TENSOR_TAG), (array, sizes, order, strides, tensor)


def _read(value: _Value) -> Any:
    """The raw buffer as row-major data, which is how the Android and iOS bindings read it."""
    if value.tag != _TENSOR_TAG:
        raise RuntimeError("an output of the program is not a tensor")
    tensor = value.tensor.contents
    array = np.empty(tensor.sizes[: tensor.dim], _DTYPES[tensor.type])
    c.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return array


def open_method(libraries: Path, model: Path, threads: int) -> Callable[[list[Any]], list[Any]]:
    """The program's `forward`. Loading the kernel and backend libraries is what registers them."""
    core, pool, *_ = (
        c.CDLL(str(libraries / f"libexecutorch{part}.so"), c.RTLD_GLOBAL)
        for part in ("", "_threadpool", "_kernels_optimized", "_kernels_quantized", "_backend_xnnpack")
    )
    pointer, size, status, byte = c.c_void_p, c.c_size_t, c.c_uint32, c.c_int8
    pools = "_ZN10executorch9extension10threadpool"
    resize = _function(
        pool, f"{pools}10ThreadPool24_unsafe_reset_threadpoolEj", c.c_bool, pointer, c.c_uint32
    )
    resize(_function(pool, f"{pools}14get_threadpoolEv", pointer)(), threads)

    def string(text: bytes) -> Any:
        return c.byref(_String(text, len(text)))

    module = (c.c_uint64 * (_MODULE_BYTES // 8))()
    construct = _function(
        core, _CONSTRUCT, None, pointer, pointer, c.c_int, pointer, pointer, pointer, c.c_bool
    )
    construct(module, string(os.fsencode(model)), 0, *(c.byref(pointer()) for _ in range(3)), False)
    found = _function(core, f"{_MODULE}6methodE{_STRING}", _MethodResult, pointer, pointer)(
        module, string(b"forward")
    )
    _check(0 if found.ok else found.value, "load the program")

    method, constant = "_ZN10executorch7runtime6Method", "_ZNK10executorch7runtime6Method"
    set_input = _function(core, f"{method}9set_inputERKNS0_6EValueEm", status, pointer, pointer, size)
    execute = _function(core, f"{method}7executeEv", status, pointer)
    output = _function(core, f"{constant}10get_outputEm", c.POINTER(_Value), pointer, size)
    outputs = _function(core, f"{constant}12outputs_sizeEv", size, pointer)(found.value)
    tensor = _function(
        core, _CONSTRUCT_TENSOR, None, pointer, byte, size, *[pointer] * 4, c.c_uint8, byte, byte
    )

    def forward(arrays: list[Any], _owner: Any = module) -> list[Any]:
        values = [_describe(array, tensor) for array in arrays]
        for index, (value, _) in enumerate(values):
            _check(set_input(found.value, c.byref(value), index), f"take input {index}")
        _check(execute(found.value), "run the program")
        return [_read(output(found.value, index).contents) for index in range(outputs)]

    return forward
