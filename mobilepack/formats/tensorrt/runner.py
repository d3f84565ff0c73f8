"""Runs a TensorRT bundle's ONNX on ONNX Runtime, since an engine needs the board. See runtimes/worker.py."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


def load(model: Path, job: dict[str, Any]) -> tuple[Callable[[dict[str, Any]], list[Any]], str]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    options.log_severity_level = 3
    sessions = [onnxruntime.InferenceSession(str(model), options)]
    if not {value.name for value in sessions[0].get_outputs()}.issuperset(job["outputs"]):
        # A job holds a link to the model, and the second file lies in the bundle.
        rest = model.resolve().parent / "app" / "postprocess.onnx"
        sessions.append(onnxruntime.InferenceSession(str(rest), options))
    # For TensorRT 6.0, some of the engine's inputs and outputs were given a batch axis.
    shapes = json.loads(sessions[0].get_modelmeta().custom_metadata_map.get("shapes_without_batch", "{}"))
    steps = [
        (s, {v.name: v.shape for v in s.get_inputs()}, [v.name for v in s.get_outputs()]) for s in sessions
    ]

    def call(inputs: dict[str, Any]) -> list[Any]:
        values = dict(inputs)
        for session, takes, gives in steps:
            feed = {
                name: values[name].reshape(takes[name]) if name in shapes else values[name] for name in takes
            }
            for index, array in enumerate(session.run(gives, feed)):
                values[gives[index]] = array.reshape(shapes.get(gives[index], array.shape))
        return [values[name] for name in job["outputs"]]

    return call, f"{job['runtime_version']}'s ONNX, evaluated on ONNX Runtime {onnxruntime.__version__}"
