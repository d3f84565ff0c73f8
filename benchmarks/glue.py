"""The generated Kotlin against the desktop pipeline: top-1 agreement on a folder of photos, given decoded pixels.

    python benchmarks/glue.py PHOTOS [BUNDLE]

The Kotlin runs on a JVM, on ONNX Runtime's published Android library. Needs .ci/rigs/android.sh.
The peer is the same model fed by a resize without antialiasing, as Bitmap.createScaledBitmap does it.
"""

import argparse
import hashlib
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))

import mobilepack
from mobilepack import formats
from mobilepack.bundle.folder import open_bundle
from mobilepack.core.files import cache_dir
from mobilepack.devices.android import compiling
from mobilepack.devices.android.artifacts import fetch, jars
from mobilepack.glue.interface import Interface
from mobilepack.source import photos
from tests.harness.rig import jvm
from tests.harness.rig.built import built

MODEL = "timm:mobilenetv3_small_100.lamb_in1k"
DRIVER = """
import mobilepack.*

fun main(arguments: Array<String>) {
    val model = TYPE(LocalFile(java.io.File(arguments[0])), threads = 1)
    val input = java.io.DataInputStream(java.io.File(arguments[1]).inputStream().buffered())
    while (input.available() > 0) {
        val (width, height) = input.readInt() to input.readInt()
        val photo = Photo.fromRgb(width, height, ByteArray(width * height * 3).also(input::readFully))
        val digest = java.security.MessageDigest.getInstance("MD5").digest(TYPE.RECIPE.pixels(photo).bytes())
        println("${model.classify(photo).first().index} ${digest.joinToString("") { "%02x".format(it) }}")
    }
    Runtime.getRuntime().halt(0)
}
"""


def kotlin_command(bundle, folder: Path) -> list[str]:
    record = bundle.record
    (folder / "Driver.kt").write_text(DRIVER.replace("TYPE", Interface(record, bundle.labels).type_name))
    sources = [file for file in bundle.path.glob("app/kotlin/**/*.kt") if file.name != "Android.kt"]
    sources.append(folder / "Driver.kt")
    runtime = fetch(formats.part(record.format, "glue").android(record.runtime_version).artifacts)
    libraries = jars(runtime, fetch(compiling.LIBRARIES))
    app = built("glue-benchmark", sources, lambda out: compiling.kotlinc(sources, libraries, out / "app.jar"))
    return [*jvm.java(runtime, [app / "app.jar", *libraries]), "DriverKt", str(bundle.model_path)]


def aliased(photo: Image.Image, recipe) -> np.ndarray:
    width, height, left, top = photos.placement(*photo.size, recipe)
    x, y = photo.width / width, photo.height / height
    matrix = (x, 0, -left * x, 0, y, -top * y)
    return np.asarray(
        photo.transform(recipe.size[::-1], Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    )[None]


def measure(bundle, files: list[Path], scale: float) -> str:
    recipe, model = bundle.record.image, mobilepack.load(bundle.path)
    desktop, digests, peer = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "pixels").open("wb") as stream:
            for stored in map(photos.decode, files):
                photo = stored.resize([round(side * scale) for side in stored.size], Image.Resampling.NEAREST)
                stream.write(struct.pack(">2i", *photo.size) + photo.tobytes())
                pixels = photos.fit(photo, recipe)
                digests.append(hashlib.md5(pixels.tobytes()).hexdigest())
                desktop.append(int(np.argmax(model(pixels))))
                peer.append(int(np.argmax(model(aliased(photo, recipe)))))
        command = [*kotlin_command(bundle, Path(folder)), stream.name]
        lines = subprocess.check_output(command, text=True).splitlines()
    indices, kotlin_digests = zip(*map(str.split, lines), strict=True)

    def share(first, second) -> str:
        return f"{np.mean([a == b for a, b in zip(first, second, strict=True)]):.1%}"

    return (
        f"Kotlin top-1 {share(map(int, indices), desktop)}, identical pixels {share(kotlin_digests, digests)}; "
        f"without antialiasing top-1 {share(peer, desktop)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument(
        "bundle", nargs="?", help=f"an Android bundle of a classifier; by default {MODEL} is built"
    )
    options = parser.parse_args()
    files = sorted(file for file in options.photos.iterdir() if file.suffix.lower() in photos.SUFFIXES)
    if options.bundle:
        bundle = open_bundle(options.bundle)
    else:
        bundle = mobilepack.build(
            MODEL, options.photos, platform="android", out=cache_dir("benchmarks") / "glue"
        )
    print(
        f"{bundle.record.name}, {len(files)} photos, against the desktop pipeline (target: 99% top-1 agreement)"
    )
    # Photos that are already at the recipe's size are only cropped, which says nothing about resizing.
    for scale, title in [(1, "as they are"), (2.3, "enlarged 2.3 times")]:
        print(f"{title}: {measure(bundle, files, scale)}")


if __name__ == "__main__":
    main()
