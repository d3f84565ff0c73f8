"""`--optimize` beside the vendors' int8 recipes and NNCF: top-1, deflated size and latency, all in one run.

    python benchmarks/optimize.py PHOTOS [--work DIR] [--models NAME...] [--bundles size-onnx speed-auto ...]

PHOTOS has calibration/ and evaluation/, whose files' names start with their ImageNet class. Files that the work
folder lacks are built first, which takes several minutes a model; delete one to have it built again.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from optimize_photos import crop, normalized

from mobilepack import formats
from mobilepack.bundle.folder import open_bundle
from mobilepack.core.files import cache_dir, deflated_bytes
from mobilepack.optimize.gauges import Classes
from mobilepack.pipeline.running import Artifact
from mobilepack.runtimes.session import Session

MODELS = (
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
    "resnet18.a1_in1k",
)
PEERS = (
    "float.onnx",
    "ort-defaults.onnx",
    "ort-per-channel.onnx",
    "ort-7-bit.onnx",
    "nncf.onnx",
    "executorch.pte",
    "float.tflite",
    "litert-static.tflite",
    "litert-dynamic.tflite",
)
# Not per-channel int8 with all its levels, so not what the size is compared with.
OTHER_KINDS = {"float.onnx", "float.tflite", "ort-defaults.onnx", "ort-7-bit.onnx"}
VIEWS = ((0.5, False), (0.3, True), (0.7, False), (0.6, True))


@dataclass
class Entry:
    name: str
    path: Path
    session: Session
    feed: Callable[[np.ndarray], dict[str, np.ndarray]]
    ours: bool = False
    right: list[bool] = field(default_factory=list)
    scores: list[np.ndarray] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def classify(self, photos: list[Path]) -> None:
        """The centre crops first. One photo is a third of a point, so float and ours also see three more crops."""
        for shift, mirror in VIEWS if self.ours or self.name == "float.onnx" else VIEWS[:1]:
            for photo in photos:
                [scores] = self.session(self.feed(crop(photo, shift, mirror))).values()
                self.scores.append(scores)
                self.right.append(int(scores.argmax()) == int(photo.name.partition("_")[0]))

    def estimate(self, reference: Entry, gauge: Classes) -> float:
        """The points lost, as the optimizer's guard would put them with no labels."""
        pairs = zip(reference.scores, self.scores, strict=False)
        return float(np.mean([gauge.points({"scores": ours}, {"scores": theirs}) for ours, theirs in pairs]))

    def top1(self, count: int | None = None) -> float:
        return 100 * statistics.mean(self.right[:count])

    @property
    def ms(self) -> float:
        return statistics.median(self.times)


def litert_feed(path: Path) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """The static recipe takes int8, so its quantizing of the input is not in its time."""
    step, zero = Interpreter(str(path)).get_input_details()[0]["quantization"]

    def feed(pixels: np.ndarray) -> dict[str, np.ndarray]:
        values = normalized(pixels).transpose(0, 2, 3, 1)
        return {
            "args_0": np.clip(np.rint(values / step) + zero, -128, 127).astype(np.int8) if step else values
        }

    return feed


def peer(path: Path) -> Entry:
    name, output, feed = {
        ".onnx": ("onnx", "linear", lambda pixels: {"x": normalized(pixels)}),
        ".pte": ("executorch", "scores", lambda pixels: {"x": normalized(pixels)}),
        ".tflite": (
            "litert",
            "output_0",
            litert_feed(path) if path.suffix == ".tflite" else None,
        ),
    }[path.suffix]
    version = formats.get(name).versions["android"]
    return Entry(
        path.name,
        path,
        Session(Path(sys.executable), formats.runner_path(name), path, [output], version),
        feed,
    )


def bundle(folder: Path) -> Entry:
    artifact = Artifact.of(open_bundle(folder))
    name = artifact.signature.inputs[0].name
    label = f"mobilepack {folder.name}"
    if folder.name.endswith("auto"):
        label += f": {artifact.format.name}"
    if artifact.format.host_place != "host":  # The time is then that of the stand-in, not of the runtime.
        label += f" ({artifact.format.host_place})"
    return Entry(
        label,
        artifact.path,
        artifact.session(),
        lambda pixels: {name: pixels},
        ours=True,
    )


def build(model: str, samples: Path, out: Path) -> None:
    """The folder's name is GOAL-FORMAT. What the build cost is kept beside it."""
    if out.exists():
        return
    goal, format = out.name.split("-")
    platform = "ios" if format == "coreml" else "android"
    options = ["--platform", platform, "--format", format, "--samples", samples, "-o", out]
    options += ["--optimize", goal] * (goal != "float")
    process = subprocess.Popen(
        [sys.executable, "-m", "mobilepack", "build", model, *options], stdout=sys.stderr
    )
    _, status, usage = os.wait4(process.pid, 0)
    if not status:
        cost = {"CPU s": round(usage.ru_utime + usage.ru_stime), "peak GB": round(usage.ru_maxrss / 1e6, 1)}
        out.with_suffix(".json").write_text(json.dumps(cost))


def measure(folder: Path, peers: list[str], bundles: list[str], photos: list[Path]) -> float | None:
    """Print one model's table. Returns the size of our ONNX file over that of the smallest per-channel peer."""
    entries = [peer(folder / name) for name in peers if (folder / name).exists()]
    entries += [bundle(folder / name) for name in bundles if (folder / name).exists()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda entry: entry.classify(photos), entries))
    for _ in range(5):  # in turns, so that a slow moment of the machine is shared
        for entry in entries:
            inputs = entry.feed(crop(photos[0]))
            for run in range(8):
                entry.session(inputs)
                entry.times += [entry.session.last_ms] * (run > 1)
    reference, count = entries[0], len(photos)
    gauge = Classes("scores", reference.scores)
    sizes = {entry.name: deflated_bytes(entry.path) for entry in entries}
    smallest = min(sizes[entry.name] for entry in entries if not entry.ours and entry.name not in OTHER_KINDS)
    print(f"\n{folder.name}\n{'':34}  top-1  4 crops estimate      MB  of int8      ms  speed-up")
    for entry in entries:
        entry.session.close()
        more, size = f"{entry.top1():.1f}" if len(entry.right) > count else "", sizes[entry.name]
        # LiteRT's static peer answers in bytes of an unknown scale.
        guess = f"{entry.estimate(reference, gauge):.1f}" if entry.scores[0].dtype.kind == "f" else ""
        cost = folder / f"{entry.path.parent.name}.json"
        print(
            f"{entry.name:34} {entry.top1(count):6.1f} {more:>8} {guess:>8} "
            f"{size / 1e6:7.2f} {size / smallest:8.2f} "
            f"{entry.ms:7.2f} {reference.ms / entry.ms:8.2f}x  {cost.read_text() if cost.exists() else ''}"
        )
    accurate = [
        entry for entry in entries if not entry.ours and entry.top1(count) >= reference.top1(count) - 1.001
    ]
    print(
        f"The fastest peer within a point of float: {min(accurate, key=lambda entry: entry.ms).name}",
        flush=True,
    )
    if missing := [name for name in (*peers, *bundles) if not (folder / name).exists()]:
        print(f"Not run, as they could not be built: {', '.join(missing)}")
    return sizes["mobilepack size-onnx"] / smallest if "mobilepack size-onnx" in sizes else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--work", type=Path, default=cache_dir("benchmarks", "optimize"))
    parser.add_argument("--models", nargs="+", default=MODELS, help="timm names")
    parser.add_argument(
        "--bundles", nargs="*", default=["float-onnx", "size-onnx", "speed-onnx", "speed-auto"]
    )
    parser.add_argument("--peers", nargs="+", default=PEERS, help="float.onnx comes first")
    parser.add_argument("--build-only", action="store_true")
    options = parser.parse_args()
    for model in options.models:
        folder = options.work / model
        for name in options.bundles:
            build(f"timm:{model}", options.photos / "calibration", folder / name)
        if missing := [name for name in options.peers if not (folder / name).exists()]:
            script = Path(__file__).with_name("optimize_peers.py")
            subprocess.run(
                [sys.executable, script, options.photos, options.work, model, *missing], stdout=sys.stderr
            )
    if options.build_only:
        return
    photos = sorted((options.photos / "evaluation").glob("*.jpg"))
    ratios = [
        measure(options.work / model, options.peers, options.bundles, photos) for model in options.models
    ]
    if all(ratios):
        print(
            f"\nSize over the smallest per-channel int8, geometric mean: {statistics.geometric_mean(ratios):.3f}"
        )


if __name__ == "__main__":
    main()
