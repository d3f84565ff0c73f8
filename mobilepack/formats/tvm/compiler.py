"""Relax and LLVM. Import this only in a process of its own."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import tvm
from torch.export import ExportedProgram
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program

from mobilepack.core import progress
from mobilepack.formats.programs import constants_folded
from mobilepack.formats.tvm.link import link
from mobilepack.formats.tvm.operators import CONVERTERS, decompositions
from mobilepack.formats.tvm.schedule import scheduled

_INLINE_ELEMENTS = 16
"""Larger constants go to the weights file, which the libraries share."""
_TARGETS: dict[str, dict[str, Any]] = {
    # Baseline processors, so that a library runs on every board and is the same wherever it was built.
    # Android keeps register x18 for itself; leaving it alone lets one object serve Linux too.
    "aarch64": {"mtriple": "aarch64-linux-gnu", "mattr": ["+neon", "+reserve-x18"]},
    "x86_64": {"mtriple": "x86_64-linux-gnu", "mcpu": "x86-64-v2"},
}


def compile_program(program: ExportedProgram, systems: Sequence[str], folder: Path, scratch: Path) -> None:
    progress.report("Lowering to TVM")
    program = constants_folded(program.run_decompositions(decompositions()))
    with torch.no_grad():
        module = from_exported_program(program, custom_convert_map=CONVERTERS, run_ep_decomposition=False)
    passes = relax.transform
    with tvm.target.Target("llvm"):
        module = relax.backend.DispatchSortScan()(passes.DecomposeOpsForInference()(module))
        module, weights = _without_weights(passes.LegalizeOps()(module))
        # Fusing fails on some sizes that are computed from a dynamic one. The model is as right without it.
        with contextlib.suppress(tvm.error.InternalError):
            module = passes.FuseTIR()(passes.FuseOps()(passes.AnnotateTIROpPattern()(module)))
    module = scheduled(passes.DeadCodeElimination()(module))

    folder.mkdir()
    tvm.runtime.save_param_dict_to_file(weights, str(folder / "weights.bin"))
    compiled: dict[str, Any] = {}
    for system in systems:
        kernel, machine = system.split("-")
        if kernel == "darwin":
            tvm.compile(module, "llvm").export_library(str(folder / f"{system}.so"))
            continue
        if machine not in compiled:
            progress.report(f"Compiling for {machine}")
            executable = tvm.compile(module, tvm.target.Target({"kind": "llvm", **_TARGETS[machine]}))
            (objects := scratch / f"objects-{machine}").mkdir(exist_ok=True)
            compiled[machine] = executable.export_library(
                str(objects / "unused.so"), fcompile=lambda _, files: files, workspace_dir=str(objects)
            )
        link([Path(file) for file in compiled[machine]], system, folder / f"{system}.so")


def _without_weights(module: Any) -> tuple[Any, dict[str, Any]]:
    """The module with its large constants as further arguments of `main`, and their values by position."""
    lifted: dict[Any, Any] = {}

    @relax.expr_functor.mutator
    class Lifter(relax.PyExprMutator):  # type: ignore[misc]
        def visit_constant_(self, constant: Any) -> Any:
            if torch.Size(constant.data.shape).numel() <= _INLINE_ELEMENTS:
                return constant
            if constant not in lifted:
                lifted[constant] = relax.Var(f"weight{len(lifted)}", constant.ty)
            return lifted[constant]

    main = Lifter(module).visit_expr(module["main"])
    module["main"] = relax.Function(
        [*main.params, *lifted.values()], main.body, main.ret_ty, main.is_pure, main.attrs
    )
    return module, {str(index): constant.data for index, constant in enumerate(lifted)}
