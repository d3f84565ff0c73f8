"""Writes an .mlpackage: the captured graph as a MIL program, optimized, with the app's interface."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Exported, ExportRequest
from mobilepack.core.signature import Signature
from mobilepack.formats.coreml import package, specification, traced
from mobilepack.formats.coreml.aten.graph import translate
from mobilepack.formats.coreml.half import to_half
from mobilepack.formats.coreml.tools import ct, reset_names, run_passes

# MLMultiArray has no other types on every iOS that runs an ML Program.
_STORED = {
    **dict.fromkeys(("bool", "uint8", "int8", "int16", "int64"), "int32"),
    **dict.fromkeys(("float16", "float64"), "float32"),
}
_HALF_TOLERANCE = 2e-2

_FIRST = ("dedup_op_and_var_names", "dead_code_elimination", "const_elimination", "noop_elimination")
_OPTIONAL = {  # in the order in which they are given up
    "transpose reduction": ("merge_consecutive_transposes", "fuse_transpose_matmul", "reduce_transposes"),
    "convolution fusion": ("fuse_pad_conv", "fuse_conv_batchnorm", "fuse_conv_scale", "fuse_conv_bias"),
}
_LAST = (
    "dead_code_elimination",
    "noop_elimination",
    "merge_consecutive_reshapes",
    "expand_high_rank_reshape_and_transpose",  # Core ML has no tensors of more than five axes
    "add_conv_transpose_output_shape",
    "const_elimination",
    "const_deduplication",
    "dead_code_elimination",
    "dedup_op_and_var_names",
)


def export(request: ExportRequest) -> Exported:
    return write(request)


def write(request: ExportRequest, half: bool = False, edit: Callable[[Any], None] | None = None) -> Exported:
    """`half` computes in float16 where that cannot overflow. `edit` may change the optimized MIL program."""
    captured = request.captured
    target = ct.target(specification(request.runtime_version))
    signature = _stored(captured.signature)
    passes = {name: group for name, group in _OPTIONAL.items() if name not in request.dropped}

    progress.report("Converting to Core ML")
    reset_names()
    inputs = _input_types(signature, [tuple(tensor.shape) for tensor in captured.example])
    if captured.program is not None:
        program = translate(captured.program, signature, inputs, target)
    else:
        optional = {f"common::{name}" for group in _OPTIONAL.values() for name in group}
        program = traced.convert(captured, signature, inputs, target, skip=optional)
    program.functions["main"].set_input_types(tuple(inputs))

    progress.report("Optimizing the Core ML program")
    names = (*_FIRST, *(name for group in passes.values() for name in group), *_LAST)
    run_passes(program, [f"common::{name}" for name in names])
    if edit:
        edit(program)
    notes = to_half(program, request, signature, target) if half else ()
    run_passes(program, ct.PassPipeline.get_pipeline("backend_mlprogram").passes)
    program._check_early_error_out_for_invalid_program()

    description = package.save(program, target.value, request.model_path)
    written = [feature.name for feature in (*description.input, *description.output)]
    for spec, name in zip((*signature.inputs, *signature.outputs), written, strict=True):
        if spec.name != name:
            raise ConversionFailed(f"Core ML reserves the name '{spec.name}'. Rename it in the model.")
    return Exported(signature, notes, tolerance=_HALF_TOLERANCE if half else None, passes=tuple(passes))


def _stored(signature: Signature) -> Signature:
    stored = signature.stored_as(_STORED, _STORED)
    inputs = (
        before if before.role == "pixels" else after
        for before, after in zip(signature.inputs, stored.inputs, strict=True)
    )
    return stored.model_copy(update={"inputs": tuple(inputs)})


def _input_types(signature: Signature, examples: list[tuple[int, ...]]) -> list[Any]:
    """Core ML prepares for the example's size when it loads the model, and for others when it meets them."""
    ranges: dict[str, Any] = {}
    inputs = []
    for spec, example in zip(signature.inputs, examples, strict=True):
        for axis, size in zip(spec.shape, example, strict=True):
            if isinstance(axis, str) and axis not in ranges:
                low, high = signature.axes[axis].min, signature.axes[axis].max
                ranges[axis] = ct.RangeDim(low, high, default=min(max(size, low), high))
        shape = [ranges[axis] if isinstance(axis, str) else axis for axis in spec.shape] or [1]
        if spec.role == "pixels":
            batch, height, width, colours = shape
            inputs.append(ct.ImageType(spec.name, (batch, colours, height, width), channel_first=True))
        else:
            inputs.append(ct.TensorType(spec.name, shape, dtype=np.dtype(spec.file_dtype).type))
    return inputs
