"""A .pte that hands the whole model to Core ML.

The package inside is the one that the `coreml` format writes, so the same evaluator checks it away from a Mac.
A model is never shared out between Core ML and other kernels: that could be checked only on Apple's hardware.
"""

import json
import struct
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.lowered_backend_module import LoweredBackendModule

from mobilepack.core.errors import ConversionFailed, summarize
from mobilepack.core.files import sha256
from mobilepack.core.model import Exported, ExportRequest
from mobilepack.core.signature import Signature, TensorSpec

DELEGATE = "the Core ML delegate"
"""As an optimizing pass, so that a model which Core ML gets wrong is built again for XNNPACK."""
_IOS = "17"  # the oldest that ExecuTorch's Swift package supports
_NO_WEIGHTS = struct.pack("<II56x", 0, 2)
"""The header of a Core ML weights file: no entries, version 2."""


def write(request: ExportRequest) -> Exported:
    """Raises ConversionFailed, with the reason, where XNNPACK must serve."""
    captured = request.captured
    if captured.signature.axes:
        raise ConversionFailed("the model has dynamic axes.")
    if metadata.version("executorch").partition("+")[0] != request.runtime_version:
        raise ConversionFailed("its delegate can be checked only for the installed release of ExecuTorch.")
    # The delegate passes only arrays, never images, and casts each to the type that the package takes.
    arrays = tuple(spec.model_copy(update={"role": "tensor"}) for spec in captured.signature.inputs)
    plain = replace(captured, signature=captured.signature.model_copy(update={"inputs": arrays}))
    package = request.scratch / "lowered_module" / "model.mlpackage"
    package.parent.mkdir()
    try:
        from executorch.backends.apple.coreml.executorchcoreml import flatten_directory_contents

        from mobilepack.formats.coreml.export import export

        stored = export(replace(request, captured=plain, runtime_version=_IOS, model_path=package)).signature
    except Exception as error:
        raise ConversionFailed(summarize(error, lines=1)) from None
    inputs = zip(captured.signature.inputs, stored.inputs, strict=True)
    signature = stored.model_copy(update={"inputs": tuple(a if a.role == "pixels" else b for a, b in inputs)})
    for weights in package.rglob("weight.bin"):
        if not weights.stat().st_size:  # an empty file crashes the packer
            weights.write_bytes(_NO_WEIGHTS)
    _describe(package, signature)
    data = flatten_directory_contents(str(package.parent))
    call = LoweredBackendModule(
        _interface(signature), "CoreMLBackend", data, [CompileSpec("compute_units", b"all")]
    )
    request.model_path.write_bytes(call.buffer(extract_delegate_segments=True))
    note = "Core ML does all of the work, in float32. No operator is left to ExecuTorch's own kernels."
    return Exported(signature, (note,), passes=(DELEGATE,))


def _describe(package: Path, signature: Signature) -> None:
    fields = {
        "inputNames": [spec.name for spec in signature.inputs],
        "outputNames": [spec.name for spec in signature.outputs],
        "identifier": f"executorch_{sha256(package)[:32]}",  # the phone caches the compiled model under it
    }
    package.with_name("metadata.json").write_text(json.dumps(fields), encoding="utf-8")


def _interface(signature: Signature) -> torch.export.ExportedProgram:
    """A program with the model's inputs and outputs, from which ExecuTorch plans the call's memory."""

    def blank(spec: TensorSpec) -> torch.Tensor:
        dtype = torch.from_numpy(np.empty(0, spec.file_dtype)).dtype
        return torch.zeros([int(size) for size in spec.shape], dtype=dtype)

    class Interface(torch.nn.Module):
        def forward(self, *_: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return tuple(map(blank, signature.outputs))

    program = torch.export.export(Interface(), tuple(map(blank, signature.inputs)))
    edge = to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    interface: torch.export.ExportedProgram = edge.exported_program()
    return interface
