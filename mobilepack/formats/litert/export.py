"""An exported program to a .tflite.

litert_torch.convert takes only a module, exports it again and names the tensors itself. These are its later
steps, so that the captured program is converted, under the user's names.
"""

from litert_converter.mlir import passmanager
from litert_converter.mlir._mlir_libs import converter_api_ext as converter
from packaging.version import Version
from torch.export import ExportedProgram

from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Exported, ExportRequest
from mobilepack.formats.litert import is_tensorflow_lite, manifest, mlir
from mobilepack.formats.programs import require_fixed_shapes, tidied, with_long_rows, without_node_history


def export(request: ExportRequest) -> Exported:
    program = request.captured.program
    assert program
    require_fixed_shapes(program, "LiteRT")
    return write(tidied(program), request)


def write(program: ExportedProgram, request: ExportRequest, quantized: bool = False) -> Exported:
    signature, path = request.captured.signature, request.model_path
    progress.report("Lowering to LiteRT")
    program = with_long_rows(program)
    with without_node_history():
        lowered = mlir.lower(program, dynamic=bool(signature.axes))
    # litert-torch counts in int32, so an int64 output that comes from a range leaves the file as int32.
    main = next(op for op in lowered.module.body.operations if op.attributes["sym_name"].value == "main")
    results = main.type.results
    outputs = (
        spec.model_copy(update={"stored_dtype": "int32"})
        if spec.dtype == "int64" and str(result).endswith("i32>")
        else spec
        for spec, result in zip(signature.outputs, results, strict=True)
    )
    signature = signature.model_copy(update={"outputs": tuple(outputs)})
    converter.set_signature(
        lowered.module.operation,
        signature_name="serving_default",
        input_names=[spec.name for spec in signature.inputs],
        output_names=[spec.name for spec in signature.outputs],
    )
    module = converter.merge_modules([lowered.module])
    config = converter.ConvertToTFLConfig()
    config.model_origin_framework = "PYTORCH"
    config.unsafe_fuse_dynamic_shaped_broadcast = True
    config.canonicalizing_inf_as_min_max_float = False
    config.strict_qdq_mode = (
        quantized  # the other modes make float inputs int8, or leave the arithmetic float
    )
    config.enable_x64 = True  # or int64 ids become int32 in the file
    progress.report("Converting to LiteRT")
    with lowered.ctx:
        converter.run_convert_to_tfl_passes(module, passmanager.PassManager(), config)
    converter.export_flatbuffer_to_file(module.operation, str(path))

    operators = manifest.read(path, request.runtime_version)
    if is_tensorflow_lite(request.runtime_version):
        needed = manifest.oldest_tensorflow(path)
        if needed and Version(needed) > Version(request.runtime_version):
            raise ConversionFailed(
                f"The model's operators need TensorFlow Lite {needed}, which is newer than "
                f"{request.runtime_version}. Leave out --runtime-version to build for LiteRT."
            )
    (path.parent / manifest.RESOLVER_FILE).parent.mkdir(exist_ok=True)
    (path.parent / manifest.RESOLVER_FILE).write_text(manifest.resolver_source(operators), encoding="utf-8")
    return Exported(signature)
