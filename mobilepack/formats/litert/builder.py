"""Writing LiteRT operators straight into the converter's MLIR, for tensors whose sizes may be dynamic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from litert_converter.mlir import ir
from litert_converter.mlir.dialects import stablehlo
from litert_torch.backend.lowerings import utils

Shape = Sequence[int | None]


@dataclass(frozen=True)
class Tensor:
    value: Any
    shape: Shape
    """None stands for a dynamic size."""
    dtype: torch.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)


Size = int | Tensor
"""A dynamic size is an int32 scalar."""


def described(value: Any, example: Any) -> Tensor:
    """`example` is the node's fake tensor, or its symbolic size."""
    if not isinstance(example, torch.Tensor):
        return Tensor(value, (), torch.int32)
    return Tensor(value, [size if isinstance(size, int) else None for size in example.shape], example.dtype)


def tensor_type(shape: Shape, dtype: torch.dtype) -> Any:
    sizes = [ir.ShapedType.get_dynamic_size() if size is None else size for size in shape]
    return ir.RankedTensorType.get(sizes, utils.torch_dtype_to_ir_element_type(dtype))


def op(
    name: str, operands: Sequence[Tensor], shape: Shape, dtype: torch.dtype | None = None, /, **settings: Any
) -> Tensor:
    """One operator. Its result has the first operand's type unless `dtype` is given."""
    dtype = dtype or operands[0].dtype
    attributes = ir.DictAttr.get({key: _attribute(value) for key, value in settings.items()})
    # The converter turns a custom call that is named for a LiteRT operator into that operator.
    value = stablehlo.custom_call(
        result=[tensor_type(shape, dtype)],
        inputs=[operand.value for operand in operands],
        call_target_name=ir.StringAttr.get(f"tfl.{name}"),
        has_side_effect=ir.BoolAttr.get(False),
        backend_config=ir.StringAttr.get(str(attributes)),
    )
    return Tensor(value, shape, dtype)


def _attribute(value: bool | int | float | str) -> Any:
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(32), value)
    return ir.FloatAttr.get(ir.F32Type.get(), value) if isinstance(value, float) else ir.StringAttr.get(value)


def typed(value: Any, dtype: torch.dtype) -> Tensor:
    """A tensor cast to `dtype`, or numbers as a constant of it."""
    if isinstance(value, Tensor):
        return value if value.dtype == dtype else op("cast", [value], value.shape, dtype)
    array = torch.tensor(value, dtype=dtype).numpy()
    return Tensor(utils.numpy_array_constant(array), array.shape, dtype)


def vector(sizes: Sequence[Size]) -> Tensor:
    if all(isinstance(size, int) for size in sizes):
        return typed(list(sizes), torch.int32)
    return op(
        "pack", [typed(size, torch.int32) for size in sizes], [len(sizes)], values_count=len(sizes), axis=0
    )


def size(x: Tensor, axis: int) -> Size:
    if (fixed := x.shape[axis]) is not None:
        return fixed
    shape = op("shape", [x], [x.rank], torch.int32)
    return op("gather", [shape, typed(axis % x.rank, torch.int32)], (), axis=0, batch_dims=0)


def sizes(x: Tensor) -> list[Size]:
    return [size(x, axis) for axis in range(x.rank)]


def reshape(x: Tensor, to: Sequence[Size], shape: Shape | None = None) -> Tensor:
    shape = shape or [size if isinstance(size, int) and size >= 0 else None for size in to]
    if list(shape).count(None) == 1:  # a constant shape, which XNNPACK can take
        to = [-1 if size is None else size for size in shape]
    return op("reshape", [x, vector(to)], shape)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    order = [axis % x.rank for axis in order]
    return op("transpose", [x, vector(order)], [x.shape[axis] for axis in order])


def broadcast(*tensors: Tensor) -> Shape:
    rank = max(tensor.rank for tensor in tensors)
    columns = zip(*([*[1] * (rank - tensor.rank), *tensor.shape] for tensor in tensors), strict=True)
    return [next((size for size in column if size != 1), 1) for column in columns]


def binary(name: str, x: Any, y: Any, dtype: torch.dtype, result: torch.dtype | None = None) -> Tensor:
    operands = typed(x, dtype), typed(y, dtype)
    fused = {"fused_activation_function": "NONE"} if name in ("add", "sub", "mul", "div") else {}
    return op(name, operands, broadcast(*operands), result, **fused)


def reduce(name: str, x: Tensor, axes: Sequence[int] | int | None, keep: bool) -> Tensor:
    given = [axes] if isinstance(axes, int) else axes or range(x.rank)
    over = sorted({axis % x.rank for axis in given})
    shape = [1 if axis in over else size for axis, size in enumerate(x.shape) if keep or axis not in over]
    return op(name, [x, vector(over)], shape, keep_dims=keep)
