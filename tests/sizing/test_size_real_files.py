"""`size` against unzip and readelf, on the vendors' own packages."""

import re
import subprocess
import zipfile
import zlib
from pathlib import Path

import pytest

from mobilepack.core.files import cached_folder
from mobilepack.formats import facts
from tests.sizing.apps import problems, weighed

pytestmark = pytest.mark.rig

PACKAGES = {
    "onnx": ("com.microsoft.onnxruntime:onnxruntime-android:1.32.0:aar", "ONNX Runtime 1.32.0"),
    "lite": ("org.pytorch:pytorch_android_lite:1.12.2:aar", "PyTorch Mobile 1.1"),
    "litert": ("org.tensorflow:tensorflow-lite:2.16.1:aar", "TensorFlow Lite 2.16.1"),
}


def output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def fetched(artifact: str) -> Path:
    def fetch(folder: Path) -> None:
        output("mvn", "-B", "-q", "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}")

    return next(cached_folder("test-packages", artifact.replace(":", "-"), fetch).glob("*ar"))


def assert_agrees_with_unzip(report, path: Path) -> None:
    row = r"^ *(\d+) +(?:Defl:\w|Stored) +(\d+) .* [0-9a-f]{8}  (.*[^/\n])$"
    listed = {
        name: (int(length), int(size))
        for length, size, name in re.findall(row, output("unzip", "-v", path), re.M)
    }
    assert listed == {
        file.name: (file.unpacked_bytes, file.packed_bytes) for file in report.files if file.offset
    }
    assert report.total.packed_bytes == path.stat().st_size


def test_androids_own_apk_agrees_with_unzip_and_gzip():
    report = weighed(path := Path("/usr/share/android-framework-res/framework-res.apk"))
    assert_agrees_with_unzip(report, path)
    assert (report.kind, report.problems, report.models) == ("APK", (), ())
    assert report.download_bytes == pytest.approx(len(zlib.compress(path.read_bytes())), rel=0.1)


@pytest.mark.parametrize("format", PACKAGES)
def test_an_aar_agrees_with_unzip_and_readelf(tmp_path, format):
    artifact, runtime = PACKAGES[format]
    report = weighed(path := fetched(artifact))
    assert_agrees_with_unzip(report, path)
    assert list(report.abis) == ["arm64-v8a", "armeabi-v7a", "x86", "x86_64"]
    assert any(found.what.startswith(runtime) and found.abi == "arm64-v8a" for found in report.runtimes)

    libraries = [file for file in report.files if file.name.endswith(".so")]
    misaligned = set()
    for file in libraries:
        copy = Path(zipfile.ZipFile(path).extract(file.name, tmp_path))
        sections = re.findall(
            r"\] (\S+) +(\S+) +[0-9a-f]{8,16} [0-9a-f]+ ([0-9a-f]+) ", output("readelf", "-SW", copy)
        )
        expected = {
            name: int(size, 16) for name, kind, size in sections if kind != "NOBITS" and int(size, 16)
        }
        assert {s.name: s.bytes for s in file.library.sections if not s.name.startswith("(")} == expected
        assert sum(section.bytes for section in file.library.sections) == copy.stat().st_size
        alignment = min(
            int(text, 16) for text in re.findall(r"^ +LOAD .* (0x\w+)$", output("readelf", "-lW", copy), re.M)
        )
        assert (file.library.page_alignment, file.library.abi) == (alignment, file.abi)
        misaligned |= {file.name} if alignment < 16384 and "64" in file.abi else set()
        copy.unlink()
    assert set(problems(report).get("elf-alignment", ())) == misaligned

    # The figures that bundles are given for their stock runtime are this package's.
    stock, footprint = [file for file in libraries if file.abi == "arm64-v8a"], facts.footprint(format)
    assert footprint.download_bytes == sum(file.packed_bytes for file in stock)
    assert footprint.installed_bytes == sum(file.unpacked_bytes for file in stock)


def test_apples_libraries_are_read_too():
    report = weighed(fetched("com.microsoft.onnxruntime:onnxruntime:1.29.0:jar"))
    runtime, symbols = sorted(
        (f for f in report.files if f.name.endswith("/libonnxruntime.dylib")), key=lambda f: f.name
    )
    assert [(found.format, found.version) for found in runtime.library.runtimes] == [("onnx", "1.29.0")]
    assert runtime.library.sections[0].name == "__TEXT,__text"
    assert symbols.library.debug_bytes > symbols.unpacked_bytes / 2
    for file in (runtime, symbols):
        padding = next(section.bytes for section in file.library.sections if section.name.startswith("("))
        assert sum(section.bytes for section in file.library.sections) == file.unpacked_bytes > 100 * padding
