"""Runs a .pte. Stands alone: see runtimes/worker.py."""

from __future__ import annotations

import struct
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from . import native


def load(model: Path, job: dict[str, Any]) -> tuple[Callable[[dict[str, Any]], list[Any]], str]:
    wheel = metadata.distribution("executorch")
    package = Path(str(wheel.locate_file("executorch")))
    version = wheel.version.partition("+")[0]
    if sys.platform != "darwin" and (delegated := _core_ml_data(model)):
        return _evaluated(delegated, job), f"{version}'s Core ML program, evaluated"
    if sys.platform == "linux" and (package / "lib" / "libexecutorch.so").exists():
        forward = native.open_method(package / "lib", model, job["threads"])
    else:
        forward = _through_torch(package, model, job["threads"])
    return lambda inputs: forward(list(inputs.values())), version


def _core_ml_data(model: Path) -> bytes | None:
    """The one segment of a program that is a single call of Core ML."""
    with model.open("rb") as stream:
        magic, program_bytes, segments = struct.unpack("<8x4s4xQQ", stream.read(32))
        if magic != b"eh00" or b"CoreMLBackend" not in stream.read(program_bytes):
            return None
        stream.seek(segments)
        return stream.read()


def _evaluated(data: bytes, job: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    """Only Apple's systems have Core ML, so the package runs on the `coreml` format's evaluator."""
    sys.modules[str(__package__)].__path__.append(str(Path(__file__).parent.with_name("coreml")))
    try:
        packing = import_module("executorch.backends.apple.coreml.executorchcoreml")
        evaluator = import_module(".evaluator.program", __package__)
        with tempfile.TemporaryDirectory() as folder:
            packing.unflatten_directory_contents(data, folder)
            program = evaluator.Program(Path(folder, "lowered_module", "model.mlpackage"))
    except ImportError:
        raise NotImplementedError(
            "the program calls Core ML, which is not to be had here. Verify on iOS."
        ) from None

    def call(inputs: dict[str, Any]) -> list[Any]:
        outputs = program(
            {name: a.astype("int32") if a.dtype == "uint8" else a for name, a in inputs.items()}
        )
        return [outputs[name] for name in job["outputs"]]

    return call


def _through_torch(package: Path, model: Path, threads: int) -> Callable[[list[Any]], list[Any]]:
    import torch

    # The extension itself: its Python wrapper imports the whole exporter, which a pinned runtime lacks.
    name = "_portable_lib" if any(package.glob("extension/pybindings/_portable_lib.*")) else "_C"
    binding = import_module(f"executorch.extension.pybindings.{name}")
    binding._unsafe_reset_threadpool(threads)
    module = binding._load_for_executorch(str(model))
    return lambda arrays: [out.numpy() for out in module.forward([torch.from_numpy(a) for a in arrays])]
