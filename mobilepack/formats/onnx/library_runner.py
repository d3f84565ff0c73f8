"""Runs a model on an ONNX Runtime library of the user's own, through its C API. See runtimes/worker.py.

It needs only NumPy and ctypes, so it works alike on the host and in the emulated Arm Python.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

# The table only ever grows, and its first version has all that is needed. These are positions in `OrtApi`.
_API_VERSION = 1
_SLOTS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSession": 7,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetIntraOpNumThreads": 24,
    "SessionGetInputCount": 30,
    "SessionGetOutputCount": 31,
    "SessionGetInputName": 36,
    "SessionGetOutputName": 37,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "GetTensorElementType": 60,
    "GetDimensionsCount": 61,
    "GetDimensions": 62,
    "GetTensorTypeAndShape": 65,
    "CreateCpuMemoryInfo": 69,
    "GetAllocatorWithDefaultOptions": 78,
    "ReleaseValue": 96,
    "ReleaseTensorTypeAndShapeInfo": 99,
}
_DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16", 11: "float64",
}  # fmt: skip
_TYPE_CODES = {name: code for code, name in _DTYPES.items()}
_LOG_ERRORS_ONLY = 3


class _Api:
    def __init__(self, library: str) -> None:
        entry = ctypes.CDLL(library).OrtGetApiBase
        entry.restype = ctypes.POINTER(c_void_p)
        base = entry()
        self._table = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32)(base[0])(_API_VERSION)
        self.version: str = ctypes.CFUNCTYPE(c_char_p)(base[1])().decode()

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function that returns a status, which is null on success."""
        if status := self._invoke(name, c_void_p, *arguments):
            raise RuntimeError(self._invoke("GetErrorMessage", c_char_p, c_void_p(status)).decode())

    def get(self, kind: Any, name: str, *arguments: Any) -> Any:
        """Call a function whose last parameter receives a value of this ctypes kind."""
        value = kind()
        self.call(name, *arguments, byref(value))
        return value

    def release(self, name: str, handle: c_void_p) -> None:
        self._invoke(f"Release{name}", None, handle)

    def _invoke(self, name: str, returns: Any, *arguments: Any) -> Any:
        return ctypes.CFUNCTYPE(returns)(self._table[_SLOTS[name]])(*arguments)


def load(model: Path, job: dict[str, Any]) -> tuple[Callable[[dict[str, Any]], list[Any]], str]:
    api = _Api(job["library"])
    environment = api.get(c_void_p, "CreateEnv", _LOG_ERRORS_ONLY, b"mobilepack")
    options = api.get(c_void_p, "CreateSessionOptions")
    api.call("SetIntraOpNumThreads", options, job["threads"])
    session = api.get(c_void_p, "CreateSession", environment, os.fsencode(model), options)
    memory = api.get(c_void_p, "CreateCpuMemoryInfo", 0, 0)
    input_names, output_names = _names(api, session, "Input"), _names(api, session, "Output")

    def call(inputs: dict[str, Any]) -> list[Any]:
        feeds = (c_void_p * len(input_names))(
            *(_wrap(api, memory, inputs[name.decode()]) for name in input_names)
        )
        results = (c_void_p * len(output_names))()
        try:
            counts = c_size_t(len(feeds)), c_size_t(len(results))
            api.call("Run", session, None, input_names, feeds, counts[0], output_names, counts[1], results)
            return [_copy(api, c_void_p(result)) for result in results]
        finally:
            for value in (*feeds, *results):
                api.release("Value", c_void_p(value))

    return call, api.version


def _names(api: _Api, session: c_void_p, side: str) -> Any:
    allocator = api.get(c_void_p, "GetAllocatorWithDefaultOptions")
    count = api.get(c_size_t, f"SessionGet{side}Count", session).value
    names = (
        api.get(c_char_p, f"SessionGet{side}Name", session, c_size_t(i), allocator) for i in range(count)
    )
    return (c_char_p * count)(*names)


def _wrap(api: _Api, memory: c_void_p, array: Any) -> Any:
    data = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
    shape = (c_int64 * array.ndim)(*array.shape), c_size_t(array.ndim)
    return api.get(
        c_void_p, "CreateTensorWithDataAsOrtValue", memory, *data, *shape, _TYPE_CODES[array.dtype.name]
    )


def _copy(api: _Api, value: c_void_p) -> Any:
    info = api.get(c_void_p, "GetTensorTypeAndShape", value)
    rank = api.get(c_size_t, "GetDimensionsCount", info)
    shape = (c_int64 * rank.value)()
    api.call("GetDimensions", info, shape, rank)
    array = np.empty(tuple(shape), _DTYPES[api.get(c_int, "GetTensorElementType", info).value])
    api.release("TensorTypeAndShapeInfo", info)
    if array.size:
        ctypes.memmove(array.ctypes.data, api.get(c_void_p, "GetTensorMutableData", value), array.nbytes)
    return array
