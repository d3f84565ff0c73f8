"""Reads an .mlpackage through coremltools' protobuf classes alone: the whole package takes seconds to import."""

from __future__ import annotations

import importlib
import importlib.util
import json
import math
import struct
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np

# MIL's DataType numbers. Types of under a byte are read into whole bytes.
DTYPES = {1: "bool", 2: "str", 10: "float16", 11: "float32", 21: "int8", 22: "int16", 23: "int32"}
DTYPES |= {31: "uint8", 32: "uint16", 33: "uint32", 25: "int8", **dict.fromkeys(range(35, 40), "uint8")}
_BITS = {25: 4, 35: 4, 36: 2, 37: 1, 38: 6, 39: 3}
_BLOB_SENTINEL = 0xDEADBEEF
_PROTOS = "coremltools_protos"


def read_model(package: Path) -> tuple[Path, Any]:
    """The folder that the model's weight files are relative to, and its Model message."""
    if _PROTOS not in sys.modules:
        found = importlib.util.find_spec("coremltools")
        assert found and found.origin
        sys.modules[_PROTOS] = types.ModuleType(_PROTOS)
        sys.modules[_PROTOS].__path__ = [str(Path(found.origin).with_name("proto"))]
    manifest = json.loads((package / "Manifest.json").read_bytes())
    path = package / "Data" / manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
    return path.parent, importlib.import_module(f"{_PROTOS}.Model_pb2").Model.FromString(path.read_bytes())


def main_block(model: Any) -> Any:
    if "main" not in model.mlProgram.functions:
        raise NotImplementedError("this Core ML model is not an ML Program")
    function = model.mlProgram.functions["main"]
    return function.block_specializations[function.opset]


def shape_of(tensor_type: Any) -> tuple[int | None, ...]:
    return tuple(axis.constant.size if axis.HasField("constant") else None for axis in tensor_type.dimensions)


class Values:
    """Decodes constants, from the message itself or from the weight file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, Any] = {}

    def __call__(self, value: Any) -> Any:
        code = value.type.tensorType.dataType
        if code not in DTYPES:
            raise NotImplementedError(f"the evaluator has no constants of MIL type {code}")
        shape = tuple(axis.constant.size for axis in value.type.tensorType.dimensions)
        if value.HasField("blobFileValue"):
            return _decode(self._blob(value.blobFileValue), code, shape)
        tensor = value.immediateValue.tensor
        field = tensor.WhichOneof("value")
        if field == "bytes":
            return _decode(np.frombuffer(tensor.bytes.values, np.uint8), code, shape)
        return np.array(list(getattr(tensor, field).values) if field else [], DTYPES[code]).reshape(shape)

    def _blob(self, place: Any) -> Any:
        name = place.fileName.removeprefix("@model_path/")
        if name not in self._files:
            self._files[name] = np.asarray(np.memmap(self._folder / name, np.uint8, "r"))
        file = self._files[name]
        sentinel, _, size, start = struct.unpack_from("<IIQQ", file, place.offset)
        if sentinel != _BLOB_SENTINEL or start + size > len(file):
            raise ValueError(f"{name} is damaged")
        return file[start : start + size]


def unpack(data: Any, bits: int, count: int) -> Any:
    """Unsigned integers of `bits` bits each, packed from the least significant bit on."""
    spread = np.unpackbits(data, bitorder="little")[: count * bits].reshape(count, bits)
    return np.packbits(spread, axis=1, bitorder="little")[:, 0]


def _decode(data: Any, code: int, shape: tuple[int, ...]) -> Any:
    if code not in _BITS:
        return data.view(DTYPES[code]).reshape(shape)
    spare = 8 - _BITS[code]
    return ((unpack(data, _BITS[code], math.prod(shape)) << spare).view(DTYPES[code]) >> spare).reshape(shape)
