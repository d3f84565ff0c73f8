"""The phone formats against their vendors' default recipes: time to build, and time to run the result.

    python benchmarks/formats.py                    MobileNetV3-Small in onnx, lite, executorch and litert
    python benchmarks/formats.py --model NAME       another timm model that takes 224 x 224
    python benchmarks/formats.py --tvm              TVM alone, and its size for aarch64
    python benchmarks/formats.py --tvm --reduced libonnxruntime.so     beside that reduced ONNX Runtime

The vendors' scripts only convert. mobilepack's time includes checking each file on its runtime.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mobilepack import formats
from mobilepack.bundle.folder import open_bundle
from mobilepack.core.files import deflated_bytes
from mobilepack.runtimes.environments import python_for
from mobilepack.runtimes.session import Session

LOAD = """
import sys, timm, torch
model, x, out = timm.create_model(sys.argv[1], pretrained=True).eval(), (torch.randn(1, 3, 224, 224),), sys.argv[2]
"""
RECIPES = {
    "onnx": """
from pathlib import Path
from onnxruntime.tools.convert_onnx_models_to_ort import OptimizationStyle, convert_onnx_models_to_ort
torch.onnx.export(model, x, f"{out}/vendor.onnx", input_names=["x"], output_names=["output_0"])
fixed = [OptimizationStyle.Fixed]
convert_onnx_models_to_ort(Path(out, "vendor.onnx"), optimization_styles=fixed, target_platform="arm")
""",
    # optimize_for_mobile, the recipe's other step, no longer runs on current torch.
    "lite": 'torch.jit.freeze(torch.jit.trace(model, x))._save_for_lite_interpreter(f"{out}/vendor.ptl")',
    "executorch": """
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
program = to_edge_transform_and_lower(torch.export.export(model, x), partitioner=[XnnpackPartitioner()])
program.to_executorch().save(f"{out}/vendor.pte")
""",
    "litert": 'import litert_torch; litert_torch.convert(model, x).export(f"{out}/vendor.tflite")',
    "tvm": """
import os, platform, tvm
from tvm.relax.frontend.torch import from_exported_program
os.mkdir(f"{out}/vendor.tvm")
library = tvm.compile(from_exported_program(torch.export.export(model, x)), "llvm")
library.export_library(f"{out}/vendor.tvm/{sys.platform}-{platform.machine()}.so")
tvm.runtime.save_param_dict_to_file({}, f"{out}/vendor.tvm/weights.bin")
""",
}
VENDOR_INPUT = {"litert": "args_0"}
TIMED_SECONDS = 2


def timed(*command: object) -> tuple[float, float]:
    """Seconds on the clock, and on the processors."""
    start, used = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return time.perf_counter() - start, sum(os.times()[2:4]) - used


def latencies(name: str, folder: Path, vendor: Path, image: np.ndarray) -> list[float]:
    """Median milliseconds for our file and the vendor's, on one runtime and one thread, taking turns."""
    bundle = open_bundle(folder)
    signature, version = bundle.record.signature, bundle.record.runtime_version
    start = python_for(formats.get(name).pin(version)), formats.runner_path(name)
    with (
        Session(*start, bundle.model_path, [signature.outputs[0].name], version) as ours,
        Session(*start, vendor, ["output_0"], version) as theirs,
    ):
        rounds, end = [], time.perf_counter() + TIMED_SECONDS
        while len(rounds) < 5 or time.perf_counter() < end:
            ours({signature.inputs[0].name: image})
            theirs({VENDOR_INPUT.get(name, "x"): image})
            rounds.append((ours.last_ms, theirs.last_ms))
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def tvm_size(folder: Path, reduced: Path | None) -> None:
    from mobilepack.runtimes.emulator import emulated_python

    bundle = open_bundle(folder)
    packages = emulated_python(formats.get("tvm").pin(bundle.record.runtime_version)).packages
    files = [bundle.model_path / "linux-aarch64.so"]
    for library in (packages / "tvm/lib/libtvm_runtime.so", packages / "tvm_ffi/lib/libtvm_ffi.so"):
        files.append(folder.parent / library.name)
        subprocess.run(["aarch64-linux-gnu-strip", "-o", files[-1], library], check=True)
    print(f"\n{'aarch64, stripped, without weights':<36}{'bytes':>12}{'deflated':>12}")
    for file in (*files, *([reduced] if reduced else [])):
        print(f"{file.name:<36}{file.stat().st_size:>12,}{deflated_bytes(file):>12,}")
    total = sum(file.stat().st_size for file in files)
    print(
        f"TVM in all: {total:,} bytes"
        + (f", {total / reduced.stat().st_size:.1f}x the reduced ONNX Runtime" if reduced else "")
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="mobilenetv3_small_100.lamb_in1k")
    parser.add_argument("--tvm", action="store_true", help="needs cc and aarch64-linux-gnu-strip")
    parser.add_argument("--reduced", type=Path)
    options = parser.parse_args()
    names = ["tvm"] if options.tvm else [name for name in RECIPES if name != "tvm"]
    for format in map(formats.get, names):  # first-use downloads are not part of a build
        python_for(format.pin(format.versions["android"]))

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
        np.savez(scratch / "sample.npz", image)
        theirs = {name: timed("-c", LOAD + RECIPES[name], options.model, scratch) for name in names}
        build = ("-m", "mobilepack", "build", f"timm:{options.model}", "--platform", "android")
        ours = timed(
            *build, "--format", ",".join(names), "--samples", scratch / "sample.npz", "-o", scratch / "out"
        )

        in_turn = [sum(column) for column in zip(*theirs.values(), strict=True)]
        print(f"{'Building ' + options.model:<44}{'wall s':>8}{'CPU s':>8}")
        rows = {f"vendor, {name}": cost for name, cost in theirs.items()}
        for label, (wall, cpu) in {**rows, "vendors in turn": in_turn, "mobilepack at once": ours}.items():
            print(f"{label:<44}{wall:>8.1f}{cpu:>8.1f}")
        print(f"{'times faster':<44}{in_turn[0] / ours[0]:>8.2f}{in_turn[1] / ours[1]:>8.2f}")

        print(f"\n{'Running':<12}{'ours ms':>10}{'vendor ms':>11}{'ours/vendor':>13}")
        for name in names:
            folder = scratch / "out" / name if len(names) > 1 else scratch / "out"
            mine, vendor = latencies(name, folder, scratch / f"vendor{formats.get(name).suffix}", image)
            print(f"{name:<12}{mine:>10.2f}{vendor:>11.2f}{mine / vendor:>13.2f}")
        if options.tvm:
            tvm_size(scratch / "out", options.reduced)


if __name__ == "__main__":
    main()
