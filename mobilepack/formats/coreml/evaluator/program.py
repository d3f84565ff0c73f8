"""Runs a saved program operator by operator, and holds each result to the type that the file declares.

A float16 operator is computed in float32 and rounded. This checks a conversion, not Apple's kernels.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import arithmetic, compression, layers, movement
from .saved import DTYPES, Values, main_block, read_model, shape_of

KERNELS: dict[str, Callable[..., Any]] = {
    **arithmetic.KERNELS,
    **compression.KERNELS,
    **layers.KERNELS,
    **movement.KERNELS,
}
_IOS = {6: 15, 7: 16, 8: 17, 9: 18, 10: 26}
_ARRAY_TYPES = {65552: "float16", 65568: "float32", 65600: "float64", 131104: "int32"}
_RGB = 20
_LISTS = {"values", "loop_vars"}  # parameters that take any number of tensors
_TAKE_INDICES = ("gather", "scatter")


@dataclass
class _Step:
    kind: str
    inputs: dict[str, list[str]]
    outputs: list[tuple[str, str, tuple[int | None, ...]]]
    blocks: list[_Block]


@dataclass
class _Block:
    inputs: list[str]
    steps: list[_Step]
    outputs: list[str]


class Program:
    """Call it with arrays by name. `observe` is shown every constant, input and result."""

    def __init__(self, package: Path, observe: Callable[[str, Any], None] = lambda name, value: None) -> None:
        folder, model = read_model(package)
        block = main_block(model)
        self.ios = _IOS[model.specificationVersion]
        self._features = list(model.description.input)
        self._values, self._observe = Values(folder), observe
        self._constants: dict[str, Any] = {}
        self._main = self._prepare(block)
        self._last_use = {name: index for index, step in enumerate(self._main.steps) for name in _uses(step)}
        self._last_use.update(dict.fromkeys(self._main.outputs, -1))
        self._output_types = {
            feature.name: _ARRAY_TYPES[feature.type.multiArrayType.dataType]
            for feature in model.description.output
        }

    def __call__(self, inputs: dict[str, Any]) -> dict[str, Any]:
        scope = dict(self._constants)
        for feature in self._features:
            scope[feature.name] = _feature(feature, inputs[feature.name])
            self._observe(feature.name, scope[feature.name])
        with np.errstate(all="ignore"):
            for index, step in enumerate(self._main.steps):
                self._run(step, scope)
                for name in _uses(step):
                    if self._last_use[name] == index:
                        scope.pop(name, None)
        return {name: scope[name].astype(dtype) for name, dtype in self._output_types.items()}

    def _prepare(self, block: Any) -> _Block:
        steps = []
        for operation in block.operations:
            inputs: dict[str, list[str]] = {}
            for parameter, argument in operation.inputs.items():
                inputs[parameter] = [b.name or self._constant(b.value) for b in argument.arguments]
            for parameter, value in operation.attributes.items():
                if parameter != "name":
                    inputs[parameter] = [self._constant(value)]
            outputs = [
                (
                    output.name,
                    DTYPES.get(output.type.tensorType.dataType, ""),
                    shape_of(output.type.tensorType),
                )
                for output in operation.outputs
            ]
            step = _Step(
                operation.type, inputs, outputs, [self._prepare(inner) for inner in operation.blocks]
            )
            _require_kernel(step)
            if step.kind == "const" or step.kind.startswith("constexpr_"):
                self._run(step, self._constants)
            else:
                steps.append(step)
        return _Block([named.name for named in block.inputs], steps, list(block.outputs))

    def _constant(self, value: Any) -> str:
        name, array = f"#{len(self._constants)}", self._values(value)
        self._constants[name] = array.astype(np.float32) if array.dtype == np.float16 else array
        return name

    def _run(self, step: _Step, scope: dict[str, Any]) -> None:
        arguments = {
            parameter: [scope[name] for name in names] if parameter in _LISTS else _plain(scope[names[0]])
            for parameter, names in step.inputs.items()
        }
        if step.kind == "while_loop":
            results = arguments["loop_vars"]
            while self._call(step.blocks[0], results, scope)[0]:
                results = self._call(step.blocks[1], results, scope)
        elif step.kind == "cond":
            results = self._call(step.blocks[0 if arguments["pred"] else 1], [], scope)
        else:
            if (
                self.ios >= 17
                and step.kind.startswith(_TAKE_INDICES)
                and np.less(arguments["indices"], 0).any()
            ):
                raise IndexError(f"{step.kind} '{step.outputs[0][0]}' has a negative index")
            result = KERNELS[step.kind](**arguments)
            results = result if isinstance(result, list) else [result]
        for index, (name, dtype, shape) in enumerate(step.outputs):
            array = np.asarray(results[index], dtype=dtype)
            if array.ndim != len(shape) or any(shape[i] not in (None, n) for i, n in enumerate(array.shape)):
                raise ValueError(f"{step.kind} '{name}' has shape {array.shape}, and the file says {shape}")
            scope[name] = array.astype(np.float32) if dtype == "float16" else array
            self._observe(name, scope[name])

    def _call(self, block: _Block, arguments: list[Any], scope: dict[str, Any]) -> list[Any]:
        scope.update({name: arguments[index] for index, name in enumerate(block.inputs)})
        for step in block.steps:
            self._run(step, scope)
        return [scope[name] for name in block.outputs]


def _require_kernel(step: _Step) -> None:
    """What the evaluator lacks says nothing about the model, so it is told apart from a failure."""
    if step.kind in ("while_loop", "cond"):
        return
    if step.kind not in KERNELS or not all(dtype for _, dtype, _ in step.outputs):
        raise NotImplementedError(f"the evaluator lacks Core ML's operator '{step.kind}'. Verify on macOS.")
    try:
        inspect.signature(KERNELS[step.kind]).bind(**step.inputs)
    except TypeError as error:
        raise NotImplementedError(f"the evaluator lacks this form of '{step.kind}': {error}") from None


def _uses(step: _Step) -> list[str]:
    inner = [name for block in step.blocks for each in block.steps for name in _uses(each)]
    passed_on = [name for block in step.blocks for name in block.outputs]
    return [*(name for names in step.inputs.values() for name in names), *inner, *passed_on]


def _plain(array: Any) -> Any:
    return str(array).lower() if array.dtype.kind == "U" else array


def _feature(feature: Any, array: Any) -> Any:
    """An input as the program sees it, refused as Core ML would if it does not fit the description."""
    if feature.type.HasField("imageType"):
        image = feature.type.imageType
        if image.colorSpace != _RGB:
            raise NotImplementedError("the evaluator takes only RGB images")
        sides = [(image.height, image.height), (image.width, image.width)]
        if image.HasField("imageSizeRange"):
            sides = [
                (r.lowerBound, r.upperBound)
                for r in (image.imageSizeRange.heightRange, image.imageSizeRange.widthRange)
            ]
        _check(feature.name, array, "uint8", [(1, 1), *sides, (3, 3)])
        return np.ascontiguousarray(array.transpose(0, 3, 1, 2), dtype=np.float32)
    described, array = feature.type.multiArrayType, np.atleast_1d(array)
    ranges = [(r.lowerBound, r.upperBound) for r in described.shapeRange.sizeRanges]
    _check(feature.name, array, _ARRAY_TYPES[described.dataType], ranges or [(n, n) for n in described.shape])
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _check(name: str, array: Any, dtype: str, ranges: list[tuple[int, int]]) -> None:
    fits = array.ndim == len(ranges) and all(
        low <= array.shape[i] <= high for i, (low, high) in enumerate(ranges)
    )
    if array.dtype != dtype or not fits:
        raise ValueError(
            f"input '{name}' is {array.dtype} {array.shape}, and the file takes {dtype} in {ranges}"
        )
