"""Operators that TVM's importer lacks, or gets wrong on dynamic axes."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from tvm import relax

aten = torch.ops.aten
Converter = Callable[[Any, Any], Any]

# TVM has these whole, in less code than their parts make.
_KEPT_WHOLE = (aten.layer_norm.default, aten.upsample_bilinear2d.vec, aten.upsample_nearest2d.vec)


def decompositions() -> dict[Any, Any]:
    return {op: rule for op, rule in torch.export.default_decompositions().items() if op not in _KEPT_WHOLE}


def _filled(args: Any, *defaults: object) -> list[Any]:
    """`defaults` are those of the arguments after the first."""
    return [*args, *defaults[len(args) - 1 :]]


def _slice(node: Any, importer: Any) -> Any:
    """The importer clamps dynamic bounds, and the shapes that this makes break later passes."""
    source, dim, start, end, step = _filled(node.args, 0, None, None, 1)
    length = source.meta["val"].shape[dim]
    if isinstance(length, int) and not any(isinstance(bound, Node) for bound in (start, end)):
        return importer._slice(node)
    x = importer.env[source]

    def resolved(bound: Any) -> tuple[Any, Any]:
        """As torch knows it, and as TVM does."""
        if isinstance(bound, Node):
            return bound.meta["val"], importer.env[bound]
        if bound is None or bound >= 2**62:
            return length, importer.shape_of(x)[dim]
        return (length + bound, importer.shape_of(x)[dim] + bound) if bound < 0 else (bound, bound)

    (low, first), (high, last) = resolved(start or 0), resolved(end)
    if not statically_known_true(node.meta["val"].shape[dim] == (high - low + step - 1) // step):
        return importer._slice(node)
    return importer.block_builder.emit(
        relax.op.strided_slice(x, [dim], [first], [last], [step], assume_inbound=True)
    )


def _reduction(reduce: Callable[..., Any]) -> Converter:
    def convert(node: Any, importer: Any) -> Any:
        x, axes, keep = _filled(importer.retrieve_args(node), None, False)
        return importer.block_builder.emit(reduce(x, list(axes) if axes else None, keep))

    return convert


def _on_sizes(function: Callable[[Any, Any], Any]) -> Converter:
    return lambda node, importer: function(*importer.retrieve_args(node))


def _any(x: Any, axes: Any, keep: bool) -> Any:
    return relax.op.astype(
        relax.op.max(relax.op.astype(relax.op.astype(x, "bool"), "int8"), axes, keep), "bool"
    )


CONVERTERS: dict[str, Converter] = {
    "amax.default": _reduction(relax.op.max),
    "amin.default": _reduction(relax.op.min),
    "any.default": _reduction(_any),
    "slice.Tensor": _slice,
    **{name: _on_sizes(getattr(operator, name)) for name in ("add", "sub", "floordiv", "mod")},
}
