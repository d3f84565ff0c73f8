"""`--device ios`, with stand-ins for Xcode's tools around the real Swift harness."""

import json
import os
import sys
from pathlib import Path

import pytest

from mobilepack import devices
from mobilepack.core.errors import NotRun, RuntimeFailed
from mobilepack.core.files import files_under
from tests.harness.rig import swift
from tests.harness.rig.android import script
from tests.harness.rig.models import echo_on
from tests.harness.rig.trixie import run_inside

PHONE = {
    "hardwareProperties": {"platform": "iOS", "udid": "PHONE", "marketingName": "iPhone 15"},
    "deviceProperties": {"name": "Somebody's phone", "osVersionNumber": "18.1"},
    "connectionProperties": {"tunnelState": "disconnected"},
}


def simulators(state: str, system: str = "iOS-18-2") -> dict:
    entry = {"udid": "SIM", "name": "iPhone 16", "state": state, "isAvailable": True}
    prefix = "com.apple.CoreSimulator.SimRuntime"
    return {f"{prefix}.{system}": [entry], f"{prefix}.watchOS-11-0": [{**entry, "udid": "WATCH"}]}


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """Call it to say what is attached."""

    def attach(**settings) -> None:
        (tmp_path / "settings.json").write_text(json.dumps({"simulators": {}, "phones": [], **settings}))
        monkeypatch.setenv("MOBILEPACK_CACHE", str(tmp_path / "cache"))

    stand_in = Path(swift.__file__).with_name("xcode.py")
    for tool in ("xcrun", "xcodegen", "pod", "xcodebuild"):
        script(tmp_path / "bin" / tool, f'exec "{sys.executable}" -IS "{stand_in}" "{tmp_path}" {tool} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MOBILEPACK_IOS_TEAM", "ABCDE12345")
    return attach


def test_finding(mac):
    mac(simulators=simulators("Shutdown"))
    with pytest.raises(NotRun, match="no simulator is booted"):
        devices.find("ios")
    assert [device.place for device in devices.find("ios:SIM")] == ["simulator"]
    mac(simulators=simulators("Booted"), phones=[PHONE])
    with pytest.raises(NotRun, match="Several ios devices"):
        devices.find("ios")
    assert [device.name for device in devices.find("ios:all")] == ["iPhone 16 (SIM)", "iPhone 15 (PHONE)"]


@pytest.mark.parametrize(
    ("settings", "options", "error", "message"),
    [
        (
            {"simulators": simulators("Booted", "iOS-14-5")},
            {},
            NotRun,
            r"has iOS 14\.5, and this bundle needs 15\.1",
        ),
        ({"phones": [PHONE]}, {"format": "litert", "version": "2.3.0"}, NotRun, "No pod holds LiteRT"),
        (
            {"phones": [PHONE]},
            {"format": "tensorrt", "version": "8.2"},
            NotRun,
            "cannot run a 'tensorrt' bundle",
        ),
        ({"phones": [PHONE], "locked": True}, {}, NotRun, r"is locked\. Unlock it"),
        (
            {"simulators": simulators("Booted"), "crash": True},
            {},
            RuntimeFailed,
            "(?s)crashed.*Index out of range",
        ),
    ],
)
def test_failures(mac, tmp_path, settings, options, error, message):
    mac(**settings)
    with pytest.raises(error, match=message):
        echo_on(devices.find("ios")[0], tmp_path / "run", **options)
    assert not (tmp_path / "data/Documents/work").exists()


@pytest.mark.rig
@pytest.mark.parametrize(
    "attached", [{"simulators": simulators("Booted")}, {"phones": [PHONE]}], ids=["simulator", "phone"]
)
def test_a_job_runs_and_only_the_model_stays(mac, tmp_path, attached):
    mac(harness=swift.harness(tmp_path), **attached)
    [device] = devices.find("ios")
    outputs, result = echo_on(device, tmp_path / "first")
    assert outputs["x_out"].tolist() == [1.5, -2.0] and result.device["artifact"] == "onnxruntime-c 1.32.0"
    [model] = files_under(tmp_path / "data")
    copied = model.stat().st_mtime_ns
    echo_on(device, tmp_path / "second")
    assert model.stat().st_mtime_ns == copied and (tmp_path / "log").read_text().count("xcodegen") == 1
    model.write_text("damaged")
    assert echo_on(device, tmp_path / "third")[1].status == "ok"


@pytest.mark.rig
def test_code_for_apple_alone_is_parsed():
    sources = [file for folder in ("Sources", "App") for file in (swift.PACKAGE / folder).rglob("*.swift")]
    assert {"CoremlEngine.swift", "HarnessApp.swift"} <= {file.name for file in sources}
    run_inside([swift.PACKAGE], "swiftc", "-frontend", "-parse", "-target", "arm64-apple-ios17.0", *sources)
