"""Runs a model in whichever Python holds its runtime: a pinned environment, or an emulated Arm one.

    python worker.py RUNNER JOB_DIR RESULT_DIR    run a job, as docs/exchange.md describes
    python worker.py RUNNER                       serve calls over standard input and output

This file and the runners stand alone: they import NumPy and the runtime, never mobilepack, and run on
Python 3.9. A runner may import the files beside it as `from . import name`. It defines

    load(model: Path, job: dict) -> (call, version)

where `call` takes a dict of row-major arrays in the file's input order, and returns the outputs as a list in
the order of job["outputs"]; `version` is the version that the runtime itself reports.
"""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import pickle
import platform
import resource
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # recent ONNX Runtime releases report to their vendor by default

Call = Callable[[dict[str, Any]], list[Any]]


def load(runner: Path, model: Path, job: dict[str, Any]) -> tuple[Call, str]:
    # A bare package, so that the folder's own __init__.py, which imports mobilepack, does not run.
    package = types.ModuleType("format_folder")
    package.__path__ = [str(runner.parent)]
    sys.modules[package.__name__] = package
    loaded: tuple[Call, str] = importlib.import_module(f"format_folder.{runner.stem}").load(model, job)
    return loaded


def digest(path: Path) -> str:
    hasher = hashlib.sha256()
    if path.is_dir():
        for name in sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()):
            hasher.update(f"{digest(path / name)}  {name}\n".encode())
    else:
        with path.open("rb") as stream:
            while chunk := stream.read(1 << 20):
                hasher.update(chunk)
    return hasher.hexdigest()


def named(outputs: list[Any], job: dict[str, Any]) -> dict[str, Any]:
    if len(outputs) != len(job["outputs"]):
        raise ValueError(f"the model gave {len(outputs)} outputs, not {len(job['outputs'])}")
    return {name: np.array(outputs[index], order="C") for index, name in enumerate(job["outputs"])}


def peak_memory() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage also counts the memory of the process that started this one.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def run_job(runner: Path, folder: Path, job: dict[str, Any], destination: Path) -> dict[str, Any]:
    def timed(action: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
        start = time.perf_counter()
        return action(*arguments), (time.perf_counter() - start) * 1000

    def read(case: dict[str, Any]) -> dict[str, Any]:
        return {
            tensor["name"]: np.fromfile(folder / tensor["file"], tensor["dtype"]).reshape(tensor["shape"])
            for tensor in case["inputs"]
        }

    model = folder / job["model"]["file"]
    (call, version), load_ms = timed(load, runner, model, job)
    (destination / "outputs").mkdir()
    cases, times = [], []
    for number, case in enumerate(job["cases"]):
        outputs, elapsed = timed(call, read(case))
        times.append(elapsed)
        tensors = []
        for index, (name, array) in enumerate(named(outputs, job).items()):
            file = f"outputs/{number}_{index}.bin"
            array.tofile(destination / file)
            tensors.append(
                {
                    "name": name,
                    "dtype": array.dtype.name,
                    "shape": array.shape,
                    "file": file,
                    "sha256": digest(destination / file),
                }
            )
        cases.append({"name": case["name"], "outputs": tensors})
    first = read(job["cases"][0])
    repeats = [timed(call, first)[1] for _ in range(job["repeats"])] or times
    return {
        "status": "ok",
        "model_sha256": digest(model),
        "runtime_version": version,
        "timings_ms": {
            "load": load_ms,
            "first_run": times[0],
            "median": float(np.median(repeats)),
            "p90": float(np.percentile(repeats, 90)),
        },
        "peak_memory_bytes": peak_memory(),
        "cases": cases,
    }


def serve(runner: Path) -> None:
    """Answer pickled requests from the process that started this one. Arrays travel as plain bytes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print

    def reply(*message: Any) -> None:
        pickle.dump(message, replies, protocol=4)
        replies.flush()

    job = pickle.load(sys.stdin.buffer)
    try:
        call, version = load(runner, Path(job["model"]["file"]), job)
    except Exception as error:
        reply("error", f"{type(error).__name__}: {error}")
        return
    reply("ok", version)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        try:
            inputs = {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in request}
            start = time.perf_counter()
            outputs = call(inputs)
            elapsed = (time.perf_counter() - start) * 1000
            arrays = named(outputs, job).items()
            reply(
                "ok", ([(name, a.dtype.name, a.shape, bytearray(a.tobytes())) for name, a in arrays], elapsed)
            )
        except Exception as error:
            reply("error", f"{type(error).__name__}: {error}")


def main(runner: Path, folder: Path, destination: Path) -> None:
    job = json.loads((folder / "job.json").read_bytes())
    facts = {"system": platform.system(), "machine": platform.machine()}
    result = {"exchange": job["exchange"], "id": job["id"], "device": facts}
    try:
        result.update(run_job(runner, folder, job, destination))
    except Exception as error:
        result.update(status="error", error=f"{type(error).__name__}: {error}")
    (destination / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    paths = [Path(argument) for argument in sys.argv[1:]]
    if len(paths) == 1:
        serve(*paths)
    else:
        main(*paths)
    os._exit(0)  # some runtimes crash or linger while the interpreter shuts down
