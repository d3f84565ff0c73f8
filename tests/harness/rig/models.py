"""Small ONNX models written by hand, and jobs for them."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from mobilepack.runtimes.exchange import read_job, read_outputs, read_result, write_job

ORT_VERSION = "1.32.0"
VECTORS = Path(__file__).parents[1] / "vectors"


def echo_model(path: Path, dtypes: dict[str, str]) -> Path:
    """Gives each input NAME back as NAME_out, whatever its shape."""

    def ends(suffix: str) -> list:
        types = {name: helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for name, dtype in dtypes.items()}
        return [helper.make_tensor_value_info(name + suffix, kind, None) for name, kind in types.items()]

    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in dtypes]
    graph = helper.make_graph(nodes, "echo", ends(""), ends("_out"))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), path)
    return path


def vector(name: str):
    return json.loads((VECTORS / f"{name}.json").read_bytes())


def vector_job(folder: Path) -> Path:
    """The job of the shared vectors, made without mobilepack's own writer."""
    (folder / "inputs").mkdir(parents=True)
    entries = vector("job")["cases"][0]["inputs"]
    for entry, tensor in zip(entries, vector("tensors"), strict=True):
        (folder / entry["file"]).write_bytes(bytes.fromhex(tensor["bytes"]))
    echo_model(folder / "model.onnx", {entry["name"]: entry["dtype"] for entry in entries})
    (folder / "job.json").write_bytes((VECTORS / "job.json").read_bytes())
    return folder


def run_on(device, folder: Path, model: Path, inputs, outputs, format="onnx", version=ORT_VERSION, **options):
    """The outputs of one case, and the whole result."""
    job, result = folder / "job", folder / "result"
    result.mkdir(parents=True)
    write_job(job, model, format, version, {"only": inputs}, outputs, **options)
    device.run(job, result)
    answer = read_result(result, read_job(job))
    return read_outputs(result, answer).get("only"), answer


def echo_on(device, folder: Path, values=(1.5, -2.0), **options):
    folder.mkdir(parents=True, exist_ok=True)
    model = echo_model(folder / "model.onnx", {"x": "float32"})
    return run_on(device, folder, model, {"x": np.asarray(values, "float32")}, ["x_out"], **options)
