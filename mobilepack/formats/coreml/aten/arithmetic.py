"""Rules for operators that work element by element, on tensors and on sizes, and for reductions."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from mobilepack.formats.coreml.aten.values import (
    RULES,
    Var,
    aten,
    cast,
    is_static,
    kind,
    numeric,
    reshape,
    rule,
    select,
)
from mobilepack.formats.coreml.tools import mb


def _binary(name: str, x: Any, y: Any, to: str | None = None) -> Var:
    to = to or ("fp32" if "fp32" in (kind(x), kind(y)) else "int32")
    return getattr(mb, name)(x=cast(x, to), y=cast(y, to))


def _trunc(x: Var) -> Var:
    return mb.mul(x=mb.sign(x=x), y=mb.floor(x=mb.abs(x=x))) if kind(x) == "fp32" else x


def _round(x: Var) -> Var:
    """Halves go to the even neighbour, which Core ML's own `round` does not promise."""
    up = mb.floor(x=mb.add(x=x, y=0.5))
    even = mb.mul(x=mb.floor(x=mb.mul(x=up, y=0.5)), y=2.0)
    return mb.select(cond=mb.equal(x=mb.sub(x=up, y=x), y=0.5), a=even, b=up)


def _log(x: Var) -> Var:
    return mb.log(x=x, epsilon=0.0)


def _hard_sigmoid(x: Var) -> Var:
    return mb.sigmoid_hard(x=x, alpha=1 / 6, beta=0.5)


def _simple(name: str) -> Callable[[Var], Var]:
    return lambda x: getattr(mb, name)(x=x)


_SAME_NAME = "acos asin atan atanh ceil cos cosh erf exp exp2 floor relu sigmoid sin sinh sqrt tan tanh"
_OF_FLOATS: dict[Any, Callable[[Var], Var]] = {
    **{getattr(aten, name): _simple(name) for name in _SAME_NAME.split()},
    aten.expm1: lambda x: mb.sub(x=mb.exp(x=x), y=1.0),
    aten.hardsigmoid.default: _hard_sigmoid,
    aten.hardswish.default: lambda x: mb.mul(x=x, y=_hard_sigmoid(x)),
    aten.isinf: lambda x: mb.equal(x=mb.abs(x=x), y=math.inf),
    aten.isnan: lambda x: mb.not_equal(x=x, y=x),
    aten.log: _log,
    aten.log10: lambda x: mb.mul(x=_log(x), y=1 / math.log(10)),
    aten.log1p: lambda x: _log(mb.add(x=x, y=1.0)),
    aten.log2: lambda x: mb.mul(x=_log(x), y=1 / math.log(2)),
    aten.reciprocal: lambda x: mb.real_div(x=1.0, y=x),
    aten.round.default: _round,
    aten.rsqrt: lambda x: mb.rsqrt(x=x, epsilon=0.0),
    aten.silu.default: _simple("silu"),
    aten.trunc: _trunc,
    math.ceil: _simple("ceil"),
    math.floor: _simple("floor"),
    math.trunc: _trunc,
    round: _round,
    vars(torch)["_sym_sqrt"]: _simple("sqrt"),
    torch.sym_float: lambda x: x,
    torch.sym_int: _trunc,
}
_OF_TWO = {
    "equal": (aten.eq, operator.eq),
    "greater": (aten.gt, operator.gt),
    "greater_equal": (aten.ge, operator.ge),
    "less": (aten.lt, operator.lt),
    "less_equal": (aten.le, operator.le),
    "not_equal": (aten.ne, operator.ne),
    "maximum": (aten.maximum, torch.sym_max),
    "minimum": (aten.minimum, torch.sym_min),
    "mul": (aten.mul, operator.mul),
    "floor_div": (aten.floor_divide, operator.floordiv),
}
_LOGICAL = {
    "logical_and": (aten.logical_and, aten.bitwise_and, operator.and_),
    "logical_or": (aten.logical_or, aten.bitwise_or, operator.or_),
    "logical_xor": (aten.logical_xor, aten.bitwise_xor),
}


def _of_floats(function: Callable[[Var], Var]) -> Callable[..., Var]:
    return lambda out, x: function(cast(x, "fp32"))


def _of_two(name: str) -> Callable[..., Var]:
    return lambda out, x, y: _binary(name, x, y)


def _logical(name: str) -> Callable[..., Var]:
    def convert(out: Any, *operands: Any) -> Var:
        if kind(out) != "bool":
            raise NotImplementedError("it has no bitwise operators on integers")
        return getattr(mb, name)(
            **{key: cast(value, "bool") for key, value in zip("xy", operands, strict=False)}
        )

    return convert


RULES.update({target: _of_floats(function) for target, function in _OF_FLOATS.items()})
RULES.update({target: _of_two(name) for name, targets in _OF_TWO.items() for target in targets})
RULES.update({target: _logical(name) for name, targets in _LOGICAL.items() for target in targets})
rule(aten.logical_not, aten.bitwise_not, torch.sym_not)(_logical("logical_not"))
rule(aten.abs, operator.abs)(lambda out, x: mb.abs(x=x))
rule(aten.sign)(lambda out, x: mb.sign(x=numeric(x)))
rule(aten.neg, operator.neg)(lambda out, x: _binary("mul", x, -1))
rule(aten.leaky_relu)(lambda out, x, slope: mb.leaky_relu(x=x, alpha=float(slope)))
rule(aten._softmax)(lambda out, x, axis, _: mb.softmax(x=x, axis=axis))
rule(aten.cumsum)(lambda out, x, axis, _: mb.cumsum(x=cast(x, kind(out)), axis=axis % x.rank))


@rule(aten.add, operator.add)
def _add(out: Any, x: Any, y: Any, alpha: Any = 1) -> Var:
    return _binary("add", x, y if alpha == 1 else _binary("mul", y, alpha))


@rule(aten.sub, operator.sub)
def _sub(out: Any, x: Any, y: Any, alpha: Any = 1) -> Var:
    return _binary("sub", x, y if alpha == 1 else _binary("mul", y, alpha))


@rule(aten.div, operator.truediv)
def _div(out: Any, x: Any, y: Any, rounding: str | None = None) -> Var:
    if rounding == "floor":
        return _binary("floor_div", x, y)
    if rounding == "trunc":
        x, y = cast(x, kind(out)), cast(y, kind(out))
        whole = mb.floor_div(x=mb.abs(x=x), y=mb.abs(x=y))
        return mb.mul(x=whole, y=mb.mul(x=mb.sign(x=x), y=mb.sign(x=y)))
    return _binary("real_div", x, y, "fp32")


@rule(aten.remainder, operator.mod)
def _remainder(out: Any, x: Any, y: Any, rounding: str = "floor") -> Var:
    return _binary("sub", x, _binary("mul", _div(out, x, y, rounding), y))


rule(aten.fmod)(lambda out, x, y: _remainder(out, x, y, "trunc"))


@rule(aten.pow, operator.pow)
def _pow(out: Any, x: Any, y: Any) -> Var:
    return _binary("mul", x, x) if y == 2 else _binary("pow", x, y)


@rule(aten.where.self, torch.sym_ite)
def _where(out: Any, test: Var, yes: Any, no: Any) -> Var:
    return select(cast(test, "bool"), cast(yes, kind(out)), cast(no, kind(out)))


@rule(aten.clamp, aten.hardtanh)
def _clamp(out: Any, x: Var, low: Any, high: Any) -> Var:
    if kind(x) == "fp32" and isinstance(low, int | float) and isinstance(high, int | float) and low < high:
        return mb.relu6(x=x) if (low, high) == (0, 6) else mb.clip(x=x, alpha=float(low), beta=float(high))
    x = x if low is None else _binary("maximum", x, low)
    return x if high is None else _binary("minimum", x, high)


@rule(aten.gelu)
def _gelu(out: Any, x: Var, approximate: str) -> Var:
    return mb.gelu(x=x, mode="TANH_APPROXIMATION" if approximate == "tanh" else "EXACT")


@rule(aten.elu)
def _elu(out: Any, x: Var, alpha: float, scale: float, input_scale: float) -> Var:
    if input_scale != 1:  # which applies below zero only
        x = mb.leaky_relu(x=x, alpha=float(input_scale))
    return mb.mul(x=mb.elu(x=x, alpha=float(alpha)), y=float(scale))


@rule(aten.softplus.default)
def _softplus(out: Any, x: Var, beta: float, threshold: float) -> Var:
    scaled = mb.mul(x=x, y=float(beta))
    soft = mb.mul(x=mb.softplus(x=scaled), y=1 / beta)
    return soft if threshold >= 20 else mb.select(cond=mb.greater(x=scaled, y=float(threshold)), a=x, b=soft)


@rule(aten._log_softmax)
def _log_softmax(out: Any, x: Var, axis: int, _: bool) -> Var:
    x = mb.sub(x=x, y=mb.reduce_max(x=x, axes=[axis], keep_dims=True))
    return mb.sub(x=x, y=_log(mb.reduce_sum(x=mb.exp(x=x), axes=[axis], keep_dims=True)))


def _reduce(name: str, x: Var, axes: Any = None, keep: Any = False) -> Var:
    if not x.rank:
        return x
    axes = [axes] if is_static(axes) else list(axes or range(x.rank))
    return getattr(mb, f"reduce_{name}")(x=numeric(x), axes=axes, keep_dims=bool(keep))


def _reduction(name: str) -> Callable[..., Var]:
    def convert(out: Any, x: Var, *how: Any) -> Var:
        return _reduce(
            name, cast(x, kind(out)), *(value for value in how[:2] if not isinstance(value, torch.dtype))
        )

    return convert


rule(aten.sum)(_reduction("sum"))
rule(aten.mean)(_reduction("mean"))
rule(aten.prod)(_reduction("prod"))
rule(aten.amax, aten.max.default, aten.any)(_reduction("max"))
rule(aten.amin, aten.min.default, aten.all.default, aten.all.dim, aten.all.dims)(_reduction("min"))


def _position(name: str, x: Var, axis: int | None, keep: bool) -> Var:
    find = getattr(mb, f"reduce_arg{name}")
    if axis is None:
        return reshape(find(x=reshape(numeric(x), [-1]), axis=0), [1] * x.rank if keep else [])
    return find(x=numeric(x), axis=axis, keep_dims=keep)


rule(aten.argmax)(lambda out, *args: _position("max", *args))
rule(aten.argmin)(lambda out, *args: _position("min", *args))
rule(aten.max.dim)(lambda out, *args: (_reduce("max", *args), _position("max", *args)))
rule(aten.min.dim)(lambda out, *args: (_reduce("min", *args), _position("min", *args)))
