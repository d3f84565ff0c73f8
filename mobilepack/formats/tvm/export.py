"""An exported program to native libraries: one for each system that it serves, over one file of weights."""

import platform
import sys

from mobilepack.core.isolation import isolated
from mobilepack.core.model import Exported, ExportRequest
from mobilepack.formats.programs import require_fixed_shapes, tidied

_STEP_SECONDS = 1800


def export(request: ExportRequest) -> Exported:
    program = request.captured.program
    assert program
    require_fixed_shapes(program, "TVM")

    def compile_program() -> None:
        from mobilepack.formats.tvm.compiler import compile_program

        compile_program(tidied(program), systems, request.model_path, request.scratch)

    shipped = "android-aarch64" if request.platform == "android" else "linux-aarch64"
    host = f"{sys.platform}-{platform.machine()}"
    systems = list(dict.fromkeys([host, "linux-aarch64", shipped]))
    # TVM carries its own LLVM, whose symbols can clash with torch's: it never loads in the caller's process.
    isolated(compile_program, request.scratch / "tvm.log", _STEP_SECONDS)
    size = (request.model_path / f"{shipped}.so").stat().st_size
    note = f"Ship {shipped}.so ({size:,} bytes) and weights.bin from {request.model_path.name}."
    if checked := [f"{system}.so" for system in systems if system != shipped]:
        note += f" The same program is there as {' and '.join(checked)}, for the host and --device arm64 to check."
    return Exported(request.captured.signature, (note,))
