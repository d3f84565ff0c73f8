"""The table of rules, and what they share. A MIL program computes in float32, int32 and bool."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from mobilepack.formats.coreml.tools import mb, mil, types

aten = torch.ops.aten
Var = Any
"""A MIL variable. Where a rule takes a number, it is a Python number or a variable with no axes."""
Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}
"""By operator or overload. A rule takes the fake result, then the schema's arguments by position."""

INT_MAX = 2**31 - 1
_NUMPY = {"fp32": np.float32, "int32": np.int32, "bool": np.bool_}


def rule(*operators: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def kind(value: Any) -> str:
    """The MIL type that holds a variable, a tensor or a number."""
    if isinstance(value, mil.Var):
        return str(types.builtin_to_string(value.dtype))
    if isinstance(value, torch.Tensor):
        if value.is_complex():
            raise NotImplementedError("Core ML has no complex numbers")
        return "fp32" if value.is_floating_point() else "bool" if value.dtype == torch.bool else "int32"
    if isinstance(value, bool | torch.SymBool):
        return "bool"
    return "fp32" if isinstance(value, float | torch.SymFloat) else "int32"


def cast(value: Any, to: str) -> Var:
    if isinstance(value, mil.Var):
        return value if kind(value) == to else mb.cast(x=value, dtype=to)
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.is_floating_point() else value).detach().numpy()
    array = np.asarray(value)
    if to == "int32":  # such large constants stand for "no limit"
        array = np.clip(array.astype(np.float64), -INT_MAX - 1, INT_MAX)
    return mb.const(val=np.asarray(array, _NUMPY[to], order="C")[()])


def numeric(x: Var) -> Var:
    """Most operators take no bool. A rule's result is cast to the right type afterwards."""
    return cast(x, "int32") if kind(x) == "bool" else x


def is_static(size: Any) -> bool:
    return isinstance(size, int | np.integer)


def size(x: Var, axis: int) -> int | Var:
    axis %= x.rank
    if is_static(x.shape[axis]):
        return int(x.shape[axis])
    return mb.slice_by_index(x=mb.shape(x=x), begin=[axis], end=[0], squeeze_mask=[True])


def sizes(x: Var) -> list[int | Var]:
    return [size(x, axis) for axis in range(x.rank)]


def vector(numbers: Sequence[int | Var]) -> Any:
    if all(map(is_static, numbers)):
        return np.array(numbers, np.int32)
    return mb.concat(values=[cast(number, "int32") for number in numbers], axis=0)


def product(numbers: Sequence[int | Var]) -> int | Var:
    result: Any = 1
    for number in numbers:
        result = result * number if is_static(result) and is_static(number) else mb.mul(x=result, y=number)
    return result


def reshape(x: Var, shape: Sequence[int | Var]) -> Var:
    if not shape:
        return mb.squeeze(x=x) if x.rank else x
    varying = [number for number in shape if not is_static(number) or number == -1]
    if len(varying) == 1:  # a constant shape lets Core ML plan ahead
        shape = [number if is_static(number) else -1 for number in shape]
    return mb.reshape(x=x if x.rank else mb.expand_dims(x=x, axes=[0]), shape=vector(shape))


def transpose(x: Var, order: Sequence[int]) -> Var:
    order = [axis % x.rank for axis in order]
    return x if order == sorted(order) else mb.transpose(x=x, perm=order)


def broadcast(x: Var, shape: Sequence[int | Var]) -> Var:
    if x.rank < len(shape):
        x = mb.expand_dims(x=x, axes=list(range(len(shape) - x.rank)))
    repeats = [
        new if is_static(old) and old == 1 and not (is_static(new) and new == -1) else 1
        for old, new in zip(x.shape, shape, strict=True)
    ]
    return x if all(is_static(n) and n == 1 for n in repeats) else mb.tile(x=x, reps=vector(repeats))


def fill(shape: Sequence[int | Var], value: Any, to: str) -> Var:
    if isinstance(value, mil.Var) or not shape:
        return broadcast(cast(value, to), shape)
    return mb.fill(shape=vector(shape), value=cast(value, to))


def select(test: Var, yes: Var, no: Var) -> Var:
    """MIL takes the result's shape from the two choices alone, so one of them must cover the test's."""

    def is_one(x: Var, axis: int) -> bool:
        return bool(x.rank < -axis or x.shape[axis] == 1)

    rank = max(test.rank, yes.rank)
    shape = [
        size(test, axis) if is_one(yes, axis) and is_one(no, axis) and not is_one(test, axis) else -1
        for axis in range(-rank, 0)
    ]
    covered = test.rank <= max(yes.rank, no.rank) and all(is_static(n) and n == -1 for n in shape)
    return mb.select(cond=test, a=yes if covered else broadcast(yes, shape), b=no)
