"""A loop order for convolutions and matrix products. TVM has no CPU schedules short of hours of tuning."""

from typing import Any

from tvm import s_tir, tirx

_PRODUCTS = ("conv", "group_conv", "depthwise", "matmul")
_REDUCTION = 2
"""The kind of a block's axis that is summed over."""


def scheduled(module: Any) -> Any:
    for name, function in list(module.functions_items()):
        if isinstance(function, tirx.PrimFunc):
            schedule = s_tir.Schedule(function)
            _reorder(schedule)
            module[name] = schedule.mod["main"]
    return module


def _reorder(schedule: Any) -> None:
    """Sum outside the output's last axes, so that the inner loop walks memory in order and LLVM vectorizes it."""
    if not isinstance(schedule.mod["main"].body, tirx.SBlockRealize):
        return
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        statement, loops = schedule.get(block), schedule.get_loops(block)
        if not statement.name_hint.startswith(_PRODUCTS) or len(loops) != len(statement.iter_vars):
            continue
        summed = [
            loop
            for loop, axis in zip(loops, statement.iter_vars, strict=True)
            if axis.iter_type == _REDUCTION
        ]
        kept = loops[: len(loops) - len(summed)]
        inner = 1 if statement.name_hint.startswith("matmul") else len(kept) - 2
        if summed and inner > 0 and kept:
            schedule.reorder(*summed, *kept[-inner:])
            schedule.decompose_reduction(block, summed[0])
