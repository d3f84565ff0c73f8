"""The tool's own speed and memory, as ratios to hand-written scripts in the same run.

python benchmarks/build.py PHOTOS [--model timm_name] [--large FORMAT]
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

MOBILEPACK = [sys.executable, "-m", "mobilepack"]
LOAD = "import sys, timm; model = timm.create_model(sys.argv[1], pretrained=True).eval()"
BY_HAND = f"""{LOAD}
import os; os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from pathlib import Path
import numpy as np, onnxruntime, torch
from PIL import Image
from onnxruntime.tools.convert_onnx_models_to_ort import OptimizationStyle, convert_onnx_models_to_ort
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
inputs = [transform(Image.open(file).convert("RGB"))[None] for file in sorted(Path(sys.argv[2]).glob("*.jpg"))[:4]]
torch.onnx.export(model, (inputs[0],), "hand.onnx", input_names=["x"], external_data=False)
convert_onnx_models_to_ort(
    Path("hand.onnx"), optimization_styles=[OptimizationStyle.Fixed], target_platform="arm", enable_type_reduction=True
)
session = onnxruntime.InferenceSession("hand.ort")
with torch.no_grad():
    for x in inputs:
        np.testing.assert_allclose(session.run(None, {{"x": x.numpy()}})[0], model(x), atol=1e-3)
"""
LARGE = """import torch
def make(width=4096, layers=15):
    pairs = [(torch.nn.Linear(width, width), torch.nn.LayerNorm(width)) for _ in range(layers)]
    return torch.nn.Sequential(*sum(pairs, ()))
def tiny():
    return make(8)
"""


def measure(command: list[str], folder: str, memory: bool = False) -> float:
    """Seconds; or the peak, in MB, of the process tree's summed proportional set size."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        while memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(process.pid)
                tree = (root, *root.children(recursive=True))
                peak = max(peak, sum(one.memory_full_info().pss for one in tree))
            time.sleep(0.03)
        if process.wait():
            log.seek(0)
            sys.exit(log.read().decode()[-2000:])
    return peak / 1e6 if memory else time.perf_counter() - start


def row(name: str, ours: list[str], peer: list[str], folder: str, rounds: int, memory: bool = False) -> None:
    pairs = [(measure(ours, folder, memory), measure(peer, folder, memory)) for _ in range(rounds)]
    mine, theirs = (min(column) for column in zip(*pairs, strict=True))
    unit = "MB" if memory else "s"
    print(f"{name:48} {mine:8.2f} {unit:2} against {theirs:8.2f}  {mine / theirs:5.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=lambda text: str(Path(text).resolve()))
    parser.add_argument("--model", default="mobilenetv3_large_100.ra_in1k")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--large", metavar="FORMAT", help="only the memory of a 1 GB model's build in this format"
    )
    given = parser.parse_args()
    python = [sys.executable, "-c"]
    with tempfile.TemporaryDirectory() as folder:
        if given.large:
            Path(folder, "large.py").write_text(LARGE)
            platform = "ios" if given.large == "coreml" else "android"
            options = ["--platform", platform, "--format", given.large, "-o", "out"]
            tiny = measure(
                [*MOBILEPACK, "build", "large.py:tiny", "--input", "x:1x8", *options], folder, True
            )
            large = measure(
                [*MOBILEPACK, "build", "large.py:make", "--input", "x:1x4096", *options], folder, True
            )
            print(
                f"1007 MB of weights: {large:.0f} MB, against {tiny:.0f} for a tiny model: {(large - tiny) / 1007:.2f}x"
            )
            return
        build = [
            *MOBILEPACK,
            "build",
            f"timm:{given.model}",
            "--platform",
            "android",
            "--samples",
            given.photos,
            "-o",
            "out",
        ]
        by_hand, load = [*python, BY_HAND, given.model, given.photos], [*python, LOAD, given.model]
        torch = [*python, "import torch"]
        photo = str(next(Path(given.photos).glob("*.jpg")))
        row(
            "cold build / export, convert and compare by hand",
            [*build, "--force"],
            by_hand,
            folder,
            given.rounds,
        )
        row("its peak memory", [*build, "--force"], by_hand, folder, 1, memory=True)
        row("unchanged rebuild / loading the model", build, load, folder, given.rounds)
        row("--help / import torch", [*MOBILEPACK, "--help"], torch, folder, given.rounds)
        row("run on a photo / import torch", [*MOBILEPACK, "run", "out", photo], torch, folder, given.rounds)


if __name__ == "__main__":
    main()
