"""Runs a .tflite, on LiteRT or on TensorFlow Lite. Stands alone: see runtimes/worker.py."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def load(model: Path, job: dict[str, Any]) -> tuple[Callable[[dict[str, Any]], list[Any]], str]:
    package = "tflite_runtime" if job["runtime_version"].startswith(("2.13", "2.14")) else "ai_edge_litert"
    interpreter = import_module(f"{package}.interpreter").Interpreter(str(model), num_threads=job["threads"])
    signature = interpreter.get_signature_runner()

    def call(inputs: dict[str, Any]) -> list[Any]:
        outputs = signature(**inputs)
        return [outputs[name] for name in job["outputs"]]

    return call, import_module(package).__version__
