"""Time and memory of `mobilepack size` on a 200 MB APK and on one ten times that, beside `unzip -t` and gzip.

The APKs hold real native code (ONNX Runtime's own library), float models and thousands of small resources.
One keeps its libraries and models uncompressed, as Gradle does; the other deflates everything. The larger APK
is ten copies of the smaller, so every file in it is also hashed as a duplicate.
"""

import argparse
import copy
import json
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

TARGET_BYTES = 200_000_000
FRAMEWORKS = (
    "torch",
    "onnx",
    "onnxruntime",
    "coremltools",
    "executorch",
    "ai_edge_litert",
    "tvm",
    "transformers",
)
# The child reads its own peak: the system's figure for a child includes the memory of the parent that forked it.
MEASURED = f"""
import atexit, json, re, sys
def tell():
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
    print(json.dumps([peak, [name for name in {FRAMEWORKS} if name in sys.modules]]), file=sys.stderr)
atexit.register(tell)
from mobilepack.cli.main import main
main()
"""


def model(layers: int, random: np.random.Generator) -> bytes:
    weights = [
        numpy_helper.from_array(random.normal(0, 0.05, (256, 256)).astype("f4"), f"w{n}")
        for n in range(layers)
    ]
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(layers)]
    ends = [[helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, 256])] for n in (0, layers)]
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)]
    ).SerializeToString()


def write_apk(path: Path, method: int) -> None:
    random = np.random.default_rng(0)
    package = Path(find_spec("onnxruntime").origin).parent
    library = max(package.rglob("libonnxruntime.so*"), key=lambda file: file.stat().st_size).read_bytes()
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as apk:
        apk.writestr("AndroidManifest.xml", b"\3\0\x08\0", zipfile.ZIP_DEFLATED)
        apk.writestr("classes.dex", b"dex\n035\0" + library[:8_000_000], zipfile.ZIP_DEFLATED)
        for abi in ("arm64-v8a", "armeabi-v7a", "x86", "x86_64"):
            apk.writestr(f"lib/{abi}/libonnxruntime.so", library + abi.encode())
        for n in range(2000):
            apk.writestr(f"res/drawable/{n}.png", b"\x89PNG" + random.bytes(5000), zipfile.ZIP_STORED)
            apk.writestr(f"res/layout/{n}.xml", f"<View id='{n}'/>" * 100, zipfile.ZIP_DEFLATED)
        while (missing := TARGET_BYTES - path.stat().st_size) > 0:
            apk.writestr(f"assets/model{missing}.onnx", model(min(256, missing // 240_000 + 1), random))


def repeat(source: Path, destination: Path, times: int) -> None:
    """Copy the entries as they are packed, under new names."""
    with zipfile.ZipFile(source) as old, source.open("rb") as raw, zipfile.ZipFile(destination, "w") as new:
        for turn in range(times):
            for entry in old.infolist():
                raw.seek(entry.header_offset + len(entry.FileHeader()))
                twin = copy.copy(entry)
                twin.filename += f".{turn}" if turn else ""
                twin.header_offset = new.fp.tell()
                new.fp.write(twin.FileHeader() + raw.read(entry.compress_size))
                new.filelist.append(twin)
        new.start_dir = new.fp.tell()


def timed(*command: str | Path) -> tuple[float, subprocess.CompletedProcess]:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    return time.perf_counter() - start, done


def weigh(apk: Path, runs: int) -> tuple[float, int]:
    command = (sys.executable, "-c", MEASURED, "size", apk, "--json")
    seconds, done = min((timed(*command) for _ in range(runs)), key=lambda run: run[0])
    assert done.returncode in (0, 1), done.stderr
    peak, imported = json.loads(done.stderr.splitlines()[-1])
    report = json.loads(done.stdout)
    print(
        f"  {apk.stat().st_size / 1e6:.0f} MB, {len(report['files']):,} files: {seconds:.2f} s, "
        f"{peak / 1e6:.0f} MB of memory, frameworks imported: {', '.join(imported) or 'none'}"
    )
    return seconds, report["download_bytes"]


def against_gzip(apk: Path, seconds: float, download: int) -> None:
    start = time.perf_counter()
    whole = len(zlib.compress(apk.read_bytes()))
    print(
        f"  {seconds / (time.perf_counter() - start):.2f}x the time of deflating it whole, as bundletool does"
    )
    print(f"  the download differs from that by {download / whole - 1:+.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Leave out the 2 GB APKs.")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as folder:
        apk, large = Path(folder, "app.apk"), Path(folder, "large.apk")
        for title, method in (("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)):
            print(f"Libraries and models {title} (target: 2 s and 200 MB of memory for 200 MB)")
            write_apk(apk, method)
            seconds, download = weigh(apk, runs=3)
            if shutil.which("unzip"):
                print(f"  {seconds / timed('unzip', '-tq', apk)[0]:.2f}x the time of `unzip -t`")
            if method == zipfile.ZIP_STORED:
                against_gzip(apk, seconds, download)
            if not quick:
                repeat(apk, large, 10)
                print(f"  ten times the size takes {weigh(large, runs=1)[0] / seconds:.1f} times as long")


if __name__ == "__main__":
    main()
