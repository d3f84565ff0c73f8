"""A program as the converter's MLIR: through litert-torch, but for the nodes that it cannot lower."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any
from unittest import mock

import torch
from litert_torch import backend, fx_infra
from litert_torch._convert import core
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map

from mobilepack.core.errors import ConversionFailed
from mobilepack.formats.litert.builder import described
from mobilepack.formats.litert.dynamic import RULES

aten = torch.ops.aten
_KEPT_WHOLE = (
    aten.linear.default,
    aten.layer_norm.default,
    aten.max_pool2d.default,
    aten.hardswish.default,
    aten.upsample_bilinear2d.vec,
    aten.upsample_nearest2d.vec,
)
_SPELLED_OUT = (aten.var, aten.native_group_norm)
_RUNTIME_CHECKS = ("_assert", "sym_constrain_range")


def lower(program: ExportedProgram, dynamic: bool) -> Any:
    """The program is changed."""
    if not dynamic:
        program = fx_infra.safe_run_decompositions(
            program, fx_infra.decomp.pre_convert_decomp(), can_skip=False
        )
        # Indexing makes a GATHER_ND, which for booleans is newer than TensorFlow Lite 2.14.
        return _lower(core._run_convert_passes(program), _indexes_booleans)
    table = {op: rule for op, rule in torch.export.default_decompositions().items() if op not in _KEPT_WHOLE}
    table[aten._native_batch_norm_legit_no_training.default] = _batch_norm
    table[aten.split_with_sizes.default] = _split
    program = program.run_decompositions(table | torch._decomp.get_decompositions(_SPELLED_OUT))
    for node in list(program.graph.nodes):
        if _name(node).startswith(_RUNTIME_CHECKS):
            program.graph.erase_node(node)
    program.graph.eliminate_dead_code()
    # litert-torch's own preparation would take apart what is kept whole above, and fails on dynamic ranges.
    with (
        mock.patch.object(fx_infra, "safe_run_decompositions", lambda program, *_, **__: program),
        mock.patch.object(backend.export, "_convert_i64_to_i32", lambda _: None),
    ):
        return _lower(program, lambda node: _name(node) in RULES or _is_dynamic(node))


def _batch_norm(
    x: Any, gain: Any, shift: Any, mean: Any, variance: Any, _momentum: float, epsilon: float
) -> Any:
    factor = torch.rsqrt(variance + epsilon) * (1 if gain is None else gain)
    offset = (0 if shift is None else shift) - mean * factor
    channels = [-1, *[1] * (x.dim() - 2)]
    return x * factor.reshape(channels) + offset.reshape(channels), x.new_zeros(0), x.new_zeros(0)


def _split(x: Any, sizes: list[int], dim: int = 0) -> list[Any]:
    return [aten.slice.Tensor(x, dim, start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


def _lower(program: ExportedProgram, is_ours: Callable[[Node], bool]) -> Any:
    def take_over(program: ExportedProgram) -> None:
        for node in program.graph.nodes:
            if node.op == "call_function" and is_ours(node):
                node.target = _lowering(node)

    constants = backend.inline_consts.InlineConstsContext(enable_resource_constants=False)
    return backend.export.exported_program_to_mlir(
        program, lowering_context_plugins=[constants], _pre_lower_pass=take_over
    )


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def _is_dynamic(node: Node) -> bool:
    values = tree_leaves([other.meta.get("val") for other in (node, *node.all_input_nodes)])
    sizes = [size for value in values for size in getattr(value, "shape", [value])]
    return any(isinstance(size, torch.SymInt) for size in sizes)


def _indexes_booleans(node: Any) -> bool:
    return bool(
        node.target == aten.index.Tensor and node.meta["val"].dtype == torch.bool and None not in node.args[1]
    )


def _lowering(node: Node) -> Callable[..., Any]:
    """A stand-in for the node's operator, for which litert-torch finds our rule."""
    name = _name(node)

    def stand_in() -> None:
        raise NotImplementedError

    def lowering(_context: Any, *args: Any, **kwargs: Any) -> Any:
        def describe(source: Any, value: Any) -> Any:
            return described(value, source.meta["val"]) if isinstance(source, Node) else value

        args, kwargs = tree_map(describe, _plain((node.args, node.kwargs)), _plain((args, kwargs)))
        try:
            if name not in RULES:
                raise ConversionFailed("has no LiteRT form for that")
            return RULES[name](described(None, node.meta["val"]), *args, **kwargs).value
        except ConversionFailed as error:
            raise ConversionFailed(
                f"LiteRT cannot run {name} on a dynamic axis: it {error}. Give --input fixed sizes."
            ) from None

    backend.lowerings.registry.lower(stand_in)(lowering)
    return stand_in


def _plain(value: Any) -> Any:
    """With fx's immutable containers as ordinary ones, so that two trees compare equal."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
