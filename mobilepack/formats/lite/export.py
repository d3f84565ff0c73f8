"""Writes a .ptl: frozen by the user's torch, then optimized and saved by the target's own."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed, RuntimeFailed
from mobilepack.core.model import Exported, ExportRequest
from mobilepack.core.signature import Signature
from mobilepack.formats.lite import FORMAT, release
from mobilepack.formats.lite.backport import backport
from mobilepack.formats.lite.frozen import freeze, use_channels_last
from mobilepack.runtimes.environments import python_for
from mobilepack.runtimes.session import Session
from mobilepack.source import torchscript

# The Java API has no tensors of these types.
_STORED = {"bool": "uint8", "int16": "int32", "float16": "float32"}

_FOLDING, _CHANNELS_LAST = "batch-norm folding", "channels-last"
# The passes of optimize_for_mobile that still find work in a frozen model.
_MOBILE_PASSES = {"add-ReLU fusion": "FUSE_ADD_RELU", "XNNPACK": "INSERT_FOLD_PREPACK_OPS"}
_PASSES = (_CHANNELS_LAST, *_MOBILE_PASSES, _FOLDING)  # in the order in which they are given up
_FIRST_WITHOUT_XNNPACK = (2, 13)


def export(request: ExportRequest) -> Exported:
    version = request.runtime_version
    signature = request.captured.signature.stored_as(_STORED, _STORED)
    passes, notes = [name for name in _PASSES if name not in request.dropped], []
    if release(version) >= _FIRST_WITHOUT_XNNPACK:
        passes = [name for name in passes if name == _FOLDING]
        notes.append(f"torch {version} has no XNNPACK, so the model is frozen but not otherwise optimized.")
    try:
        replaced = _write(request, signature, passes)
    except ConversionFailed:
        replaced = _write(request, signature, [])  # if this fails too, no pass is to blame
        kept: list[str] = []
        for name in reversed(passes):
            try:
                _write(request, signature, [name, *kept])
                kept.insert(0, name)
            except ConversionFailed:
                notes.append(f"The optimizing pass '{name}' was dropped: the model does not run with it.")
        if passes[:1] != kept[:1]:  # the last attempt failed
            _write(request, signature, kept)
        passes = kept
    if replaced:
        notes.append(f"Rewritten in operators that torch {version} has: {', '.join(replaced)}.")
    return Exported(signature, tuple(notes), passes=tuple(passes))


def _write(request: ExportRequest, signature: Signature, passes: Sequence[str]) -> list[str]:
    """Write the file, and see it run. Returns the operators that had to be rewritten."""
    script, version = request.captured.script, request.runtime_version
    assert script is not None
    python = python_for(FORMAT.pin(version))
    progress.report("Freezing the model")
    frozen = freeze(script, signature, fold=_FOLDING in passes)
    replaced = backport(frozen.graph, release(version))
    if _CHANNELS_LAST in passes:
        use_channels_last(frozen.graph)
    path = request.scratch / "frozen.pt"
    torchscript.save(frozen, path)
    del frozen
    task = {
        "model": str(request.model_path.resolve()),
        "passes": [code for name, code in _MOBILE_PASSES.items() if name in passes],
    }
    path.with_name("task.json").write_text(json.dumps(task))
    progress.report(f"Optimizing in torch {version}")
    outputs = [spec.name for spec in signature.outputs]
    try:
        with Session(python, Path(__file__).with_name("optimizer.py"), path, outputs, version) as run:
            for case in request.cases[:1]:
                run(signature.to_file(case.inputs))
    except RuntimeFailed as error:
        raise ConversionFailed(
            f"The model runs on torch {torch.__version__.partition('+')[0]}, but not on the lite runtime "
            f"{version}. Replace the operator that is named here, or use --format onnx. {error}"
        ) from None
    finally:
        path.unlink()
    return replaced
