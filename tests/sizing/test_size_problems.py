"""What `size` finds wrong, and what it refuses."""

import io
import plistlib
import random
import zipfile
import zlib

import numpy as np
import pytest

from mobilepack import MobilepackError
from mobilepack.binary.blob import CHUNK, Inflated, Memory
from tests.sizing import apps
from tests.sizing.apps import (
    ARM32,
    X86_64,
    apk,
    library,
    noise,
    onnx_bytes,
    ort_library,
    problems,
    weighed,
    write,
    zipped,
)

LIBRARY = "lib/arm64-v8a/libx.so"
COMPILED = b"""program(1.0)
{
    func main<ios17>(tensor<fp16, [1, 8]> x) {
        tensor<fp16, [4, 8]> w = const()[val = tensor<fp16, [4, 8]>(BLOBFILE(path = tensor<string, []>("@model_path/weights/weight.bin"), offset = tensor<uint64, []>(64)))];
        tensor<fp16, [1, 4]> y = linear(weight = w, x = x);
    } -> (y);
}"""  # noqa: E501


def test_a_sound_app_has_no_problem(tmp_path, cli):
    files = {
        LIBRARY: ort_library("1.32.0"),
        "lib/armeabi-v7a/libx.so": library(ARM32, align=4096),
        "assets/net.onnx": onnx_bytes(),
        "assets/help.html": b"<!doctype html>",
        "assets/empty": b"",
        "assets/testing/mine.png": b"\x89PNG",
        "assets/odd.zip": b"PK\3\4 only looks like one",
    }
    done = cli("size", apk(tmp_path, files), "--json")
    assert (done.status, done.json["problems"]) == (0, [])


def test_4_kb_alignment_fails_in_the_library_and_in_the_zip(tmp_path, cli):
    in_library = apk(tmp_path, {LIBRARY: library(align=4096)}, "a.apk")
    assert problems(weighed(in_library)) == {"elf-alignment": (LIBRARY,)}
    assert problems(weighed(apk(tmp_path, {LIBRARY: library()}, align=4096))) == {"zip-alignment": (LIBRARY,)}
    assert not weighed(apk(tmp_path, {LIBRARY: library()}, stored=())).problems
    done = cli("size", in_library)
    assert done.status == 1 and "max-page-size=16384" in done.err


def test_a_desktop_library_may_have_4_kb_pages(tmp_path):
    assert not weighed(write(tmp_path / "host.so", library(X86_64, 4096))).problems
    assert "elf-alignment" in problems(weighed(write(tmp_path / "arm.so", library(align=4096))))


def test_a_compressed_model_is_reported(tmp_path):
    report = weighed(apk(tmp_path, {"assets/net.onnx": onnx_bytes()}, stored=()))
    assert (problems(report), report.status) == ({"compressed-model": ("assets/net.onnx",)}, "passed")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (b"\x12\4\x12\2\x08\1", {"zip-alignment", "compressed-model"}),
        (b"\x12\6\x12\4\x08\1\x10\2\x1a\x15\n\x13**[oO][nN][nN][xX]*", set()),
    ],
)
def test_an_app_bundle_is_judged_by_its_configuration(tmp_path, config, expected):
    files = {"BundleConfig.pb": config, f"base/{LIBRARY}": library(), "base/assets/net.onnx": onnx_bytes()}
    assert problems(weighed(write(tmp_path / "app.aab", zipped(files)))).keys() == expected


@pytest.mark.parametrize(
    ("runtime", "words"),
    [
        (ort_library("1.17.3"), ["ONNX Runtime 1.17.3", "opset 21 needs 1.18"]),
        (ort_library("1.32.0", b"ONNX format model is not supported in this build."), [".ort"]),
    ],
    ids=["old", "minimal"],
)
def test_a_model_that_the_runtime_beside_it_cannot_load(tmp_path, runtime, words):
    [problem] = weighed(apk(tmp_path, {LIBRARY: runtime, "assets/net.onnx": onnx_bytes(opset=21)})).problems
    assert problem.fails and all(word in problem.message for word in words)


def test_core_ml_is_held_to_the_apps_oldest_ios(tmp_path):
    files = {"Net.mlmodelc/model.mil": COMPILED, "Net.mlmodelc/weights/weight.bin": noise(192)}
    for oldest, expected in (("16.4", ["model-too-new"]), ("17.0", [])):
        files["Info.plist"] = plistlib.dumps({"MinimumOSVersion": oldest}, fmt=plistlib.FMT_BINARY)
        report = weighed(
            write(tmp_path / "a.ipa", zipped({f"Payload/A.app/{name}": data for name, data in files.items()}))
        )
        assert list(problems(report)) == expected
    assert report.total.parts["models"].installed_bytes == len(COMPILED) + 192
    assert [file.model.weight_types for file in report.files if file.model] == [{"float16": 64}]


def test_shipped_test_cases_fail_wherever_they_were_put(tmp_path):
    np.savez(case := io.BytesIO(), **{"input/x": np.ones(3), "output/y": np.ones(3)})
    np.savez(table := io.BytesIO(), anchors=np.ones(3))
    leaked = {"assets/net/testing/0.npz": case.getvalue(), "assets/net/testing/cat.png": b"\x89PNG"}
    leaked |= {
        "res/raw/one.npz": case.getvalue(),
        "res/raw/one.jpg": b"\xff\xd8\xff",
        "assets/testing/case_01.jpg": b"\xff",
    }
    report = weighed(
        apk(tmp_path, leaked | {"res/raw/anchors.npz": table.getvalue(), "res/raw/icon.png": b"\x89PNG"})
    )
    assert (problems(report), report.status) == ({"test-cases": tuple(leaked)}, "failed")


@pytest.mark.parametrize(
    "data", [onnx_bytes()[:9000], b"version https://git-lfs.github.com/spec/v1\n", b""], ids=len
)
def test_a_broken_model_in_a_sound_app(tmp_path, data):
    assert problems(weighed(apk(tmp_path, {"assets/net.onnx": data}))) == {
        "damaged-file": ("assets/net.onnx",)
    }


def test_store_limits_apply_by_module(tmp_path, monkeypatch):
    monkeypatch.setattr("mobilepack.sizing.problems._PLAY_MODULE", 5000)
    files = {"BundleConfig.pb": b"", "base/assets/a": noise(6000), "small/assets/a": noise(4000)}
    files |= {"pack/assets/a": noise(6000), "pack/manifest/AndroidManifest.xml": b"\n\nasset-pack"}
    report = weighed(write(tmp_path / "app.aab", zipped(files)))
    assert ([problem.files for problem in report.problems], report.status) == ([("base",)], "failed")


def nested(depth: int) -> bytes:
    return zipped({"inner.zip": nested(depth - 1)}) if depth else b"core"


def flipped(data: bytes, at: int) -> bytes:
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


def claiming(size: int) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(1000))
        archive.filelist[0].file_size = size
    return buffer.getvalue()


SOUND = zipped(
    apps.MANIFEST | {"inner.zip": zipped({"a": b"a"}), "big": noise(200_000)}, (".zip", "big"), align=4
)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SOUND[:120_000], "cut short"),
        (SOUND[:2000], "cut short"),
        (flipped(SOUND, 100_000), "in 'big', the checksum"),
        (claiming(5000), "ends early"),
        (claiming(500), "checksum"),
        (claiming(3 * 10**9), "would expand to 3.00 GB"),
        (nested(5), "nests archives deeper"),
        (b"just some text", "not an app"),
        (b"", "empty"),
        (library()[:3000], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(tmp_path, cli, data, cause):
    done = cli("size", write(tmp_path / "app.apk", data))
    assert (done.status, done.out) == (2, "") and cause in done.err


def test_too_many_entries_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("mobilepack.binary.archive.MOST_ENTRIES", 10)
    with pytest.raises(MobilepackError, match="limit of 10 entries"):
        weighed(apk(tmp_path, {str(n): b"" for n in range(10)}))


def test_any_one_changed_byte_gives_a_report_or_a_refusal(tmp_path):
    """In the archive itself, and in the files that it holds."""
    draw = random.Random(0)
    files = {
        LIBRARY: ort_library("1.32.0", text=b"x"),
        "a/exe": apps.executable(),
        "BundleConfig.pb": b"\x12\2\x12\0",
    }
    files |= {"a/net.onnx": onnx_bytes(side=2), "a/model.mil": COMPILED, "a/in.zip": zipped({"a": b"a"})}
    outcomes = set()
    for turn in range(400):
        name = draw.choice(list(files))
        data = zipped(
            files | {name: flipped(files[name], draw.randrange(len(files[name])))} if turn % 2 else files
        )
        try:
            outcomes.add(
                weighed(
                    write(tmp_path / "a.aab", data if turn % 2 else flipped(data, draw.randrange(len(data))))
                ).status
            )
        except MobilepackError:
            outcomes.add("refused")
    assert outcomes >= {"failed", "refused"}


def test_a_deflate_stream_reads_the_same_in_any_order():
    draw = random.Random(0)
    data = b"".join(draw.choice([bytes(300_000), noise(200_000, n), b"abc" * 99_999]) for n in range(40))
    blob = Inflated(Memory(zlib.compress(data, 1, wbits=-15)), len(data))
    for _ in range(60):
        start = draw.choice([draw.randrange(len(data)), CHUNK * draw.randrange(1, 9) - 2])
        length = min(draw.choice([0, 4, 5000, 2 * CHUNK]), len(data) - start)
        assert blob.read(start, length) == data[start : start + length]
    assert blob.crc32() == zlib.crc32(data)
