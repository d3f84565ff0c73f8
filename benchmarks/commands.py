"""Every quick command and its Python function, on a tiny and a large model, at 200 and 2,000 samples.

    python benchmarks/commands.py PHOTOS [--model timm:NAME]

The peer is `python -c "import torch"`, which any hand-written script pays first.
"""

import argparse
import os
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from build import MOBILEPACK, measure

import mobilepack

DIGITS = Path(__file__).parents[1] / "examples" / "digits"


def folder_of(photos: Path, count: int, folder: Path) -> Path:
    folder.mkdir()
    for number, photo in enumerate(islice(cycle(sorted(photos.glob("*.*g"))), count)):
        (folder / f"{number}{photo.suffix}").symlink_to(photo.resolve())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="timm:resnet50.a1_in1k")
    given = parser.parse_args()
    models = {
        "tiny": ({"config": DIGITS / "mobilepack.toml"}, DIGITS / "samples"),
        "large": ({"model": given.model}, given.photos.resolve()),
    }
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        peer = min(measure([sys.executable, "-c", "import torch"], folder) for _ in range(2))
        print(f"import torch: {peer:.2f} s\n{'':26}  command  x peer  function")

        def row(label: str, words: list[object], function: object = None) -> None:
            command = measure([*MOBILEPACK, *map(str, words)], folder)
            start = time.perf_counter()
            if callable(function):
                function()
            inside = f"{time.perf_counter() - start:8.2f}" if function else ""
            print(f"{label:26} {command:8.2f} {command / peer:7.2f} {inside}", flush=True)

        for size, (options, photos) in models.items():
            which = [options["model"]] if "model" in options else ["--config", options["config"]]
            for count in (200, 2000):
                samples = folder_of(photos, count, Path(f"{size}-{count}"))
                words = [
                    "build",
                    *which,
                    "--platform",
                    "android",
                    "--samples",
                    samples,
                    "-o",
                    size,
                    "--force",
                ]
                settings = {**options, "samples": samples, "platform": "android", "out": size, "force": True}
                row(
                    f"{size} build, {count}",
                    words,
                    (lambda s=settings: mobilepack.build(**s)) if count == 200 else None,
                )
            arguments = {
                "run": [size, next(samples.iterdir())],
                "verify": [size],
                "compare": [size, f"{size}/testing/case_00.npz"],
                "ops": [size],
                "size": [size],
                "inspect": [f"{size}/model.ort"],
            }
            for name, values in arguments.items():
                row(f"{size} {name}", [name, *values], lambda n=name, v=values: getattr(mobilepack, n)(*v))
        row("doctor", ["doctor"], mobilepack.doctor)
        row("init", ["init", given.model], lambda: mobilepack.init(given.model, out="other.toml"))


if __name__ == "__main__":
    main()
