"""prepare.py MODEL PLATFORM FORMAT: dist/bundle from made-up photos, and its cases as dist/job."""

import sys
from pathlib import Path

from PIL import Image

import mobilepack
from mobilepack.runtimes.exchange import write_job

model, platform, format = sys.argv[1:]
photos = Path("dist/photos")
photos.mkdir(parents=True)
for number in range(3):
    bands = [
        Image.effect_mandelbrot((640, 480), (-2 + number / 2, -1, 0.5, 1), depth) for depth in (10, 30, 90)
    ]
    Image.merge("RGB", bands).save(photos / f"{number}.png")

bundle = mobilepack.build(model, photos, platform=platform, format=format, out="dist/bundle")
signature = bundle.record.signature
cases = {case.name: signature.to_file(case.inputs) for case in bundle.cases()}
outputs = [spec.name for spec in signature.outputs]
write_job(Path("dist/job"), bundle.model_path, format, bundle.record.runtime_version, cases, outputs)
