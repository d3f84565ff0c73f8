"""Python arithmetic on numbers that depend on the data, done on tensors, with an upper bound where one is known."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mobilepack.capture.padded.values import Number, Unsupported, least

_ON_TENSORS: dict[Any, Callable[..., Any]] = {
    torch.sym_min: torch.minimum,
    torch.sym_max: torch.maximum,
    torch.sym_not: torch.logical_not,
    torch.sym_ite: torch.where,
    torch.sym_float: torch.Tensor.float,
    torch.sym_int: torch.Tensor.long,
    math.trunc: torch.Tensor.long,
    math.floor: lambda value: value.floor().long(),
    math.ceil: lambda value: value.ceil().long(),
    round: lambda value: value.round().long(),
    torch._sym_sqrt: torch.sqrt,  # type: ignore[attr-defined]
}


def compute(function: Any, arguments: Sequence[Any]) -> Number:
    if function is torch.sym_sum:
        total, *rest = arguments[0]
        for term in rest:
            total = compute(operator.add, [total, term])
        return total  # type: ignore[no-any-return]
    if function not in _ON_TENSORS and getattr(operator, function.__name__, None) is not function:
        raise Unsupported("it has no form on tensors")

    def value() -> Any:
        given = [one.value if isinstance(one, Number) else torch.full((), one) for one in arguments]
        return _ON_TENSORS.get(function, function)(*given)

    return Number(value, _bound(function, arguments))


def _bound(function: Any, arguments: Sequence[Any]) -> Any:
    bounds = [one.bound if isinstance(one, Number) else one for one in arguments]
    known = [bound for bound in bounds if isinstance(bound, int | torch.SymInt)]
    if function is torch.sym_min and known:
        return least(known[0], known[-1])
    if len(known) != 2:
        return None
    by_constant = isinstance(arguments[1], int) and arguments[1] > 0
    scaled = function is operator.mul and any(isinstance(one, int) and one > 0 for one in arguments)
    if function in (operator.add, torch.sym_max) or scaled:
        return function(*known)
    return function(*known) if by_constant and function in (operator.sub, operator.floordiv) else None
