"""An exported program to a .pte."""

from dataclasses import replace

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch.export import ExportedProgram

from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Exported, ExportRequest
from mobilepack.formats.executorch import coreml
from mobilepack.formats.executorch.delegation import describe
from mobilepack.formats.executorch.retracing import idle_retraces_skipped
from mobilepack.formats.programs import require_fixed_shapes, tidied, without_node_history


def export(request: ExportRequest) -> Exported:
    program = request.captured.program
    assert program
    require_fixed_shapes(program, "ExecuTorch")
    notes: tuple[str, ...] = ()
    if request.platform == "ios" and coreml.DELEGATE not in request.dropped:
        try:
            return coreml.write(request)
        except ConversionFailed as error:
            notes = (f"Lowered to XNNPACK, not to Core ML: {error}",)
    exported = write(tidied(program), request)
    return replace(exported, notes=notes + exported.notes)


def write(program: ExportedProgram, request: ExportRequest) -> Exported:
    progress.report("Lowering to XNNPACK")
    # Every tensor is row-major by now, and the kernels that heed a layout cast a photo many times slower.
    # The runtime itself judges the program a moment later.
    config = EdgeCompileConfig(_skip_dim_order=True, _check_ir_validity=False)
    with without_node_history(), idle_retraces_skipped():
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()], compile_config=config)
        note = describe(edge.exported_program().graph_module)
        progress.report("Writing the ExecuTorch program")
        with request.model_path.open("wb") as stream:
            edge.to_executorch().write_to_file(stream)
    return Exported(request.captured.signature, (note,))
