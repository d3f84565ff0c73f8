"""The figures: by ABI and by part, for each kind of package."""

import io
import plistlib
import struct
import subprocess
import sys
import zipfile
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

from mobilepack.core.files import files_under, sha256
from mobilepack.runtimes.record import RuntimeRecord
from mobilepack.sizing import weigh
from mobilepack.sizing.results import MEASURES
from tests.report.records import full_record
from tests.sizing import apps
from tests.sizing.apps import X86_64, apk, library, noise, onnx_bytes, ort_library, weighed, write, zipped


def savings(report):
    return {saving.kind: saving for saving in report.savings}


def test_parts_sum_to_the_whole_and_are_told_by_content(tmp_path):
    files = {
        "lib/arm64-v8a/libengine.so": ort_library("1.21.0"),
        "lib/arm64-v8a/libonnxruntime.so": library(imports=("OrtGetApiBase",)),
        "lib/x86_64/libengine.so": ort_library("1.21.0", machine=X86_64),
        "assets/sound.dat": onnx_bytes(),
        "res/picture.png": b"\x89PNG" + noise(3000),
    }
    path = apk(tmp_path, files, stored=(".so", ".dat"))
    report = weighed(path)

    categories = {file.name: file.category for file in report.files}
    assert [categories[name] for name in files] == ["runtime", "code", "runtime", "models", "resources"]
    assert {found.what for found in report.runtimes} == {"ONNX Runtime 1.21.0"}
    assert report.total.packed_bytes == report.installed_bytes == path.stat().st_size
    assert report.total.unpacked_bytes == sum(entry.file_size for entry in zipfile.ZipFile(path).infolist())
    for split in (report.total, *report.abis.values()):
        for measure in MEASURES:
            assert sum(getattr(part, measure) for part in split.parts.values()) == getattr(split, measure)
    others = report.download_bytes - report.abis["arm64-v8a"].download_bytes
    assert others == savings(report)["unused-abis"].download_bytes > 4000
    assert report.download_bytes == pytest.approx(len(zlib.compress(path.read_bytes())), rel=0.35)
    for file in report.files:
        pieces = file.library.sections if file.library else file.model.layers if file.model else None
        assert pieces is None or sum(piece.bytes for piece in pieces) == file.unpacked_bytes


def test_a_compressed_library_is_installed_twice(tmp_path):
    data = library()
    path = apk(tmp_path, {"lib/arm64-v8a/libx.so": data}, stored=())
    assert weighed(path).installed_bytes == path.stat().st_size + len(data)


def test_an_app_bundle_delivers_one_abi_and_no_metadata(tmp_path):
    files = {
        "BundleConfig.pb": b"",
        "base/lib/arm64-v8a/libx.so": library(text=noise(9000)),
        "base/lib/x86_64/libx.so": library(X86_64),
        "BUNDLE-METADATA/com.android.tools.build.debugsymbols/arm64-v8a/libx.so.sym": library(align=4096),
    }
    report = weighed(write(tmp_path / "renamed.zip", zipped(files)))
    assert (report.kind, report.abi, report.problems) == ("AAB", "arm64-v8a", ())
    assert (
        report.download_bytes
        == zipfile.ZipFile(tmp_path / "renamed.zip").getinfo("base/lib/arm64-v8a/libx.so").compress_size
    )
    assert "unused-abis" not in savings(report)


def test_an_ipa_and_its_app_folder_agree(tmp_path):
    slices = [
        apps.executable(strings=b"Didn't find op for builtin opcode\0"),
        apps.executable(0x01000007, noise(5000)),
    ]
    table = struct.pack(
        ">II5I5I",
        0xCAFEBABE,
        2,
        0x0100000C,
        0,
        48,
        len(slices[0]),
        0,
        0x01000007,
        0,
        48 + len(slices[0]),
        len(slices[1]),
        0,
    )
    files = {
        "Info.plist": plistlib.dumps({"MinimumOSVersion": "15.0"}),
        "Demo": table + b"".join(slices),
        "net": onnx_bytes(),
    }
    for name, data in files.items():
        write(tmp_path / "Demo.app" / name, data)
    (tmp_path / "Demo.app/link").symlink_to("net")
    packed = {f"Payload/Demo.app/{name}": data for name, data in files.items()} | {
        "Symbols/a.symbols": noise(9000)
    }
    app, ipa = weighed(tmp_path / "Demo.app"), weighed(write(tmp_path / "demo.ipa", zipped(packed)))

    assert (app.kind, ipa.kind, list(app.abis)) == ("iOS app", "IPA", ["arm64", "x86_64"])
    assert app.installed_bytes == ipa.installed_bytes == sum(map(len, files.values()))
    assert app.download_bytes == pytest.approx(ipa.download_bytes, abs=20)
    assert [(found.what, found.download_bytes) for found in app.runtimes] == [("LiteRT, linked in", None)]
    assert savings(app)["unused-abis"].files == ("Demo!x86_64",)


def test_a_model_in_a_nested_archive_counts_as_a_model(tmp_path):
    path = apk(tmp_path, {"assets/pack.task": zipped({"net": onnx_bytes(), "notes.txt": b"hello"})})
    report = weighed(path)
    assert [found.file for found in report.models] == ["assets/pack.task!net"]
    assert report.total.packed_bytes == path.stat().st_size
    assert report.total.parts["models"].download_bytes > 14_000


def test_external_weights_belong_to_their_model(tmp_path):
    onnx.save(apps.onnx_model(), tmp_path / "net.onnx", save_as_external_data=True, location="net.data")
    files = {f"assets/{name}": (tmp_path / name).read_bytes() for name in ("net.onnx", "net.data")}
    whole = sum(map(len, files.values()))
    assert weighed(apk(tmp_path, files)).total.parts["models"].unpacked_bytes == whole
    assert weighed(tmp_path / "net.onnx").installed_bytes == whole
    del files["assets/net.data"]
    assert apps.problems(weighed(apk(tmp_path, files))) == {"damaged-file": ("assets/net.onnx",)}


@pytest.mark.parametrize(
    ("package", "pattern", "runtime"),
    [
        ("onnxruntime", "libonnxruntime.so*", "ONNX Runtime 1."),
        ("ai_edge_litert", "libLiteRt.so", "LiteRT"),
        ("executorch", "libexecutorch.so", "ExecuTorch"),
        ("tvm", "libtvm_runtime.so", "TVM"),
    ],
)
def test_the_vendors_own_libraries_are_recognized(tmp_path, package, pattern, runtime):
    source = next(Path(find_spec(package).submodule_search_locations[0]).rglob(pattern))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(source, "anything")
    [found] = weighed(tmp_path / "a.zip").runtimes
    assert found.what.startswith(runtime)


def test_savings_say_whether_they_are_measured(tmp_path):
    picture = b"\x89PNG" + noise(5000)
    files = {
        "lib/arm64-v8a/libort.so": ort_library("1.32.0", text=bytes(10_000_000), debug_info=noise(900_000)),
        "assets/float.onnx": onnx_bytes(),
        "assets/int8.onnx": onnx_bytes(dtype="int8"),
        "res/a.png": picture,
        "res/b.png": picture,
    }
    found = savings(weighed(apk(tmp_path, files)))
    assert {kind: saving.basis for kind, saving in found.items()} == {
        "reduced-runtime": "estimated",
        "debug-symbols": "estimated",
        "optimize-size": "estimated",
        "duplicates": "measured",
    }
    assert found["optimize-size"].files == ("assets/float.onnx",)
    assert found["duplicates"].download_bytes == pytest.approx(len(picture), abs=10)
    assert found["debug-symbols"].download_bytes == pytest.approx(900_000, rel=0.02)


def runtime_folder(folder: Path) -> Path:
    built = write(folder / "libonnxruntime.so", ort_library("1.21.0"))
    record = RuntimeRecord(
        **{
            "format": "onnx",
            "runtime": "ONNX Runtime",
            "version": "1.21.0",
            "target": "linux-arm64",
            "manifest": "",
        },
        **{
            "library": built.name,
            "sha256": sha256(built),
            "library_bytes": 5000,
            "download_bytes": 4000,
            "bundles": (),
        },
    )
    return write(folder / "runtime.json", record.model_dump_json().encode()).parent


def test_a_built_runtime_makes_its_saving_measured(tmp_path):
    path = apk(tmp_path, {"lib/arm64-v8a/libort.so": ort_library("1.21.0", text=noise(50_000))})
    report = weighed(path, runtime=runtime_folder(tmp_path / "runtime"))
    saving = savings(report)["reduced-runtime"]
    assert (saving.basis, saving.download_bytes) == (
        "measured",
        report.total.parts["runtime"].download_bytes - 4000,
    )


def test_a_bundle_weighs_only_what_ships(tmp_path):
    np.savez(case := io.BytesIO(), **{"input/x": np.ones(9), "output/y": np.ones(9)})
    files = {"model.ort": onnx_bytes(), "app/labels.txt": b"cat\n", "testing/0.npz": case.getvalue()}
    hashes = {name: sha256(write(tmp_path / "b" / name, data)) for name, data in files.items()}
    write(tmp_path / "b/bundle.json", full_record(files=hashes).model_dump_json().encode())
    report = weighed(tmp_path / "b")
    assert (report.kind, report.problems, report.installed_bytes) == (
        "bundle",
        (),
        len(files["model.ort"]) + 4,
    )
    assert [stage.runtime_measured for stage in report.outlook] == [False] * 3
    measured = weighed(tmp_path / "b", runtime=runtime_folder(tmp_path / "runtime"))
    assert (measured.outlook[-1].runtime_bytes, savings(measured)["reduced-runtime"].basis) == (
        4000,
        "estimated",
    )


def test_the_baseline_shows_what_changed(tmp_path, cli):
    same = {"lib/arm64-v8a/libx.so": library()}
    old = apk(tmp_path, same | {"assets/gone.bin": noise(2000)}, "old.apk")
    new = apk(tmp_path, same | {"assets/net.onnx": onnx_bytes()})
    diff = weighed(new, baseline=old).baseline
    assert [(file.name, file.change > 0) for file in diff.files[:2]] == [
        ("assets/net.onnx", True),
        ("assets/gone.bin", False),
    ]
    assert (
        sum(file.change for file in diff.files)
        == sum(part.change for part in diff.parts)
        == diff.download_change_bytes
    )
    assert diff.download_change_bytes == weighed(new).download_bytes - weighed(old).download_bytes
    assert "-2.0" in cli("size", new, "--baseline", old).out


def test_the_budget_is_a_gate(tmp_path, cli):
    path = apk(tmp_path, {"assets/net.onnx": onnx_bytes()})
    download = weighed(path).download_bytes
    assert cli("size", path, "--budget", download, "--json").status == 0
    done = cli("size", path, "--budget", download - 1, "--json")
    assert (done.status, done.json["status"], done.json["problems"][0]["kind"]) == (1, "failed", "budget")
    assert cli("size", path, "--budget", "1.5 mb").status == 0
    done = cli("size", path, "--budget", "big")
    assert done.status == 2 and "20MB" in done.err


def test_sampling_is_close_and_never_decides_a_close_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(weigh, "EXACT_IN_APP", 1e6)
    monkeypatch.setattr("mobilepack.sizing.download.SAMPLE_BYTES", 800_000)
    path = apk(tmp_path, {"assets/net.onnx": onnx_bytes(side=700), "assets/zeros.onnx.so": bytes(2_000_000)})
    sampled, exact = weighed(path), weighed(path, exact=True)
    assert (sampled.estimated, exact.estimated) == (True, False)
    assert sampled.download_bytes == pytest.approx(exact.download_bytes, rel=0.02)
    gated = weighed(path, budget=exact.download_bytes)
    assert (gated.estimated, gated.status) == (False, "passed")
    assert weighed(path, baseline=path).baseline.files == ()


def test_no_framework_is_imported(tmp_path):
    path = apk(tmp_path, {"lib/arm64-v8a/libx.so": ort_library("1.32.0"), "assets/net.onnx": onnx_bytes()})
    script = (
        "import sys, mobilepack; mobilepack.size(sys.argv[1], html=sys.argv[2]); mobilepack.inspect(sys.argv[3]);"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    arguments = [path, tmp_path / "size.html", write(tmp_path / "net.onnx", onnx_bytes())]
    loaded = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    assert not {"torch", "onnx", "onnxruntime", "coremltools", "executorch", "ai_edge_litert", "tvm"} & set(
        loaded.stdout.split()
    )


def test_the_example_bundle_agrees_with_its_record(digits_bundle, tmp_path, cli):
    report, inspection = (
        cli("size", digits_bundle, "--json").json,
        cli("inspect", digits_bundle, "--json").json,
    )
    assert report["total"]["parts"]["models"]["download_bytes"] == inspection["bundle"]["download_bytes"]
    assert inspection["inputs"] == ["image:1x8x8x3:uint8"] and not report["problems"]
    copied = {
        f"assets/{file.relative_to(tmp_path)}": file.read_bytes() for file in files_under(digits_bundle)
    }
    leaked = apps.problems(weighed(apk(tmp_path, copied)))["test-cases"]
    assert set(leaked) == {name for name in copied if "/testing/" in name}
