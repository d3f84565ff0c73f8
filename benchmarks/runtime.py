"""Size, build cost and speed of the reduced ONNX Runtime 1.21.0, against the stock library of the same release.

    python benchmarks/runtime.py                  MobileNetV2: size for arm64, and speed on this machine
    python benchmarks/runtime.py --all            also MobileNetV3, DistilBERT, and one library for all of them
    python benchmarks/runtime.py --int8 PHOTOS    also MobileNetV2 with --optimize speed, calibrated on that folder
    python benchmarks/runtime.py --clean          from an empty cache: the first row is then a clean build
    python benchmarks/runtime.py --verify         also run each bundle on its library, on both emulated cores

The first run compiles the framework for each target, which takes minutes. Needs the tools of docs/runtime.md.
"""

import argparse
import os
import resource
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from unittest import mock

import mobilepack
from mobilepack import formats
from mobilepack.bundle.folder import Bundle
from mobilepack.core.files import cache_dir, deflated_bytes
from mobilepack.devices.host import Host
from mobilepack.pipeline.runtime import prepare_source
from mobilepack.runtimes import exchange
from mobilepack.runtimes.emulator import emulated_python

VERSION = "1.21.0"
MOBILENET_V2 = "timm:mobilenetv2_100.ra_in1k"
SHORT_TEXT = [f"{name}:1xlength=1..16:int64" for name in ("input_ids", "attention_mask")]


def bundles(options: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, Bundle]]:
    def build(name: str, model: str, samples: Path, **more: object) -> tuple[str, Bundle]:
        out = scratch / name
        return name, mobilepack.build(
            model, samples, platform="android", runtime_version=VERSION, out=out, **more
        )

    photos = scratch / "photos"
    photos.mkdir()
    for name in ("china.jpg", "flower.jpg"):
        (photos / name).write_bytes((resources.files("sklearn") / "datasets/images" / name).read_bytes())
    yield build("MobileNetV2", MOBILENET_V2, photos)
    if options.int8:
        yield build("MobileNetV2 int8", MOBILENET_V2, options.int8, optimize="speed")
    if options.all:
        yield build("MobileNetV3", "timm:mobilenetv3_large_100.ra_in1k", photos)
        (scratch / "lines.txt").write_text("a moving film\ndull and too long\n")
        model = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        yield build("DistilBERT", model, scratch / "lines.txt", input=SHORT_TEXT)


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


@contextmanager
def build_cache(empty: Path | None) -> Iterator[None]:
    with mock.patch.dict(os.environ, {"MOBILEPACK_CACHE": str(empty)} if empty else {}):
        yield


def median_ms(bundle: Bundle, library: Path | None) -> float:
    case = next(bundle.cases())
    with tempfile.TemporaryDirectory() as name:
        job, result = Path(name, "job"), Path(name)
        exchange.write_job(
            job, bundle.model_path, "onnx", VERSION, {"one": case.inputs}, list(case.outputs), 30, library
        )
        Host().run(job, result)
        return exchange.read_result(result).timings_ms.median


def main(options: argparse.Namespace, scratch: Path) -> None:
    source = prepare_source(cache_dir("test-sources") / "onnxruntime")
    [stock] = emulated_python(formats.get("onnx").pin(VERSION)).packages.glob(
        "onnxruntime/capi/libonnxruntime.so.*"
    )
    stock_bytes = stock.stat().st_size
    built = dict(bundles(options, scratch))
    rows = {name: [bundle] for name, bundle in built.items()}
    if len(built) > 1:
        rows["merged"] = list(built.values())

    print(f"{'arm64 library':18}{'bytes':>12}{'deflated':>11}{'stock/this':>12}{'build CPU s':>13}  verified")
    print(f"{'stock wheel':18}{stock_bytes:12,}{deflated_bytes(stock):11,}")
    for name, served in rows.items():
        start = cpu_seconds()
        with build_cache(scratch / "cache" if options.clean else None):
            runtime = mobilepack.runtime(
                served, target="linux-arm64", source=source, out=scratch / f"{name} arm64"
            )
        cost, record = cpu_seconds() - start, runtime.record
        passes = [
            mobilepack.verify(each, "arm64", runtime=runtime).status for each in served if options.verify
        ]
        print(
            f"{name:18}{record.library_bytes:12,}{record.download_bytes:11,}{stock_bytes / record.library_bytes:11.1f}x"
            f"{cost:13.0f}  {', '.join(passes) or 'not run'}",
            flush=True,
        )

    host = mobilepack.runtime(list(built.values()), target="host", source=source, out=scratch / "host")
    print(f"\n{'this machine':18}{'stock ms':>12}{'reduced ms':>12}{'stock/reduced':>15}")
    for name, bundle in built.items():
        pairs = [(median_ms(bundle, None), median_ms(bundle, host.library)) for _ in range(3)]
        theirs, ours = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name:18}{theirs:12.2f}{ours:12.2f}{theirs / ours:14.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for flag in ("--all", "--clean", "--verify"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--int8", type=Path, metavar="PHOTOS")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
