"""Runs an .mlpackage: in Core ML on macOS, and elsewhere by evaluating its program. See runtimes/worker.py."""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Predict = Callable[[dict[str, Any]], dict[str, Any]]


def load(model: Path, job: dict[str, Any]) -> tuple[Callable[[dict[str, Any]], list[Any]], str]:
    predict, version = _core_ml(model) if sys.platform == "darwin" else _evaluated(model)

    def call(inputs: dict[str, Any]) -> list[Any]:
        outputs = predict(inputs)
        return [outputs[name] for name in job["outputs"]]

    return call, version


def _evaluated(model: Path) -> tuple[Predict, str]:
    from .evaluator.program import Program

    program = Program(model)
    return program, f"iOS {program.ios}"


def _core_ml(model: Path) -> tuple[Predict, str]:
    import coremltools as ct
    from PIL import Image

    # The GPU and the Neural Engine may compute a float32 program in less.
    loaded = ct.models.MLModel(str(model), compute_units=ct.ComputeUnit.CPU_ONLY)
    description = loaded.get_spec().description
    images = {feature.name for feature in description.input if feature.type.HasField("imageType")}

    def predict(inputs: dict[str, Any]) -> dict[str, Any]:
        features = {
            name: Image.fromarray(array[0]) if name in images else np.atleast_1d(array)
            for name, array in inputs.items()
        }
        outputs: dict[str, Any] = loaded.predict(features)
        return outputs

    return predict, f"macOS {platform.mac_ver()[0]}"
