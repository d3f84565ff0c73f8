"""`--device android`, through real adb and real adbd, on the runtimes' published Android libraries."""

import shlex
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mobilepack import devices
from mobilepack.core.errors import NotRun, RuntimeFailed
from mobilepack.devices.android.device import ROOT
from tests.harness.rig.android import wait_until
from tests.harness.rig.jvm import ABI
from tests.harness.rig.models import echo_on

pytestmark = pytest.mark.rig


def plant(rig, fault: str) -> None:
    """Shell code that the device runs in place of the harness's first step."""
    rig.adb("shell", f"echo {shlex.quote(fault)} >/data/fault")


def left_on(rig) -> list[str]:
    return rig.adb("shell", f"ls {ROOT}").split()


def test_a_job_runs_and_only_the_model_stays(rig, tmp_path):
    rig.adb("shell", f"rm -rf {ROOT}")
    [device] = devices.find("android")
    outputs, result = echo_on(device, tmp_path / "first")
    assert outputs["x_out"].tolist() == [1.5, -2.0]
    assert (device.name, device.place) == (f"JVM ({rig.serials[0]})", "emulated")
    assert result.device["artifact"] == "com.microsoft.onnxruntime:onnxruntime-android:1.32.0"
    assert left_on(rig) == ["harnesses", "models"]
    assert rig.adb("shell", f"stat -c %a {ROOT}").strip() == "700"
    assert sum(" push " in line for line in rig.commands()) == 3

    outputs, _ = echo_on(device, tmp_path / "second", values=[3.0])
    [push] = [line for line in rig.commands() if " push " in line]
    assert outputs["x_out"].tolist() == [3.0] and "model" not in push.replace(str(tmp_path), "")


def test_a_kept_model_that_was_damaged_is_pushed_again(rig, tmp_path):
    [device] = devices.find("android")
    echo_on(device, tmp_path / "first")
    rig.adb("shell", f"for model in {ROOT}/models/*; do echo damaged >$model; done")
    assert echo_on(device, tmp_path / "second")[1].status == "ok"


def test_several_devices(rig, tmp_path):
    rig.plug(rig.serials[1])
    with pytest.raises(NotRun, match=rf"(?s)Several android devices.*android:all.*android:{rig.serials[1]}"):
        devices.find("android")
    with pytest.raises(NotRun, match="There is no android device 'other'"):
        devices.find("android:other")
    assert [device.name for device in devices.find(f"android:{rig.serials[1]}")] == [
        f"JVM ({rig.serials[1]})"
    ]
    found = devices.find("android:all")
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda index: echo_on(found[index], tmp_path / str(index), values=[index]), range(2))
    assert [outputs["x_out"].tolist() for outputs, _ in runs] == [[0.0], [1.0]]


def test_no_device(rig):
    rig.adb("disconnect")
    with pytest.raises(NotRun, match="No Android device is attached"):
        devices.find("android")


def test_unauthorized_and_then_offline(rig, tmp_path):
    serial, process = rig.start_unauthorized_device()
    rig.plug(serial, "unauthorized")
    with pytest.raises(NotRun, match=r"is unauthorized\. Unlock it"):
        devices.find(f"android:{serial}")
    ready, locked = devices.find("android:all")
    assert ready.name.startswith("JVM")
    with pytest.raises(NotRun, match="is unauthorized"):
        locked.run(tmp_path, tmp_path)
    process.kill()
    wait_until(lambda: f"{serial}\toffline" in rig.adb("devices"), "adb sees it gone")
    with pytest.raises(NotRun, match="is offline"):
        devices.find(f"android:{serial}")


def test_unplugged_in_the_middle_of_a_run(rig, tmp_path):
    [device] = devices.find("android")
    started, release = tmp_path / "started", tmp_path / "release"
    plant(rig, f"touch {started}; for _ in $(seq 1200); do [ -e {release} ] || sleep 0.1; done; exit 0")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(echo_on, device, tmp_path)
        wait_until(lambda: started.exists() or running.done(), "the harness starts")
        rig.adb("disconnect")
        with pytest.raises(NotRun, match="was disconnected during the run"):
            running.result()
    release.touch()
    rig.plug(rig.serials[0])
    wait_until(
        lambda: "job" not in rig.adb("shell", f"ls {ROOT}/work 2>/dev/null"), "the device removes the cases"
    )


@pytest.mark.parametrize("when", ["pushing", "writing outputs"])
def test_a_full_disk(rig, tmp_path, when):
    [device] = devices.find("android")
    fill = "fallocate -l $(($(df -Pk /data | awk 'NR == 2 {print $4}') - 64))K /data/filler"
    rig.adb("shell", fill) if when == "pushing" else plant(rig, fill)
    with pytest.raises(NotRun, match=r"The storage of Android device .* is full"):
        echo_on(device, tmp_path, values=np.zeros(1_000_000))
    assert "work" not in left_on(rig)


def test_a_native_crash_quotes_the_log(rig, tmp_path):
    log = "noise\nFatal signal 4 (SIGILL), code 1 (ILL_ILLOPC)\n      #00 pc 0004e1a0  libonnxruntime.so\n"
    plant(rig, f"echo '{log}' >/data/crash.log; ulimit -c 0; kill -ILL $$")
    with pytest.raises(
        RuntimeFailed, match=r"(?s)crashed on JVM.*signal 4.*SIGILL.*libonnxruntime\.so"
    ) as caught:
        echo_on(devices.find("android")[0], tmp_path)
    assert "noise" not in str(caught.value) and "work" not in left_on(rig)


def test_killed_for_memory(rig, tmp_path):
    plant(rig, "kill -KILL $$")
    with pytest.raises(NotRun, match="lack of memory"):
        echo_on(devices.find("android")[0], tmp_path)


def test_a_stale_result(rig, tmp_path):
    stale = '{"exchange": 1, "id": "earlier", "status": "ok"}'
    plant(rig, f"mkdir {ROOT}/work/result; echo '{stale}' >{ROOT}/work/result/result.json; exit 0")
    with pytest.raises(NotRun, match="The result is stale"):
        echo_on(devices.find("android")[0], tmp_path)


def test_a_runtime_of_ones_own_comes_before_the_stock_one(rig, tmp_path):
    [device] = devices.find("android")
    for name, abi in [("own.aar", ABI), ("other.aar", "x86")]:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(f"jni/{abi}/libonnxruntime.so", "the reduced library")
    with pytest.raises(NotRun, match=rf"holds no libonnxruntime\.so for {ABI}"):
        echo_on(device, tmp_path / "other", library=tmp_path / "other.aar")
    plant(rig, "cat ${LD_LIBRARY_PATH%%:*}/libonnxruntime.so; exit 3")
    with pytest.raises(NotRun, match="the reduced library"):
        echo_on(device, tmp_path / "own", library=tmp_path / "own.aar")
