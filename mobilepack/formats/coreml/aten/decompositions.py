"""What torch rewrites before the rules see a program: all that has no rule of its own."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from mobilepack.capture.export import recurrences_keep_length
from mobilepack.formats.attention import attention
from mobilepack.formats.coreml.aten.layers import whole_factors
from mobilepack.formats.coreml.aten.values import RULES, aten, is_static


def _group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    grouped = x.reshape(x.shape[0], groups, -1)
    x = torch.layer_norm(grouped, grouped.shape[-1:], None, None, eps).reshape(x.shape)
    shape = [-1] + [1] * (x.dim() - 2)
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, own: bool, *rest: Any
) -> Tensor:
    _momentum, eps, _cudnn = rest
    if own:
        return _group_norm(x, x.shape[1], weight, bias, eps)
    return torch.nn.functional.batch_norm(x, mean, variance, weight, bias, eps=eps)


def _variance(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    axes = dim or list(range(x.dim()))
    centred = x - x.mean(axes, keepdim=True)
    count = math.prod(x.shape[axis] for axis in axes)
    return (centred * centred).sum(axes, keepdim) / (count - (1 if correction is None else correction))


def _variance_and_mean(x: Tensor, dim: Any = None, **how: Any) -> tuple[Tensor, Tensor]:
    return _variance(x, dim, **how), x.mean(dim, how.get("keepdim", False))


def _norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
    if math.isinf(ord):
        return (torch.amax if ord > 0 else torch.amin)(x.abs(), dim or (), keepdim)
    if ord == 0:
        return (x != 0).to(x.dtype).sum(dim, keepdim)
    return (x * x).sum(dim, keepdim).sqrt() if ord == 2 else (x.abs() ** ord).sum(dim, keepdim) ** (1 / ord)


def _addmm(bias: Tensor, x: Tensor, y: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.add(bias if beta == 1 else bias * beta, x @ y, alpha=alpha)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    turn = torch.where(x < 0, torch.where(y < 0, -math.pi, math.pi), 0.0)
    return torch.where(x == 0, y.sign() * (math.pi / 2), torch.atan(y / x) + turn)


def _slice_scatter(
    x: Tensor, part: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    if step != 1:
        index = aten.slice(torch.arange(x.shape[dim]), 0, start, end, step)
        return aten.index_put(x, [None] * (dim % x.dim()) + [index], part)  # type: ignore[no-any-return]
    before = [] if start is None else [aten.slice(x, dim, 0, start)]
    return torch.cat(
        [*before, part.to(x.dtype), *([] if end is None else [aten.slice(x, dim, end, None)])], dim
    )


def _select_scatter(x: Tensor, part: Tensor, dim: int, index: int) -> Tensor:
    return _slice_scatter(x, part.unsqueeze(dim), dim, index, None if index == -1 else index + 1)


def _adaptive_mean(x: Tensor, size: Sequence[int]) -> Tensor:
    if all(is_static(new) and new == 1 for new in size):
        return x.mean((-2, -1), keepdim=True)
    if all(is_static(old) and old % new == 0 for old, new in zip(x.shape[-2:], size, strict=True)):
        return torch.nn.functional.avg_pool2d(
            x, [old // new for old, new in zip(x.shape[-2:], size, strict=True)]
        )
    return _window_means(x.shape[-2], size[0]) @ x @ _window_means(x.shape[-1], size[1]).T


def _window_means(old: int, new: int) -> Tensor:
    """A matrix whose row i averages the elements from floor(i * old / new) up to ceil((i + 1) * old / new)."""
    window, element = torch.arange(new)[:, None], torch.arange(old)
    inside = (((element + 1) * new > window * old) & (element * new < (window + 1) * old)).float()
    return inside / inside.sum(1, keepdim=True)


def _adaptive_max(x: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    for axis, new in zip((-2, -1), size, strict=True):
        old = x.shape[axis]
        windows = (aten.slice(x, axis, i * old // new, ((i + 1) * old + new - 1) // new) for i in range(new))
        x = torch.cat([window.amax(axis, keepdim=True) for window in windows], axis)
    return x, aten.empty_like(x, dtype=torch.int64)  # no layer asks for the positions


def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    mean = (x * x).mean(list(range(-len(shape), 0)), keepdim=True)
    x = x * torch.rsqrt(mean + (torch.finfo(x.dtype).eps if eps is None else eps))
    return x if weight is None else x * weight


_OWN: dict[Any, Callable[..., Any]] = {
    aten._adaptive_avg_pool2d.default: _adaptive_mean,
    aten.acosh.default: lambda x: torch.log(x + torch.sqrt(x * x - 1)),
    aten.adaptive_avg_pool1d.default: lambda x, size: _adaptive_mean(x.unsqueeze(-2), [1, *size]).squeeze(-2),
    aten.adaptive_avg_pool2d.default: _adaptive_mean,
    aten.adaptive_max_pool2d.default: _adaptive_max,
    aten.addmm.default: _addmm,
    aten.asinh.default: lambda x: x.sign() * torch.log(x.abs() + torch.sqrt(x * x + 1)),
    aten.atan2.default: _atan2,
    aten.dropout.default: lambda x, p, train: NotImplemented if train and p else x.clone(),
    aten.group_norm.default: _group_norm,
    aten.instance_norm.default: _instance_norm,
    aten.linalg_vector_norm.default: _norm,
    aten.max_pool1d.default: lambda x, kernel, stride=(), padding=(0,), dilation=(1,), ceil_mode=False: (
        torch.max_pool2d(
            x.unsqueeze(-2), [1, *kernel], [1, *(stride or kernel)], [0, *padding], [1, *dilation], ceil_mode
        ).squeeze(-2)
    ),
    aten.rms_norm.default: _rms_norm,
    aten.scaled_dot_product_attention.default: attention,
    aten.select_scatter.default: _select_scatter,
    aten.slice_scatter.default: _slice_scatter,
    aten.var.correction: _variance,
    aten.var_mean.correction: _variance_and_mean,
}

_RECURRENT = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)

# Operators whose rule serves only some calls.
_RULE_SERVES: dict[Any, Callable[..., Any]] = {
    aten.grid_sampler_2d.default: lambda x, grid, sampling, padding, corners: sampling == 0 and padding < 2,
    aten.pixel_shuffle.default: lambda x, factor: x.dim() == 4,
    aten.upsample_bilinear2d.vec: lambda x, size, corners, factors: (
        all(map(is_static, size)) if size else whole_factors(x.shape, size, factors)
    ),
    aten.upsample_nearest2d.vec: lambda x, size, factors: whole_factors(x.shape, size, factors),
}


def _unless_served(operator: Any) -> Callable[..., Any]:
    def decompose(*args: Any) -> Any:
        return NotImplemented if _RULE_SERVES[operator](*args) else decomposition_table[operator](*args)

    return decompose


def decomposed(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    with recurrences_keep_length():
        # Fake tensors would unroll a recurrent layer by their own table, and so fix its length after all.
        key = torch._C.DispatchKey.CompositeImplicitAutograd
        shapes_only = {layer: layer.py_kernels[key] for layer in _RECURRENT}
        with mock.patch.dict(decomposition_table, shapes_only):
            result: torch.export.ExportedProgram = program.run_decompositions(_table())
    return result


def _table() -> dict[Any, Callable[..., Any]]:
    table = torch.export.default_decompositions().materialize()
    for name in ("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "upsample_bilinear2d"):
        packet = getattr(aten, name)
        table.update({overload: decomposition_table[overload] for overload in (packet.default, packet.vec)})
    kept = {operator: how for operator, how in table.items() if operator not in RULES}
    return {**kept, **_OWN, **{operator: _unless_served(operator) for operator in _RULE_SERVES}}
