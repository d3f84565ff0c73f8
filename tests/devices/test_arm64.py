"""`--device arm64`, with the real qemu, Arm Python and aarch64 wheels, set up as on a user's first run."""

import json
import platform
from importlib import resources

import numpy as np
import pytest

import mobilepack
from mobilepack import devices
from mobilepack.core.errors import MobilepackError, NotRun, RuntimeFailed
from mobilepack.runtimes import debian, exchange

CORES = ["arm64:cortex-a53", "arm64:cortex-a76"]


def job_for(folder, format, version):
    (folder / "model").write_bytes(b"not a model")
    exchange.write_job(folder / "job", folder / "model", format, version, {"one": {"x": np.ones(1)}}, ["y"])
    return folder / "job"


def test_the_default_is_an_old_and_a_new_core(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    found = [(device.name, device.place) for device in devices.find("arm64")]
    assert found == [("arm64 Cortex-A53", "emulated"), ("arm64 Cortex-A76", "emulated")]


def test_an_arm_machine_runs_the_job_itself_and_reports_no_time(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    [device] = devices.find("arm64")
    monkeypatch.undo()
    device.run(job_for(tmp_path, "onnx", "1.32.0"), tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert device.place == "emulated"
    assert result["device"]["core"] in device.name
    assert "timings_ms" not in result


def test_an_unknown_core_lists_the_known_ones():
    with pytest.raises(MobilepackError, match="cortex-a53, cortex-a76"):
        devices.find("arm64:pentium")


def test_a_format_with_no_arm_linux_runtime_is_not_run(tmp_path):
    [device] = devices.find(CORES[0])
    with pytest.raises(NotRun, match="no runtime for Arm Linux"):
        device.run(job_for(tmp_path, "coreml", "17"), tmp_path)


@pytest.mark.rig
def test_a_mirror_without_the_release_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv(debian.MIRROR_VARIABLE, f"file:{tmp_path}")
    with pytest.raises(NotRun, match=debian.MIRROR_VARIABLE), debian.archive("trixie", "arm64"):
        pytest.fail("an empty mirror was accepted")


def assert_passes_on_both_cores(bundle):
    _host, *checks = mobilepack.verify(bundle, device=CORES).checks
    assert [(check.where, check.place, check.status, check.timings) for check in checks] == [
        ("arm64 Cortex-A53", "emulated", "passed", None),
        ("arm64 Cortex-A76", "emulated", "passed", None),
    ]
    assert {check.facts["machine"] for check in checks} == {"aarch64"}


@pytest.mark.rig
def test_mobilenetv3_passes(tmp_path, warm):
    (tmp_path / "photos").mkdir()
    for name in ("china.jpg", "flower.jpg"):
        (tmp_path / "photos" / name).write_bytes(
            (resources.files("sklearn") / "datasets/images" / name).read_bytes()
        )
    model = "timm:mobilenetv3_small_100.lamb_in1k"
    assert_passes_on_both_cores(
        mobilepack.build(model, tmp_path / "photos", platform="android", out=tmp_path / "net")
    )


@pytest.mark.rig
def test_distilbert_passes(tmp_path, warm):
    (tmp_path / "lines.txt").write_text("a moving film\ndull and too long\n")
    model = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    # A build adds a case of the greatest length, and 512 tokens take minutes under qemu.
    short = [f"{name}:1xlength=1..16:int64" for name in ("input_ids", "attention_mask")]
    bundle = mobilepack.build(
        model, tmp_path / "lines.txt", platform="android", input=short, out=tmp_path / "net"
    )
    assert_passes_on_both_cores(bundle)


@pytest.mark.rig
def test_a_runtime_that_dies_on_the_old_core_fails(tmp_path):
    """The vendor's 1.21.0 really does, as it is loaded."""
    [device] = devices.find(CORES[0])
    with pytest.raises(RuntimeFailed, match="instruction that a Cortex-A53 lacks"):
        device.run(job_for(tmp_path, "onnx", "1.21.0"), tmp_path)
